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
        if self.type == "tf32":
            raw = raw.view(torch.int32) & -(2**13)
        return raw.view(DTYPES[self.type]).double()

    def random(self, role):
        """For four warps. Floats are near one, of many sizes, subnormal in A, and with special values in A and C."""
        raw = torch.randint(256, (WARPS, 32, 64), dtype=torch.uint8)
        if self.type == "s32":
            raw[0].view(torch.int32)[:] = torch.tensor([2**31 - 9, -(2**31) + 9]).repeat(8)
        if self.type[0] in "su":
            return raw
        values = torch.randn(WARPS, 32, 512 // self.bits, dtype=torch.float64)
        values[1] *= 2.0 ** torch.randint(-8, 5, values.shape[1:])
        values[2] *= {"A": torch.finfo(DTYPES[self.type]).smallest_normal / 4, "B": 64, "C": 0}[role]
        if role != "B":
            values[3, ::7, 0] = torch.tensor([torch.inf, -torch.inf, torch.nan, 0.0, -0.0])
        return values.to(DTYPES[self.type]).view(torch.uint8)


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
        [torch.stack([*map(Matrix.random, matrices(case)[1:], "ABC"), places[0] | places[1] << 4]) for case in PRODUCTS]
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


def whole(matrix, values, run, is_by_columns=False):
    """From each lane's elements, as the PTX manual draws them: runs of a line, in tiles of 8 lines."""
    lines = matrix.columns if is_by_columns else matrix.rows
    tiles = values.reshape(-1, 8, 4, values.shape[-1] * 8 // (lines * run), lines // 8, run)
    found = tiles.permute(0, 4, 1, 3, 2, 5).reshape(len(tiles), lines, -1)
    return found.mT if is_by_columns else found


def _with_zeros(a, raw, selector):
    parts = a.shape[-1] // 8
    halves = raw[..., :4].contiguous().view(torch.int16).reshape(-1, 8, 4, 2)[:, :, selector * parts :][:, :, :parts]
    places = (halves.permute(0, 3, 1, 2)[..., None] >> torch.arange(0, 16, 2) & 3).reshape(a.shape)
    return a.new_zeros(len(a), 16, 2 * a.shape[-1]).scatter(2, places + torch.arange(a.shape[-1]) // 2 * 4, a)


def product(case, raw, taken=lambda values: values):
    """Each lane's elements of D, worked out in doubles from what `taken` makes of the inputs."""
    d, a, b, c = matrices(case)
    left = whole(a, a.values(raw[0]), max(1, 32 // a.bits))
    right = whole(b, b.values(raw[1]), max(1, 32 // b.bits), is_by_columns=True)
    left = _with_zeros(left, raw[3], int(case[-1])) if ".sp" in case else left
    sums = taken(left) @ taken(right) + taken(whole(c, c.values(raw[2]), 2))
    if d.type == "s32":
        sums = sums.clamp(-(2**31), 2**31 - 1) if "satfinite" in case else sums.long().int().double()
    return sums.reshape(-1, d.rows // 8, 8, 4, 2).permute(0, 2, 3, 1, 4).reshape(len(sums), 32, -1).numpy()


def tolerance(sums, factors):
    """Between the CPU and a GPU, as a share of |A| |B| + |C|."""
    return {"s32": 0, "f64": 2**-48, "f16": 2**-9, "f32": 2**-9 if factors[0] == "e" else 2**-19}[sums]


def report(case, found, wanted, sizes, share):
    """Empty if they agree. `sizes` is |A| |B| + |C|."""
    with np.errstate(all="ignore"):
        is_same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
        wrong = np.argwhere(~is_same & ~(np.isfinite(sizes) & (np.abs(found - wanted) <= share * sizes)))
    if not len(wrong):
        return ""
    lines = [f"{case}: {len(wrong)} of {found.size} differ, by first index {np.bincount(wrong[:, 0])}\n"]
    for at in map(tuple, wrong[:: -(-len(wrong) // 4)].tolist()):
        lines.append(f"    at {at}: {found[at].hex()} and {wanted[at].hex()}, of sizes {sizes[at].hex()}\n")
    return "".join(lines)


def differences(found, wanted):
    lines = []
    for case, raw, one, other in zip(PRODUCTS, inputs(), found, wanted, strict=True):
        d, a, _, _ = matrices(case)
        sizes = np.abs(product(case, raw, torch.abs)) + (2**-14 if d.type == "f16" else 0)  # which may be subnormal
        lines.append(report(case, one, other, sizes, tolerance(d.type, a.type)))
    return "".join(lines)
