"""Imports a project as its wheel will have it, and lists the functions that need building."""

from __future__ import annotations

import ast
import functools
import importlib
import itertools
import re
import shutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opweld.errors import Error
from opweld.kernels import builds
from opweld.kernels.builds import ModuleBuilds, OpBuilds
from opweld.kernels.program import Program
from opweld.packaging import choices
from opweld.packaging.warning import warn
from opweld.pytorch import handles
from opweld.pytorch.forward.native import Declared
from opweld.pytorch.module import builds_of
from opweld.source.text import Source
from opweld.toolchain import bundle
from opweld.toolchain.request import Request
from opweld.tuner.space import Values


@dataclass(frozen=True)
class Wanted:
    request: Request
    on_gpu: bool


@dataclass(frozen=True)
class Collected:
    wanted: list[Wanted]
    files: set[str]
    """The files that hold kernel source, including those from which nothing can be built ahead of time."""


def collect(root: Path, modules: Sequence[str]) -> Collected:
    """`root` holds the wheel's files. With no `modules` given, those that mention opweld are imported."""
    texts = {path: path.read_text("utf-8-sig", errors="replace") for path in sorted(root.rglob("*.py"))}
    _import(root, modules or [name for path, text in texts.items() if (name := _worth_importing(root, path, text))])

    wanted: list[Wanted] = []
    files: set[str] = set()

    def is_ours(program: Program) -> bool:
        ours = [source for source in (program.cuda, program.cpu) if source and _is_in(root, source)]
        files.update(source.file for source in ours)
        return bool(ours)

    for op in handles.defined().values():
        forward = op._definition.forward
        signature = op._definition.signature
        candidates = choices.shipped(op._candidates().tuner, signature.requires, root) if signature.tune else []
        if isinstance(forward, Declared) and is_ours(forward.program):
            wanted += _of_op(forward.builds, candidates)
        elif isinstance(forward, Declared) and _is_file_in(root, sys.modules.get(op._definition.module or "")):
            warn(f"the source of {op.name} is outside the package, so the wheel has neither it nor its code")
    for module in builds.alive():
        if isinstance(module, ModuleBuilds) and is_ours(module.program):
            wanted += _of_module(module, _mentioned(module, root, texts.values()), root)
    if "opweld.ops" in sys.modules:
        warn(
            "the project uses opweld.ops, whose kernels are not in the wheel. They are built at first use, which on a "
            "CPU needs a C++ compiler"
        )
    return Collected([each for each in wanted if _is_in(root, each.request.source)], files)


def _is_in(root: Path, source: Source) -> bool:
    return Path(source.file).resolve().is_relative_to(root)


def _is_file_in(root: Path, module: object) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and Path(file).is_relative_to(root)


def _worth_importing(root: Path, path: Path, text: str) -> str | None:
    parts = path.relative_to(root).with_suffix("").parts
    is_script = any(
        re.fullmatch(r"__main__|conftest|tests?|test_.*", part) or not part.isidentifier() for part in parts
    )
    is_extension = Path(f"{path}{bundle.SUFFIX}").exists()
    return None if is_script or is_extension or "opweld" not in text else ".".join(parts).removesuffix(".__init__")


def _import(root: Path, names: Sequence[str]) -> None:
    sys.path.insert(0, str(root))
    tops = {name.partition(".")[0] for name in names} - {"opweld"}
    for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
        del sys.modules[name]  # a setup.py may import its package, for the version
    for name in names:
        try:
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if str(root) in frame.filename]
            place = "".join(f"{frame.filename}:{frame.lineno}: " for frame in frames[-1:])
            raise Error(
                f"{place}importing {name} from the wheel's files failed: {type(error).__name__}: {error}\n"
                "A wheel has only what is inside its packages; `modules` under [tool.opweld] chooses what is "
                "imported".replace(f"{root}/", "")
            ) from None
        if not _is_file_in(root, module):
            raise Error(f"importing {name} gives {module!r}, which is not in the wheel")
    for bytecode in list(root.rglob("__pycache__")):
        shutil.rmtree(bytecode)


def _of_op(op: OpBuilds, candidates: Sequence[Values]) -> Iterator[Wanted]:
    listed = {name: values[0] for name, values in op.signature.tune if name not in op.variants}
    for arch in ["cpu"] + (["gpu"] if op.program.cuda is not None else []):
        try:
            for chosen in [*candidates, listed] if len(listed) < len(op.signature.tune) else candidates or [{}]:
                yield from (Wanted(request, arch == "gpu") for request in op.requests(arch, chosen))
        except ValueError:
            unlisted = [name for name in op.values if name not in (*op.variants, *op.signature.tuned)]
            _leave_out(op.signature.qualified_name, unlisted, "its")


def _leave_out(name: str, unlisted: Sequence[str], whose: str) -> None:
    advice = f"list the values of {', '.join(unlisted)} in {whose} variants="
    warn(f"{name} is not in the wheel, so calling it will need a compiler: {advice}")


def _mentioned(module: ModuleBuilds, root: Path, texts: Iterable[str]) -> set[str]:
    """The names that the project's Python looks up on the module, through a global variable that holds it."""
    namespaces = [vars(each) for each in list(sys.modules.values()) if _is_file_in(root, each)]
    holders = {name for names in namespaces for name, value in names.items() if builds_of(value) is module}
    return {name for text in texts for holder, name in _members(text) if holder in holders}


@functools.cache
def _members(text: str) -> list[tuple[str, str]]:
    """Each `holder.name` and `holder["name", ...]` in Python text. A file that Python cannot read has none."""
    try:
        nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):
        return []
    found = []
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Subscript):
            holder = getattr(node.value, "id", None) or getattr(node.value, "attr", "")
            key = None if isinstance(node, ast.Attribute) else next(iter(getattr(node.slice, "elts", ())), node.slice)
            name = node.attr if isinstance(node, ast.Attribute) else getattr(key, "value", None)
            found += [(holder, name)] if isinstance(name, str) else []
    return found


def _of_module(module: ModuleBuilds, mentioned: set[str], root: Path) -> Iterator[Wanted]:
    """Every kernel, and each other function that the Python code names. The rest are taken to be helpers."""
    instances = list(module.named)
    for function in module.functions:
        if not (function.is_kernel or any(map(function.answers_to, mentioned))):
            continue
        instances += (listed := module.listed_instances(function))
        if not listed and not any(function.answers_to(instance.name) for instance in instances):
            known = [*module.variants, *dict(module.tune)]
            unlisted = [p.name for p in function.template if not p.default and p.name not in known]
            _leave_out(function.name, unlisted, "its module's")

    for name in sorted(mentioned - {"compile", *(instance.name for instance in instances)}):
        if not any(function.answers_to(name) for function in module.functions):
            warn(f'{name} comes from a header or a macro: to have it built, write module["{name}"] at import')

    for instance in dict.fromkeys(instances):
        is_open = module.is_open(instance)
        for each in dict.fromkeys(choices.shipped_instances(module, instance, root)) if is_open else [instance]:
            yield from itertools.starmap(Wanted, module.requests(each))
