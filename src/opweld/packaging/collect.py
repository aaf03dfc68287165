"""Imports a project as its wheel will have it, and lists the functions that it can ask for."""

from __future__ import annotations

import gc
import importlib
import itertools
import re
import shutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opweld.dispatch import handles
from opweld.dispatch.declared import Declared
from opweld.dispatch.module import Module
from opweld.dispatch.program import Program
from opweld.errors import Error
from opweld.packaging.warning import warn
from opweld.source.scan import Function
from opweld.source.text import Source
from opweld.toolchain import bundle
from opweld.toolchain.request import Request


@dataclass(frozen=True)
class Wanted:
    request: Request
    on_gpu: bool


@dataclass(frozen=True)
class Collected:
    wanted: list[Wanted]
    files: set[str]
    """Those that hold a source, even one of which nothing can be built ahead of time."""


def collect(root: Path, modules: Sequence[str]) -> Collected:
    """`root` holds the wheel's files. With no `modules` given, those that mention opweld are imported."""
    texts = {path: path.read_text(errors="replace") for path in sorted(root.rglob("*.py"))}
    _import(root, modules or [name for path, text in texts.items() if (name := _worth_importing(root, path, text))])

    wanted: list[Wanted] = []
    files: set[str] = set()

    def is_ours(program: Program) -> bool:
        ours = [source for source in (program.cuda, program.cpu) if source and _is_in(root, source)]
        files.update(source.file for source in ours)
        return bool(ours)

    for op in handles.defined().values():
        forward = op._definition.forward
        if isinstance(forward, Declared) and is_ours(forward.program):
            wanted += _of_op(forward)
        elif isinstance(forward, Declared) and _is_file_in(root, sys.modules.get(op._definition.module or "")):
            warn(f"the source of {op.name} is outside the package, so the wheel has neither it nor its code")
    for module in [each for each in gc.get_objects() if issubclass(type(each), Module)]:
        if is_ours(module._program):
            wanted += _of_module(module, _mentioned(module, root, "\n".join(texts.values())))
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


def _of_op(op: Declared) -> Iterator[Wanted]:
    for arch in ["cpu"] + ["gpu"] * (op.program.cuda is not None):
        try:
            yield from (Wanted(request, arch == "gpu") for request in op.requests(arch, {}))
        except ValueError:
            unlisted = [name for name in op._values if name not in op.variants]
            _leave_out(op.signature.qualified_name, unlisted, "its")


def _leave_out(name: str, unlisted: Sequence[str], whose: str) -> None:
    advice = f"list the values of {', '.join(unlisted)} in {whose} variants="
    warn(f"{name} is not in the wheel, so calling it will need a compiler: {advice}")


def _mentioned(module: Module, root: Path, python: str) -> set[str]:
    """The functions that the project's Python takes from a global which holds `module`."""
    namespaces = [vars(each) for each in list(sys.modules.values()) if _is_file_in(root, each)]
    holders = {re.escape(name) for names in namespaces for name, value in names.items() if value is module}
    pattern = rf"""\b(?:{"|".join(holders)})\s*(?:\.\s*|\[\s*["'])([\w:]+)"""
    return {name.rstrip(":") for name in re.findall(pattern, python)} if holders else set()


def _of_module(module: Module, mentioned: set[str]) -> Iterator[Wanted]:
    """Every kernel; of the other functions, most of which are helpers, those that Python names."""
    for function in (*module._functions[True], *module._functions[False]):
        if not (function.is_kernel or any(map(function.answers_to, mentioned))):
            continue
        instances = _instances(function, module)
        for arguments in instances:
            module[(function.name, *arguments)]
        if not instances and not any(function.answers_to(entry._name) for entry in module._entries.values()):
            unlisted = [p.name for p in function.template if not p.default and p.name not in module._variants]
            _leave_out(function.name, unlisted, "its module's")

    seen = [function for functions in module._functions.values() for function in functions]
    for name in sorted(mentioned - {"compile", *(entry._name for entry in module._entries.values())}):
        if not any(function.answers_to(name) for function in seen):
            warn(f'{name} comes from a header or a macro: to have it built, write module["{name}"] at import')

    for entry in list(module._entries.values()):
        in_cuda, in_cpu = entry._defined(is_cuda=True), entry._defined(is_cuda=False)
        if not entry._template and any(not p.default for f in (*in_cuda, *in_cpu) for p in f.template):
            continue
        is_unseen = not in_cuda and not in_cpu  # it comes from a header or a macro
        is_kernel = in_cuda[0].is_kernel if in_cuda else is_unseen and module._program.cuda is not None
        if is_kernel or in_cuda:
            yield Wanted(entry._request(is_kernel, prefers_cuda=True)[0], on_gpu=True)
        if is_kernel:
            yield Wanted(entry._request(is_kernel=True, prefers_cuda=True)[0], on_gpu=False)
        if in_cpu or not is_kernel:
            yield Wanted(entry._request(is_kernel=False, prefers_cuda=False)[0], on_gpu=False)


def _instances(function: Function, module: Module) -> list[tuple[object, ...]]:
    """Each combination of the module's variants, with and without the parameters that have defaults."""
    listed = list(itertools.takewhile(lambda parameter: parameter.name in module._variants, function.template))
    needed = sum(not parameter.default for parameter in function.template)
    values = [module._variants[parameter.name] for parameter in listed]
    return [each for count in range(needed, len(listed) + 1) for each in itertools.product(*values[:count])]
