"""What the CPU's vector instructions can do."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import NamedTuple

from opweld.warps.reading.module import LlvmModule

IN_EVERY_GLIBC = frozenset(
    f"_ZGV{kind}N{bits // size}{arguments}_{name}{suffix}"
    for kind, bits in (("b", 128), ("d", 256), ("e", 512))
    for suffix, size in (("f", 32), ("", 64))
    for name, arguments in (("sin", "v"), ("cos", "v"), ("exp", "v"), ("log", "v"), ("pow", "vv"))
)
"""The functions of libmvec that a wheel may count on."""


class VectorUnit(NamedTuple):
    vector_bits: int
    maths_prefix: str
    """How the names of libmvec's functions for these vectors begin."""
    maths: Container[str] = ()
    """The names of the vector functions that the C library has."""

    @staticmethod
    def of(module: LlvmModule, maths: Container[str] = ()) -> VectorUnit:
        if any("aarch64" in line for line in module.preamble):
            return VectorUnit(128, "_ZGVn", maths)
        attributes = " ".join(text for name, text in module.items.items() if name[0] == "#")
        features = set(re.findall(r"\+([\w.]+)", attributes))
        if features >= {"avx512f", "avx512bw", "avx512vl", "avx512dq"}:
            return VectorUnit(512, "_ZGVe", maths)
        return VectorUnit(256, "_ZGVd", maths) if "avx2" in features else VectorUnit(128, "_ZGVb", maths)

    @property
    def has_masks(self) -> bool:
        """Whether any load or store can leave lanes out at no cost, and whether there are scatters."""
        return self.vector_bits == 512

    @property
    def has_gathers(self) -> bool:
        return self.vector_bits >= 256
