"""Decides whether a compile error comes from a gap in the light headers or from a mistake in the source."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from opweld.frontends.extension import dispatch_macros, schemas, torch_headers
from opweld.frontends.extension.targets import LIGHT, REMOVED

_ERROR = r"^(?P<file>[^\n]*?)(?::\d+(?::\d+)?|\(\d+\)): (?:fatal |catastrophic )?error[^:]*: (?P<message>.*)"
_OF_TORCH = (
    r"\b(?:at|torch|c10|py|pybind11|caffe2|ow::extension)::|['\"](?:at|torch|c10|py|pybind11|caffe2)['\"]"
    r"|\b_?Py(?:[A-Z_]|thon\.h)|\b(?:torch|ATen|c10|pybind11|THC?|caffe2)/"
    r"|(?i:\bcu(?:blas|sparse|solver|dnn))"  # torch's headers include these libraries'
    r'|followed by "::"'  # nvcc does not say which name
)
_UNKNOWN = r"not (?:been )?declared|undeclared|is undefined|not name a|(?:incomplete|unknown) type|is not a template"
_SYNTAX = r"expected (?:an? )?['\"][;,)}\]]|stray|missing terminating"
_MACRO = r"#\s*define\s+(\w+)"
_DECLARED = (
    r"^(?:class|struct|enum(?: class)?|using|namespace)\s+(?:\w+_API\s+)?(?:\w+::)*(\w+)|^(?:\w[^=(;\n]*\s)?(\w+) ?[(=]"
)


def is_gap(log: str, headers: Iterable[str], words: set[str], own_texts: Iterable[str]) -> bool:
    """`headers` are those of torch's that the source includes, and `words` are the identifiers in its code."""
    errors = list(re.finditer(_ERROR, log, re.MULTILINE))
    real = "\n".join(map(torch_headers.text, set[str]().union(*map(torch_headers.reach, headers))))
    ours = {*light_words(), *re.findall(_MACRO, "\n".join([*own_texts, dispatch_macros.definitions(words)]))}
    if any(
        re.match("(?:TORCH|AT|C10|CAFFE2?|PYBIND11|THO)_", name) for name in words & {*re.findall(_MACRO, real)} - ours
    ):
        return True
    if not errors or re.match(_SYNTAX, errors[0]["message"]):
        return False
    if any(
        e["file"].startswith((str(LIGHT), *map(str, torch_headers.FOLDERS))) or re.search(_OF_TORCH, e["message"])
        for e in errors
    ):
        return True
    named = re.search(r"""['"](\w+)['"]""", errors[0]["message"])
    if not (named and re.search(_UNKNOWN, errors[0]["message"])):
        return False
    return named[1] in declared(real) or named[1] in schemas.names()


def declared(header: str) -> set[str]:
    """The names that a header's text declares outside of classes, and its macros."""
    return {"".join(each) for each in re.findall(f"{_DECLARED}|{_MACRO}", header, re.MULTILINE)}


def begins_in_torch(log: str) -> bool:
    first = re.search(_ERROR, log, re.MULTILINE)
    return first is not None and first["file"].startswith(tuple(map(str, torch_headers.FOLDERS)))


@functools.cache
def light_words() -> frozenset[str]:
    files = [path for folder in (LIGHT, REMOVED) for path in folder.rglob("*.*h")]
    return frozenset(word for path in files for word in re.findall(r"\w+", path.read_text()))
