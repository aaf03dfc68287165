"""Chooses the headers that a unit includes.

Jittor's code may use much of the standard library without an #include. Parsing all of that would take most of a build,
so a header is included only if the text has a name that may need it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from opweld.frontends.jittor.macros import Line

OWN_HEADERS = r'"(?:op|var|common|jit_key|ops/op_register)\.h"'

_MATHS = (
    r"(?:a?(?:sin|cos|tan)h?|atan2|sincos|exp(?:2|10|m1)?|log(?:2|10|1p|b)?|ilogb|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma"
    r"|ceil|floor|trunc|l{0,2}round|l{0,2}rint|nearbyint|f?abs|fm(?:od|in|ax|a)|fdim|rem(?:ainder|quo)|copysign|nan"
    r"|next(?:after|toward)|frexp|ldexp|modf|scalbl?n|fpclassify|signbit|is(?:nan|inf|finite|normal)|[jy][01n](?=f?\())"
    r"[fl]?|INFINITY|NAN|HUGE_VALF?|M_[A-Z0-9_]+|FP_[A-Z]+"
)
_ALGORITHMS = r"min|max|swap|sort|stable_sort|fill|copy|reverse|lower_bound|upper_bound|(?:min|max)_element"
_STANDARD = (
    rf"\bstd\b(?!::(?:{_MATHS}|{_ALGORITHMS}|numeric_limits)\b)"
    r"|\b(?:string|LOG[a-z]{1,4}|(?:CHECK|ASSERT)(?:op)?)\b|\b(?:S|move)\s*\("
    r"|\b(?:vector|list|pair|(?:unordered_)?(?:map|set)|(?:shared|unique)_ptr)\s*<"
    rf"|#\s*include\s*(?!{OWN_HEADERS})[^<\s]"
)
_NEEDS = {
    "cmath": rf"\b(?:{_MATHS})\b",
    "algorithm": rf"\bstd::(?:{_ALGORITHMS})\b",
    "limits": r"\bnumeric_limits\b",
    "cuda_fp16.h": r"\b(?:float16|half2?|__half\w*|__float2half\w*)\b",
    "cuda_bf16.h": r"\b(?:bfloat16|__nv_bfloat16\w*|__float2bfloat16\w*)\b",
    "jittor/standard.h": _STANDARD,
}


def includes(own: str, lines: Iterable[Line]) -> list[str]:
    """The #include lines for `lines`, ending with opweld's header `own`."""
    text = "\n".join(line.text for line in lines)
    return [f"#include <{header}>" for header in (*(h for h, use in _NEEDS.items() if re.search(use, text)), own)]
