"""Runs the linker, and learns which of the user's libraries and objects it read or looked for."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from opweld.toolchain import flags
from opweld.toolchain.request import Rejected

if TYPE_CHECKING:
    from opweld.toolchain.host import Compiler


def link(
    compiler: Compiler, before: Sequence[str | Path], given: Sequence[str], after: Sequence[str], output: Path
) -> list[Path]:
    """`given` are the user's flags, which go between opweld's. Returns the files that the result depends on."""
    users = [*compiler.words[1:], *given]
    named = [*flags.named_paths(users), *flags.folders_in("LIBRARY_PATH")]
    names_libraries = any(re.match(r"-l|-Wl,|-Xlinker|@|[^-]", word) for word in users)
    trace = ["-Wl,-t,-t"] if names_libraries else []  # twice, for the members of a thin archive
    try:
        said = compiler.run([*trace, *before, *given, *after, "-o", output], output.parent)
    except Rejected as error:
        raise Rejected("\n".join(line for line in error.log.split("\n") if not _traced(line))) from None
    read = {path for line in said.split("\n") for path in _traced(line)} - set(before)
    # -lname takes the first libname.so or libname.a that it finds.
    asked = {name for word in users for name in re.findall(r"(?:^|,)-l:?([^,]+)", word)}
    files = {path.name for path in read if not path.is_relative_to("/usr/lib")} | asked
    stems = {Path(name).stem for name in files if name.endswith((".a", ".so"))} | {f"lib{name}" for name in asked}
    folders = {*filter(Path.is_dir, named), *(path.parent for path in read)}
    sought = [folder / f"{stem}{suffix}" for folder in folders for stem in stems for suffix in (".so", ".a")]
    return [*named, *read, *sought, *compiler.files]


def _traced(line: str) -> list[Path]:
    """Linkers write a file as it is, or as `archive(member)`, `(archive)member` or `-lname (file)`."""
    return [Path(part).absolute() for part in (line, *re.split(r"[()]", line)) if "." in part and os.path.isfile(part)]
