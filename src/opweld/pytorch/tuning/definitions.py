"""An op's definition as JSON data, free of install paths. Any change to it invalidates tuned choices."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from opweld.backends import prebuilt
from opweld.kernels.program import Program
from opweld.signature.model import Signature
from opweld.source.reach import with_headers
from opweld.toolchain.request import Request

if TYPE_CHECKING:
    from opweld.pytorch.forward.native import Declared
    from opweld.pytorch.forward.python import HostSide


def of_program(program: Program) -> list[object]:
    found: list[object] = []
    for source in (source for source in (program.cuda, program.cpu) if source):
        request = Request("", source, program.options, "any", (), is_kernel=False, is_cuda=source is program.cuda)
        found += [prebuilt.identity(request), *with_headers(source, prebuilt.include_dirs(request))]
    return found


def of_declared(forward: Declared) -> list[object]:
    launch = forward.launch
    sizes = [size.text for size in (*launch.grid, *launch.block, launch.shared, launch.cluster)]
    return [*_of_signature(forward.signature), forward.entry, sizes, launch.cooperative, of_program(forward.program)]


def of_host_side(forward: HostSide) -> list[object]:
    """The function's source, and that of the kernel modules and same-package functions that it refers to."""
    from opweld.pytorch.module import builds_of

    function = inspect.unwrap(forward.function)
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    found, reached, seen = _of_signature(forward.signature), [function], {id(function)}
    for value in reached:  # grows as it goes
        if builds := builds_of(value):
            found.append(of_program(builds.program))
        elif isinstance(value, FunctionType) and (value.__module__ or "").partition(".")[0] == package:
            found.append(_text(value))
            for named in _named_by(value, package):
                if id(named) not in seen:
                    seen.add(id(named))
                    reached.append(named)
    return found


def _of_signature(signature: Signature) -> list[object]:
    scratch = [f"{tensor.text} {tensor.name}" for tensor in signature.scratch]
    return [signature.text, signature.requires and signature.requires.text, scratch]


def _text(function: FunctionType) -> str:
    try:
        return inspect.getsource(function)
    except OSError:  # it was typed at a prompt
        return repr([(code.co_code, [c for c in code.co_consts if _is_plain(c)]) for code in _codes(function.__code__)])


def _is_plain(constant: object) -> bool:
    return isinstance(constant, int | float | str)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    yield from (inner for each in code.co_consts if isinstance(each, CodeType) for inner in _codes(each))


def _named_by(function: FunctionType, package: str) -> Iterator[Any]:
    """The globals and closure values that a function refers to, directly or through a module of its package."""
    names = sorted({name for code in _codes(function.__code__) for name in code.co_names})
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it has no value yet
            values.append(cell.cell_contents)
    for value in values:  # grows as it goes
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package:
            inside = (vars(value)[name] for name in names if name in vars(value))
            values += [each for each in inside if not isinstance(each, ModuleType)]
        elif callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            yield inspect.unwrap(value)
        else:
            yield value
