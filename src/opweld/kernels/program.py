"""The sources of an op or a module, with the settings that they are built under."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from opweld.kernels.modes import Mode
from opweld.kernels.targets import CPU
from opweld.source.structs import Structs
from opweld.source.text import Caller, Source
from opweld.toolchain.request import Options, Request

Text = str | os.PathLike[str]


class Program(NamedTuple):
    cuda: Source | None
    cpu: Source | None
    options: Options

    @staticmethod
    def of(
        source: Text | None,
        cpu: Text | None,
        defines: Mapping[str, object] | None,
        include_dirs: Iterable[Text],
        flags: Iterable[str],
        cpu_flags: Iterable[str],
    ) -> Program:
        """Call it straight from the public function: paths start beside the file that called that one."""
        frame = sys._getframe(2)
        caller = Caller(frame.f_code.co_filename, frame.f_lineno)
        return Program(
            None if source is None else Source.of(source, caller),
            None if cpu is None else Source.of(cpu, caller),
            Options.of(caller.folder, defines, include_dirs, flags, cpu_flags),
        )

    def structs(self, is_cuda: bool) -> Structs:
        source = self.cuda if is_cuda else self.cpu
        assert source is not None
        return Structs(
            source, lambda: Request("", source, self.options, "", (), False, is_cuda, on_cpu=not is_cuda).flags.folders
        )

    def uses_cuda(self, label: str, device: int, mode: int) -> bool:
        """Whether the CUDA source runs, where both could."""
        if self.cuda is None and device != CPU:
            raise ValueError(f"{label} has no CUDA source, only cpu=: expected CPU tensors, got cuda:{device}")
        return self.cuda is not None and (self.cpu is None or device != CPU or mode != Mode.NORMAL)


Program.__module__ = "opweld.dispatch.program"  # as pickles name it
