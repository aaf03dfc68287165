"""Every kind of wgmma in one kernel, and matrices laid out in shared memory as the PTX manual has them."""

from pathlib import Path
from typing import NamedTuple

import torch

from .matrix_cases import DTYPES

KERNELS = Path(__file__).with_name("hopper.cu")
ROOM = 8192  # for each matrix


class Product(NamedTuple):
    """D = A @ B.T + C, where A and B each have 64 lines of 32 bytes."""

    sums: str
    left: str
    right: str
    is_held: bool = False
    """Whether A is in registers."""
    turned: tuple[int, int] = (0, 0)
    sign: int = 1

    def statement(self):
        count = 16 if self.sums == "f16" else 32
        operands = [f'"+f"(f[{i}])' if self.sums == "f32" else f'"+r"(r[{i}])' for i in range(count)]
        d, a = (", ".join(f"%{i}" for i in each) for each in (range(count), range(count + 3, count + 7)))
        size = DTYPES[self.left].itemsize
        rest = [] if self.sums == "s32" else [self.sign, 1, *(self.turned[self.is_held :] if size == 2 else ())]
        given = [f"{{{d}}}", f"{{{a}}}" if self.is_held else f"%{count}", f"%{count + 1}", "p", *map(str, rest)]
        opcode = f"wgmma.mma_async.sync.aligned.m64n64k{32 // size}.{self.sums}.{self.left}.{self.right}"
        text = f"setp.ne.b32 p, %{count + 2}, 0; wgmma.fence.sync.aligned; {opcode} {', '.join(given)};"
        text += "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        inputs = '"l"(a), "l"(b), "r"(keeps), "r"(held.x), "r"(held.y), "r"(held.z), "r"(held.w)'
        return f'asm volatile("{{ .reg .pred p; {text} }}" : {", ".join(operands)} : {inputs} : "memory");'


PRODUCTS = [
    Product("f32", "f16", "f16"),
    Product("f32", "f16", "f16", turned=(1, 0), sign=-1),
    Product("f32", "f16", "f16", is_held=True, turned=(0, 1)),
    Product("f16", "f16", "f16", turned=(1, 1)),
    Product("f32", "bf16", "bf16"),
    *(
        Product(*types.split(), is_held=is_held)
        for types in ("f32 tf32 tf32", "f32 e4m3 e5m2", "s32 s8 u8")
        for is_held in (False, True)
    ),
]

_BRANCHES = "\n".join(
    f"    if (which == {i}) {{ {kind} {name}[32]; for (int i = 0; i < 32; ++i) {name}[i] = (({kind}*)own)[i]; "
    f"{each.statement()} for (int i = 0; i < 32; ++i) (({kind}*)own)[i] = {name}[i]; }}"
    for i, each in enumerate(PRODUCTS)
    for kind, name in [("float", "f") if each.sums == "f32" else ("int", "r")]
)
SOURCE = f"""
__global__ void multiply(int which, const uint4* image, const uint4* left, long long a, long long b, int keeps,
                         void* sums) {{
    extern __shared__ char room[];
    const unsigned start = (unsigned(__cvta_generic_to_shared(room)) + 1023) & -1024;
    for (int i = threadIdx.x; i < {2 * ROOM // 16}; i += 128) ((uint4*)__cvta_shared_to_generic(start))[i] = image[i];
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    a += start / 16, b += (start + {ROOM}) / 16;
    const uint4 held = left[threadIdx.x];
    int* const own = (int*)sums + 32 * threadIdx.x;
{_BRANCHES}
}}"""


def swizzled(raw, span):
    """Bits 4 to 6 of each byte's place are flipped by bits 7 to 9, as far as `span` bytes reach."""
    places = torch.arange(len(raw))
    return raw[places ^ (places >> 3 & max(span - 16, 0))]


def laid_out(matrix, span, is_turned):
    """The bytes of shared memory, and their descriptor."""
    room, width = torch.zeros(ROOM, dtype=torch.uint8), span or 16
    raw, start = matrix.contiguous().view(torch.uint8), 0
    if is_turned:
        leading, stride = (2048, 1024) if span else (256, 1024)
        raw = matrix.T.contiguous().view(torch.uint8).view(2, 8, -1, width)
        steps = (stride, width, leading, 1) if span else (leading, width, stride, 1)
    else:
        leading, stride, start = 16 if span else 256, 1024, 32 * (span > 32)
        raw, steps = raw.view(8, 8, 2, 16), (stride, width, leading, 1)
    room.as_strided(raw.shape, steps, start).copy_(raw)
    mode = {0: 0, 128: 1, 64: -2, 32: -1}[span]  # two bits, at the top of a signed integer
    return swizzled(room, span), start // 16 + (leading // 16 << 16) + (stride // 16 << 32) + (mode << 62)


def by_thread(matrix, run):
    """Each thread's elements: runs of a row, from two rows of its warp's 16."""
    return matrix.reshape(4, 2, 8, -1, 4, run).permute(0, 2, 4, 3, 1, 5).reshape(128, -1)
