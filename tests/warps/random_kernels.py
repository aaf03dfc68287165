"""Seeded random kernels that have no race and nothing undefined, so every engine and a GPU must agree bit for bit.

They branch and loop on values that are the same for a block, for a warp or for no two lanes, and use barriers, warp
operations, atomics, local arrays and vector types. Their floats hold small whole numbers, so nothing rounds.
"""

import math
import random
from typing import NamedTuple

import torch

import opweld as ow

SIZE = 4096
SLOTS = 8
NUMBERS = (1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 32, 33, 64, 250, 2**31 - 9, 2**31, 2**32 - 9, 2**32 - 32)
BLOCKS = [(32, 1, 1), (64, 1, 1), (128, 1, 1), (96, 1, 1), (45, 1, 1), (16, 4, 1), (8, 8, 2), (32, 2, 1), (4, 8, 1)]
BLOCKS += [(7, 5, 3), (2, 4, 8), (16, 3, 1), (96, 2, 1), (1, 64, 1)]

HEAD = """
struct Pair { unsigned char low; unsigned high; };

template <typename T>
__device__ T neighbours(T* slots, unsigned t, unsigned n, unsigned step, T mine) {
    __syncthreads();
    slots[t] = mine;
    __syncthreads();
    return slots[(t + step) % n];
}

__global__ void kernel(const unsigned* in, unsigned* out, unsigned* totals, unsigned p, int q) {
    __shared__ unsigned tile[256], counts[8];
    extern __shared__ unsigned long long wide[];
    const unsigned n = blockDim.x * blockDim.y * blockDim.z;
    const unsigned t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, lane = t % 32;
    const unsigned i = blockIdx.x * n + t;
    unsigned* mine = out + 8 * i;
    unsigned v0 = in[i], v1 = t, v2 = i * 3, v3 = p, u0 = blockIdx.x, u1 = p, w0 = t / 32, local[8];
    unsigned long long big = i;
    float f = 0;
    for (int k = 0; k < 8; ++k) local[k] = k * t;
    const unsigned m0 = n - w0 * 32 >= 32 ? ~0u : (1u << n % 32) - 1;
"""
SETUP = """    if (t < 8) counts[t] = 0;
    tile[t] = wide[t] = v0;
    __syncthreads();
"""
TAIL = """
    mine[0] += v0, mine[1] += v1, mine[2] += v2, mine[3] += v3 + u0 + u1 + w0;
    mine[4] += big, mine[5] += big >> 32, mine[6] += int(f), mine[7] += local[v0 % 8] + local[3];
}
"""


class Case(NamedTuple):
    source: str
    block: tuple[int, int, int]


class Scope(NamedTuple):
    depth: int = 0
    together: str = "block"  # which threads are sure to be here: block, warp or lane
    mask: str | None = "m0"  # the lanes that are here, if they are known
    counters: tuple[tuple[str, str], ...] = ()
    may_break: bool = False


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = 0
        self.has_barriers = self.random.random() < 0.75
        self.has_locks = self.random.random() < 0.15
        self.may_return = self.random.random() < 0.4

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names + 3}"

    def number(self):
        return f"{self.pick(*NUMBERS)}u"

    def leaf(self, scope, level):
        names = ["u0", "u1", "p", "unsigned(q)", "blockIdx.x", "blockDim.x", self.number()]
        names += ["w0", "(t / 32)"] * 2 if level != "block" else []
        names += (
            ["v0", "v1", "v2", "v3", "t", "t", "i", "lane", "threadIdx.x", "threadIdx.y"] * 2 if level == "lane" else []
        )
        levels = ("block", "warp", "lane")
        names += [name for name, own in scope.counters if levels.index(own) <= levels.index(level)] * 3
        return self.pick(*names)

    def value(self, scope, level="lane", depth=2):
        if depth == 0 or self.random.random() < 0.2:
            return self.leaf(scope, level)
        a, b = self.value(scope, level, depth - 1), self.value(scope, self.pick(level, "block"), depth - 1)
        return self.pick(
            f"({a} + {b})",
            f"({a} + {self.number()})",
            f"({a} - {b})",
            f"({b} - {a})",
            f"({a} * {self.pick(b, self.number())})",
            f"({a} {self.pick('&', '|', '^')} {self.pick(b, self.number(), self.number())})",
            f"({a} {self.pick('<<', '>>')} {self.pick(1, 2, 3, 4, 5, 6, f'({b} & 7)')})",
            f"unsigned(int({a}) >> {self.pick(1, 3, 5)})",
            f"({a} {self.pick('/', '%')} {self.pick(self.number(), f'({b} | 1)', f'({b} % 7 * 32 + 32)')})",
            f"unsigned(int({a}) {self.pick('/', '%')} "
            f"{self.pick(4, 32, 7, f'int({b} % 9 + 1)', f'-int({b} % 9 + 2)')})",
            f"unsigned(({self.pick('signed char', 'unsigned char', 'short')})({a}))",
            f"unsigned(({self.pick('long long', 'unsigned long long')})({self.pick('int', 'unsigned')})({a}) >> 29)",
            f"({self.test(scope, level, depth - 1)} ? {a} : {b})",
            f"{self.pick('min', 'max')}({a}, {b})",
            f"in[{self.index(a)}]",
            f"in[{self.leaf(scope, level)} % 64 + {self.leaf(scope, 'block')} % 512]",
        )

    def index(self, value):
        return self.pick(f"{value} % {SIZE}", f"int({value} & 1023) + q", f"size_t({value}) % 1000 * 3")

    def test(self, scope, level, depth=1):
        a, b = self.value(scope, level, depth), self.value(scope, "block", 0)
        relation = self.pick("<", "<=", ">", ">=", "==", "!=")
        return self.pick(
            f"({a} {relation} {b})",
            f"(int({a}) {relation} int({b}))",
            f"({self.leaf(scope, level)} {relation} {b} % 70)",
            f"({a} % {self.pick(2, 3, 4)} == 0)",
            f"({a} & {self.pick(1, 4, 8, 16)})",
        )

    def statements(self, scope, most=3):
        return "".join(self.statement(scope) for _ in range(self.random.randint(1, most)))

    def statement(self, scope):
        kinds = [self.assign] * 3 + [self.memory] * 2 + [self.atomic]
        if scope.depth < 3:
            kinds += [self.branch] * 3 + [self.loop] * 2 + [self.switch]
        if scope.mask:
            kinds += [self.warp_operation] * 2
        if scope.together == "block" and self.has_barriers:
            kinds += [self.barrier] * 3
        if scope.may_break:
            kinds += [self.jump] * 2
        if scope.depth and self.may_return:
            kinds += [self.early_return]
        if self.has_locks and scope.depth < 2:
            kinds += [self.lock]
        return "    " * (scope.depth + 1) + self.pick(*kinds)(scope) + "\n"

    def variable(self):
        return self.pick("v0", "v1", "v2", "v3")

    def assign(self, scope):
        choices = [f"{self.variable()} {self.pick('=', '+=', '^=')} {self.value(scope)};"] * 3
        choices += [f"big = big * 3 + {self.pick('(long long)(int)', '')}{self.value(scope)};"]
        choices += [f"big += big {self.pick('/', '%')} ({self.value(scope, depth=1)} | 1ull);"]
        choices += [f"f = fminf(f + float({self.value(scope)} % 64), 4096.f) - 3;"]
        if scope.together == "block":
            choices += [f"{self.pick('u0', 'u1')} += {self.value(scope, 'block')};"]
        if scope.together != "lane":
            choices += [f"w0 ^= {self.value(scope, 'warp')};"]
        return self.pick(*choices)

    def memory(self, scope):
        v, value, at = self.variable(), self.value(scope), self.value(scope, self.pick("block", "lane"), 1)
        return self.pick(
            f"local[{at} % 8] += {value};",
            f"{v} += local[{at} % 8];",
            f"mine[{self.pick(at + ' % 8', 2)}] += {value};",
            f"{{ uint4 four = ((const uint4*)in)[{self.pick('i', at)} % 1024]; "
            f"{v} += four.x * 3 + four.y - four.z + four.w; }}",
            f"{{ uint4 four = ((uint4*)mine)[1]; four.x += {value}; four.w ^= {v}; ((uint4*)mine)[1] = four; }}",
            f"{{ uint3 three = ((const uint3*)in)[{self.pick('i', at)} % 1024]; {v} += three.x - three.y * three.z; }}",
            f"{{ Pair pair = ((const Pair*)in)[{self.pick('t', at)} % 1024]; {v} += pair.low + pair.high; }}",
            f"{v} += ((const {self.pick('unsigned char', 'short')}*)in)[{self.pick('i + q', at + ' % 999')}];",
            f"if (t + {at} % 9 - 5 < 99) {v} += in[t + {at} % 9 - 5];",
            f"{v} += ((const unsigned char*)local)[{at} % 32];",
        )

    def atomic(self, scope):
        at, value = self.value(scope, self.pick("block", "lane"), 1), self.value(scope)
        return self.pick(
            f"atomicAdd(totals + {at} % 8, {value});",
            f"atomicMax(totals + 8 + {at} % 8, {value});",
            f"atomicXor(totals + 16 + {at} % 8, {value});",
            f"atomicAdd((float*)totals + 24 + {at} % 4, float({value} % 4));",
            f"{self.variable()} += atomicExch(mine + 3, {value});",
            f"{{ unsigned old = totals[28] * 0, seen; do {{ seen = old; "
            f"old = atomicCAS(totals + 29, seen, seen + {value}); }} while (old != seen); }}",
        )

    def lock(self, scope):
        return (
            "{ while (atomicCAS(totals + 30, 0u, 1u)) {} __threadfence(); "
            f"*(volatile unsigned*)(totals + 31) += {self.value(scope)}; "
            f"__threadfence(); atomicExch(totals + 30, 0u); }}"
        )

    def inner(self, scope, level, **changes):
        together = max(scope.together, level, key=("block", "warp", "lane").index)
        return scope._replace(depth=scope.depth + 1, together=together, **changes)

    def level(self):
        return self.pick("block", "block", "warp", "lane", "lane")

    def branch(self, scope):
        level, close = self.level(), "    " * (scope.depth + 1) + "}"
        test, before, masks = self.test(scope, level), "", (scope.mask, scope.mask)
        if level == "lane" and scope.mask and self.random.random() < 0.5:
            masks = self.name("m"), self.name("m")
            before = (
                f"const unsigned {masks[0]} = __ballot_sync({scope.mask}, "
                f"{test} != 0), {masks[1]} = {scope.mask} & ~{masks[0]}; "
            )
        elif level == "lane":
            masks = None, None
        then, otherwise = (self.statements(self.inner(scope, level, mask=mask)) for mask in masks)
        return f"{{ {before}if {test} {{\n{then}{close}{self.pick('', f' else {{{chr(10)}{otherwise}{close}')} }}"

    def switch(self, scope):
        level = self.level()
        inner = self.inner(scope, level, mask=None if level == "lane" else scope.mask, may_break=False)
        cases = "".join(f"case {n}: {{\n{self.statements(inner, 1)} }} {self.pick('break;', '')} " for n in (0, 2, 3))
        return f"switch ({self.value(scope, level, 1)} % 5) {{ {cases}}}"

    def loop(self, scope):
        level, k, close = self.level(), self.name("k"), "    " * (scope.depth + 1) + "}"
        bound = f"{self.value(scope, level, 1)} % {self.pick(3, 4, 6)}"
        counters = (*scope.counters, (k, level))
        if level == "lane" and scope.mask and self.random.random() < 0.3:
            mask = self.name("m")
            body = self.statements(self.inner(scope, level, mask=mask, counters=counters, may_break=False))
            vote = f"{mask} = __ballot_sync({mask}, {k} < {k}n), {k} < {k}n"
            return f"for (unsigned {k} = 0, {k}n = {bound}, {mask} = {scope.mask}; {vote}; ++{k}) {{\n{body}{close}"
        if level == "lane" or self.random.random() < 0.3:
            inner = self.inner(scope, "lane", mask=None, counters=counters, may_break=True)
        else:
            inner = self.inner(scope, level, counters=counters, may_break=False)
        head = f"unsigned {k} = 0, {k}n = {bound}; {k} < {k}n; ++{k}"
        if level == "lane":
            head = self.pick(
                head, f"unsigned {k} = t; {k} < p + q; {k} += n", f"unsigned {k} = lane + q; {k} < 70; {k} += 32"
            )
        return f"for ({head}) {{\n{self.statements(inner)}{close}"

    def jump(self, scope):
        return f"if {self.test(scope, self.level())} {{ {self.assign(scope)} {self.pick('break', 'continue')}; }}"

    def early_return(self, scope):
        level = self.level()
        return (
            f"if ({self.test(scope, level)} && {self.test(scope, level)}) "
            f"{{ {self.pick('', 'mine[0] += v1 + v2;')} return; }}"
        )

    def barrier(self, scope):
        v, value, step = self.variable(), self.value(scope), self.value(scope, self.pick("block", "lane"), 1)
        return self.pick(
            f"{v} += neighbours(tile, t, n, {step} % 64, {value});",
            f"big ^= neighbours(wide, t, n, {step} % 64, big + {value});",
            f"__syncthreads(); if {self.test(scope, 'lane')} tile[n - 1 - t] += {value}; "
            f"__syncthreads(); {v} ^= tile[{step} % n];",
            f"__syncthreads(); atomicAdd(counts + {step} % 8, {value}); __syncthreads(); u1 += counts[u0 % 8];",
            f"u0 += __syncthreads_{self.pick('count', 'or', 'and')}({self.test(scope, 'lane')} != 0);",
        )

    def warp_operation(self, scope):
        v, value, mask = self.variable(), self.value(scope), scope.mask
        step = self.pick(1, 2, 5, 16, f"{self.value(scope, 'block', 0)} % 32")
        shuffle, source = self.pick(
            (f"__shfl_xor_sync({mask}, X, {step})", f"lane ^ {step}"),
            (f"__shfl_down_sync({mask}, X, {step})", f"lane + {step} < 32 ? lane + {step} : lane"),
            (f"__shfl_up_sync({mask}, X, {step}, 8)", f"lane % 8 >= {step} ? lane - {step} : lane"),
            (f"__shfl_sync({mask}, X, {step})", step),
            (f"__shfl_sync({mask}, X, v0 % 32)", "v0 % 32"),
        )
        here = f"const bool here = __ballot_sync({mask}, true) >> ({source}) & 1;"
        return self.pick(
            f"{{ {here} const unsigned got = {shuffle.replace('X', value)}; if (here) {v} += got; }}",
            f"{{ {here} const auto got = {shuffle.replace('X', 'big')}; if (here) big += got; }}",
            f"{v} += __{self.pick('ballot', 'any', 'all')}_sync({mask}, {self.test(scope, 'lane')} != 0);",
            f"{v} += __match_any_sync({mask}, {value} % 3);",
            f"{v} += __reduce_{self.pick('add', 'min', 'xor')}_sync({mask}, {value});",
            f"if (lane % 3) {{ {v} += __ballot_sync({mask}, v1 & 1); "
            f"}} else {{ {v} -= __ballot_sync({mask}, v2 & 2); }}"
            if self.has_locks
            else f"__syncwarp({mask});",
        )


def case(seed):
    writer = Writer(seed)
    body = "".join(writer.statement(Scope()) for _ in range(writer.random.randint(3, 7)))
    return Case(HEAD + (SETUP if writer.has_barriers else "") + body + TAIL, writer.pick(*BLOCKS))


def results(seed, device="cpu"):
    """All that the seed's kernel writes, with three blocks and two sets of arguments."""
    source, block = case(seed)
    kernel, threads = ow.Module(source).kernel, math.prod(block)
    given = torch.randint(-(2**31), 2**31, (SIZE,), dtype=torch.int32, generator=torch.Generator().manual_seed(seed))
    given[::3] &= 63
    found = []
    for p, q in ((5, 3), (77, 40)):
        out, totals = (torch.zeros(count, dtype=torch.int32, device=device) for count in (3 * threads * SLOTS, 32))
        kernel[3, block, 8 * threads](
            given.to(device).view(torch.uint32), out.view(torch.uint32), totals.view(torch.uint32), p, q
        )
        found += [out.cpu(), totals.cpu()]
    return torch.cat(found)
