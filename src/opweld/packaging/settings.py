"""Reads `[tool.opweld]` from a project's pyproject.toml."""

from __future__ import annotations

import reprlib
import sys
from dataclasses import dataclass
from pathlib import Path

from opweld.errors import Error
from opweld.signature.reader import suggestion

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_EXAMPLES = {"architectures": '["8.0", "9.0"]', "modules": '["my_ops.kernels"]'}


@dataclass(frozen=True)
class WheelSettings:
    architectures: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()


def read(project: Path) -> WheelSettings:
    path = project / "pyproject.toml"
    if not path.is_file():
        return WheelSettings()
    try:
        tools = tomllib.loads(path.read_bytes().decode()).get("tool", {})
    except (ValueError, RecursionError) as error:
        raise Error(f"cannot read {path}, which must be TOML in UTF-8 with no byte-order mark: {error}") from None
    table = tools.get("opweld", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise Error(f"{path}: opweld's settings go in one table, under a line [tool.opweld]")
    for key, value in table.items():
        if key not in _EXAMPLES:
            hint = suggestion(key, _EXAMPLES) or f"; this opweld has {' and '.join(_EXAMPLES)}"
            raise Error(f"{path}: [tool.opweld] has no setting {reprlib.repr(key)}{hint}")
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise Error(f"{path}: {key} must be a list of strings, such as {key} = {_EXAMPLES[key]}")
    for name in table.get("modules", ()):
        if not all(part.isidentifier() for part in name.split(".")):
            raise Error(f"{path}: modules must hold dotted module names, got {reprlib.repr(name)}")
    return WheelSettings(**{key: tuple(value) for key, value in table.items()})
