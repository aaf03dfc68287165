"""Python runs this at startup when the folder is in PYTHONPATH. It turns the redirection on once torch is imported."""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))


def _execute(spec: importlib.machinery.ModuleSpec | None, *, replaces: bool = False) -> ModuleType | None:
    if spec is None or spec.loader is None:
        return None
    module = importlib.util.module_from_spec(spec)
    if replaces:
        sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module


def _redirect() -> None:
    if importlib.util.find_spec("opweld"):  # a program may start the Python of another environment
        importlib.import_module("opweld.redirection.switch").inherit()


def _start() -> None:
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    sys.path.append(os.path.join(_HERE, "fallbacks"))
    file = os.path.join(os.path.dirname(_HERE), "imports.py")
    imports = _execute(importlib.util.spec_from_file_location("opweld.redirection.imports", file))
    if imports and "OPWELD_REDIRECT" in os.environ:
        imports.ImportHook(("torch", "opweld"), _redirect)
    _execute(importlib.machinery.PathFinder.find_spec("sitecustomize"), replaces=True)  # the user's own, if any


if __name__ == "sitecustomize":
    _start()
