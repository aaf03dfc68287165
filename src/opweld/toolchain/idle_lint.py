"""Gathers, during a build for the CPU, a warning for each function that does nothing there."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from opweld.source import idle
from opweld.source.text import Source
from opweld.toolchain import headers, host


class IdleLint:
    def __init__(self, source: Source, entry: str | None = None) -> None:
        self._source = source
        self._entry = entry
        self.warnings: list[str] = []

    def read(self, preprocessed: str, include_dirs: Sequence[Path]) -> None:
        texts = headers.of_the_user(host.included(preprocessed), (self._source.folder, *include_dirs))
        found = idle.find({self._source.name: self._source.text, **texts}, preprocessed, self._entry)
        self.warnings = [each.warning for each in found]
