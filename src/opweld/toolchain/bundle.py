"""The built code in a wheel: a folder `FILE.opweld` beside the file that it was built from.

Every later opweld must read what this one writes. docs/formats.md specifies the format: a field may be added
if older readers can do without it, and any other change needs a new `FORMAT` and a reader for each.
"""

from __future__ import annotations

import hashlib
import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from opweld import _native
from opweld.errors import ToolchainError
from opweld.toolchain import build_log

FORMAT = 1
OLDEST_ABI = 1
"""The runtime takes code built for any ABI version from this one to its own."""

SUFFIX = ".opweld"
_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Binary:
    """One file of machine code or PTX."""

    file: str
    sha256: str
    targets: Sequence[str]
    """A level of CPU, or GPU architectures."""
    cuda: int = 0
    """The CUDA that built it, as the driver counts: 12080 for 12.8."""
    image: Mapping[str, Any] | None = None
    """A cubin's or PTX's `symbol`, `parameters` and `launches`. None for a shared library."""


@dataclass(frozen=True)
class Item:
    """One function, or one extension."""

    identity: Mapping[str, Any]
    code: Sequence[Binary]
    include_dirs: Sequence[str | None] = ()
    """Relative to the bundle's parent. None for one outside the wheel."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The digest of each header in the wheel that was read, by such a path."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    abi: int
    machine: str
    items: Sequence[Item]

    @property
    def obstacle(self) -> str | None:
        """Why none of its code can run here."""
        if self.machine != platform.machine():
            return f"its code is for {self.machine} machines, and this one is {platform.machine()}"
        if not OLDEST_ABI <= self.abi <= _native.ABI_VERSION:
            return f"its code is for version {self.abi} of opweld's runtime, and this is version {_native.ABI_VERSION}"
        return None

    def data(self, code: Binary) -> bytes:
        """Reads and checks code that is about to be loaded."""
        try:
            data = (self.folder / code.file).read_bytes()
        except OSError as error:
            raise _damaged(self.folder, f"{code.file}: {error.strerror}") from None
        if digest(data) != code.sha256:
            raise _damaged(self.folder, f"{code.file} does not have the checksum that it was built with")
        build_log.say(f"loading code for {', '.join(code.targets)} from a wheel: {self.folder / code.file}")
        return data


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read(folder: Path) -> Bundle:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise ToolchainError(
                f"{folder} is of a wheel in format {manifest['format']}, and this opweld reads formats up to "
                f"{FORMAT}. Upgrade opweld, or build the wheel again with this one"
            )
        contents = manifest["contents"]
        if manifest["format"] != FORMAT or manifest["sha256"] != _seal(contents):
            raise _damaged(folder, f"{_MANIFEST} does not have the checksum that it was built with")
        items = [_known(Item, item | {"code": [_known(Binary, c) for c in item["code"]]}) for item in contents["items"]]
        return Bundle(folder, contents["abi"], contents["machine"], items)
    except OSError as error:
        raise _damaged(folder, f"{_MANIFEST}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise _damaged(folder, f"{_MANIFEST} is not a manifest") from None


def store(folder: Path, built: Path, targets: Sequence[str], cuda: int, image: Mapping[str, Any] | None) -> Binary:
    """Copies a built file in. The loader knows a library by its path, so the name comes from the content."""
    data = built.read_bytes()
    suffix = ".so" if image is None else ".ptx" if targets[0].startswith("compute_") else ".cubin"
    code = Binary(f"{targets[0]}-{digest(data)[:16]}{suffix}", digest(data), targets, cuda, image)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / code.file).write_bytes(data)
    return code


def write(folder: Path, items: Sequence[Item]) -> None:
    contents = {"abi": _native.ABI_VERSION, "machine": platform.machine(), "items": [asdict(item) for item in items]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MANIFEST).write_text(json.dumps({"format": FORMAT, "sha256": _seal(contents), "contents": contents}))


def _seal(contents: object) -> str:
    return digest(json.dumps(contents, sort_keys=True, separators=(",", ":")).encode())


def _known(kind: Any, values: Mapping[str, Any]) -> Any:
    return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})


def _damaged(folder: Path, what: str) -> ToolchainError:
    return ToolchainError(f"the wheel's code in {folder} is damaged ({what}). Install the wheel again")
