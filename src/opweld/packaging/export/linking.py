"""Links the installed runtime archive with a library's contents."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from opweld import _native
from opweld.errors import ToolchainError
from opweld.toolchain import host
from opweld.toolchain.request import Rejected

_HERE = Path(__file__).parent
_RUNTIME = Path(_native.__file__).with_name("_standalone.a")
# torch keeps the addresses of its kernels, so the library must never be unloaded.
_FLAGS = ("-shared", "-s", "-Wl,--gc-sections,-z,nodelete,-z,noexecstack,-u,opweld_register")


def link(contents: bytes, path: Path) -> None:
    """A process may have the old file loaded, so the new one is renamed over it."""
    if not _RUNTIME.is_file():
        raise ToolchainError(f"{_RUNTIME} is missing; install opweld again")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".opweld-", dir=path.parent) as name:
        folder = Path(name).absolute()
        (folder / "opweld.contents").write_bytes(contents)
        symbols = ["-Xlinker", f"--version-script={_HERE / 'symbols.map'}"]
        inputs: list[str | Path] = [_RUNTIME, "-I", folder, _HERE / "contents.S", "-ldl", "-pthread"]
        try:
            host.find().run([*_FLAGS, *symbols, *inputs, "-o", folder / "library"], folder)
        except Rejected as error:
            raise ToolchainError(f"linking {path} failed: {error.log.strip()}") from None
        os.replace(folder / "library", path)
