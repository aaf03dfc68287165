"""Jittor's custom ops and `jt.code` on torch tensors, with no Jittor installed: `import opweld.jittor as jt`."""

from opweld.frontends.jittor.code import code
from opweld.frontends.jittor.creation import array, empty, fetch_sync, ones, random, zeros
from opweld.frontends.jittor.custom_op import compile_custom_op
from opweld.frontends.jittor.function import Function, grad
from opweld.frontends.jittor.settings import compiler, flag_scope, flags
from opweld.frontends.jittor.var import DTYPES as _DTYPES
from opweld.frontends.jittor.var import Var

__all__ = [
    "Function",
    "Var",
    "array",
    "code",
    "compile_custom_op",
    "compiler",
    "empty",
    "fetch_sync",
    "flag_scope",
    "flags",
    "grad",
    "ones",
    "random",
    "zeros",
]


def __getattr__(name: str) -> object:
    if name in _DTYPES:
        return _DTYPES[name]
    if name == "has_cuda":
        return compiler.has_cuda
    raise AttributeError(
        f"opweld.jittor does not have Jittor's '{name}'. It has {', '.join(__all__)}, has_cuda and the dtypes; "
        "tensors are torch's, so torch does the rest"
    )


def __dir__() -> list[str]:
    return sorted([*__all__, *_DTYPES, "has_cuda"])
