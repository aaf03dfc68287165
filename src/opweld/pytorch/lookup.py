"""Looks up torch's private Python names, so that opweld still imports if torch removes one.

A public equivalent is used if there is one. Otherwise calls go through the dispatcher, or the feature raises an error
that gives the missing name.
"""

from __future__ import annotations

import functools
import importlib
import operator
from typing import Any, NamedTuple, NoReturn

import torch

from opweld.errors import ToolchainError


class Missing(NamedTuple):
    """A placeholder for a name that this torch does not have. It is false, and calling it is an error."""

    name: str

    def __bool__(self) -> bool:
        return False

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise ToolchainError(
            f"this needs {self.name}, a private name that torch {torch.__version__} does not have. "
            "Upgrade opweld, or install an earlier torch"
        )


def find(module: str, name: str) -> Any:
    try:
        return operator.attrgetter(name)(importlib.import_module(module))
    except (ImportError, AttributeError):
        return Missing(f"{module}.{name}")


def require(module: str, name: str) -> Any:
    """As `find`, but raises if the name is missing."""
    found = find(module, name)
    return found() if isinstance(found, Missing) else found


in_c = functools.partial(find, "torch._C")
