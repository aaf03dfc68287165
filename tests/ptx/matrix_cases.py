"""Every form of mma, in one kernel that takes each lane's registers as they are."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import opweld as ow

from .scalar_cases import expanded

PRODUCTS = expanded("""
    mma.sync.aligned.<m16n8k8 m16n8k16>.row.col.<f16.f16.f16.f16 f32.f16.f16.f32 f32.bf16.bf16.f32>
    mma.sync.aligned.<m16n8k4 m16n8k8>.row.col.f32.tf32.tf32.f32
    mma.sync.aligned.m16n8k32.row.col.f32.<e4m3.e4m3 e5m2.e4m3>.f32
    mma.sync.aligned.m16n8k16.row.col.<f32.e4m3.e5m2.f32 f16.e4m3.e4m3.f16>
    mma.sync.aligned.<m8n8k4 m16n8k4 m16n8k8 m16n8k16>.row.col.f64.f64.f64.f64
    mma.sync.aligned.<m8n8k16 m16n8k16 m16n8k32>.row.col.<s32.s8.s8.s32 satfinite.s32.u8.s8.s32>
    mma.sync.aligned.<m8n8k32 m16n8k32 m16n8k64>.row.col.s32.s4.u4.s32
    mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 <0 3>
    mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.bf16.bf16.f32 <0 1>
""")
KERNELS = Path(__file__).with_name("kernels.cu")
WARPS = 4
DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "tf32": torch.float32,
    "f32": torch.float32,
    "f64": torch.float64,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "s32": torch.int32,
    "s8": torch.int8,
    "u8": torch.uint8,
}


class Matrix(NamedTuple):
    type: str
    rows: int
    columns: int

    @property
    def bits(self):
        return 8 if self.type[0] == "e" else int(re.sub(r"\D", "", self.type))

    @property
    def bytes(self):
        """In each lane."""
        return self.rows * self.columns * self.bits // 256

    def values(self, raw):
        """Each lane's elements, from its bytes."""
        raw = raw[..., : self.bytes].contiguous()
        if self.bits == 4:
            halves = torch.stack([raw & 15, raw >> 4], -1).flatten(-2).double()
            return halves - 16 * (halves > 7) * (self.type == "s4")
        return raw.view(DTYPES[self.type]).double()

    def random(self):
        raw = torch.randint(256, (WARPS, 32, 64), dtype=torch.uint8)
        if self.type[0] not in "su":
            values = torch.randn(WARPS, 32, 512 // self.bits, dtype=torch.float64)
            values = values.half() if self.type == "tf32" else values
            raw = values.to(DTYPES[self.type]).view(torch.uint8)
        elif self.type == "s32":
            raw[0].view(torch.int32)[:] = torch.tensor([2**31 - 9, -(2**31) + 9]).repeat(8)
        return raw


def matrices(case):
    """D, A, B and C."""
    m, n, k = map(int, re.search(r"m(\d+)n(\d+)k(\d+)", case).groups())
    d, a, b, c = case.split()[0].split(".")[-4:]
    return Matrix(d, m, n), Matrix(a, m, k // 2 if ".sp" in case else k), Matrix(b, k, n), Matrix(c, m, n)


def inputs():
    """For each case, the bytes of A, B and C in each lane, and which elements a sparse A has."""
    torch.manual_seed(0)
    pairs = torch.tensor([0x4, 0x8, 0xC, 0x9, 0xD, 0xE], dtype=torch.uint8)
    places = pairs[torch.randint(6, (2, WARPS, 32, 64))]
    return torch.stack(
        [
            torch.stack([*(each.random() for each in matrices(case)[1:]), places[0] | places[1] << 4])
            for case in PRODUCTS
        ]
    )


def _statement(index, case):
    opcode, *selector = case.split()
    vectors, operands = [], []
    for i, matrix in enumerate(matrices(case)):
        letter, kind = {"f64": ("d", "double"), "f32": ("f", "float")}.get(matrix.type, ("r", "unsigned"))
        memory = f"in + ({index * 4 + i - 1} * THREADS + threadIdx.x) * 64"
        memory = memory if i else f"out + ({index} * THREADS + threadIdx.x) * 64"
        count = matrix.bytes // (8 if letter == "d" else 4)
        vectors.append("{" + ", ".join(f"%{sum(map(len, operands)) + k}" for k in range(count)) + "}")
        operands.append([f'"{"" if i else "="}{letter}"((({kind}*)({memory}))[{k}])' for k in range(count)])
    if selector:
        vectors += [f"%{sum(map(len, operands))}", *selector]
        operands.append([f'"r"(*(unsigned*)(in + ({index * 4 + 3} * THREADS + threadIdx.x) * 64))'])
    given = ", ".join(each for listed in operands[1:] for each in listed)
    return f'asm("{opcode} {", ".join(vectors)};" : {", ".join(operands[0])} : {given});\n'


SOURCE = f"""#define THREADS {32 * WARPS}
__global__ void run(const unsigned char* in, unsigned char* out) {{
{"".join(_statement(*each) for each in enumerate(PRODUCTS))}}}"""


def results(device="cpu"):
    """For each case, each lane's elements of D."""
    out = torch.zeros(len(PRODUCTS), WARPS, 32, 64, dtype=torch.uint8, device=device)
    ow.Module(SOURCE).run[1, 32 * WARPS](inputs().to(device), out)
    return [matrices(case)[0].values(raw).numpy() for case, raw in zip(PRODUCTS, out.cpu(), strict=True)]


def differences(found, wanted):
    """Sums of some 32 products near one: floats may be 2^-9 off for fp8 factors and else 2^-16, and halves 2^-5."""
    lines = []
    for case, one, other in zip(PRODUCTS, found, wanted, strict=True):
        d, a, _, _ = matrices(case)
        tolerance = {"s32": 0, "f64": 1e-13, "f16": 2**-5, "f32": 2**-9 if a.bits == 8 else 2**-16}[d.type]
        if not (error := np.abs(one - other)).max() <= tolerance:
            at = np.unravel_index(np.argmax(error), error.shape)
            lines.append(
                f"{case}: {(error > tolerance).sum()} of {error.size} differ; at {at}, {one[at]} and {other[at]}"
            )
    return "\n".join(lines)
