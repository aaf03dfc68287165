"""PTX that each thread runs on its own inputs, and one kernel that runs many such cases.

In a case, `H`, `R`, `L` and `P` are its result: 16, 32 or 64 bits, or a predicate. Each `h`, `r`, `l` or `p` is the
next input of that kind, `m` is the thread's 32 bytes of global memory and `s` its 32 of shared memory, which start
with its inputs. `<a b>` makes a case for each word; `-` is the empty one.
"""

import itertools
import re

import numpy as np
import torch

import opweld as ow

THREADS, BLOCK = 8192, 128

ROUND = "<rn rz rm rp>"
WHOLE = "<rni rzi rmi rpi>"
REAL_TESTS = "<eq ne lt le gt ge equ neu ltu leu gtu geu num nan>"
VIDEO = "<vadd vsub vabsdiff vmin vmax>"
CARRY = "{ .reg .b32 t; add.cc.u32 t, r, r;"
THEN_READ = "ld.volatile.global.b32 R, [m]; }"

INTEGERS = f"""
    <add sub min max mul.lo mul.hi div rem>.<s u>16 H, h, h
    <add sub min max mul.lo mul.hi div rem>.<s u>32 R, r, r
    <add sub min max mul.lo mul.hi div rem>.<s u>64 L, l, l
    <add.sat.s32 sub.sat.s32 min.relu.s32 max.relu.s32 add.s16x2 add.u16x2 min.s16x2 max.u16x2 max.relu.s16x2> R, r, r
    <mad.lo mad.hi sad>.<s u>16 H, h, h, h
    <mad.lo mad.hi sad mad24.lo mad24.hi>.<s u>32 R, r, r, r
    <mad.lo mad.hi sad>.<s u>64 L, l, l, l
    <mad mad24>.hi.sat.s32 R, r, r, r
    mul24.<lo hi>.<s u>32 R, r, r
    mul.wide.<s u>16 R, h, h
    mul.wide.<s u>32 L, r, r
    mad.wide.<s u>16 R, h, h, r
    mad.wide.<s u>32 L, r, r, l
    <abs.s16 neg.s16 not.b16 cnot.b16 mov.b16> H, h
    <abs.s32 neg.s32 not.b32 cnot.b32 mov.b32 popc.b32 clz.b32 brev.b32> R, r
    <abs.s64 neg.s64 not.b64 cnot.b64 mov.b64 brev.b64> L, l
    <popc.b64 clz.b64> R, l
    bfind<- .shiftamt>.<s u>32 R, r
    bfind<- .shiftamt>.<s u>64 R, l
    {CARRY} addc.u32 R, r, r; }}
    {CARRY} addc.cc.u32 t, r, r; addc.u32 R, 0, 0; }}
    {CARRY} madc.<lo hi>.cc.u32 t, r, r, t; addc.u32 R, t, 0; }}
    {{ .reg .b32 t; sub.cc.u32 t, r, r; subc.u32 R, r, r; }}
    {{ .reg .b64 t; sub.cc.u64 t, l, l; subc.cc.u64 t, l, l; subc.u64 L, t, 0; }}
    {{ .reg .b32 t; mad.lo.cc.u32 t, r, r, r; madc.hi.u32 R, t, r, 0; }}
    dp4a.<s u>32.<s u>32 R, r, r, r
    dp2a.<lo hi>.<s u>32.<s u>32 R, r, r, r
    <and or xor>.b32 R, r, r
    <and or xor>.b64 L, l, l
    <and or xor>.pred P, p, p
    <not mov>.pred P, p
    lop3.b32 R, r, r, r, <0xea 0x96 0x1b 0 255 (0xf0&0xcc)|0xaa>
    <shl.b16 shr.u16 shr.s16> H, h, r
    <shl.b32 shr.u32 shr.s32 shr.b32> R, r, r
    <shl.b64 shr.u64 shr.s64> L, l, r
    shf.<l r>.<clamp wrap>.b32 R, r, r, r
    <bmsk.clamp.b32 bmsk.wrap.b32 szext.clamp.s32 szext.wrap.s32 szext.clamp.u32 szext.wrap.u32> R, r, r
    {{ .reg .b32 t, u; and.b32 t, r, 31; rem.s32 u, r, 9; fns.b32 R, r, t, u; }}
    {{ .reg .b32 t, u; and.b32 t, r, 255; and.b32 u, r, 255; bfe.<s u>32 R, r, t, u; }}
    {{ .reg .b32 t, u; and.b32 t, r, 255; and.b32 u, r, 255; bfe.<s u>64 L, l, t, u; }}
    {{ .reg .b32 t, u; and.b32 t, r, 255; and.b32 u, r, 255; bfi.b32 R, r, r, t, u; }}
    {{ .reg .b32 t, u; and.b32 t, r, 255; and.b32 u, r, 255; bfi.b64 L, l, l, t, u; }}
    prmt.b32<- .f4e .b4e .rc8 .ecl .ecr .rc16> R, r, r, r
    mov.b32 R, {{h, h}}
    mov.b64 L, {{r, r}}
    mov.b64 L, {{h, h, h, h}}
    mov.b32 {{_, H}}, r
    {{ .reg .b8 a, b, c, d; mov.b32 {{a, b, c, d}}, r; mov.b32 R, {{d, a, c, b}}; }}
    mov.f32 R, <1.5 -0.1 0f3f800001 1e-3>
    mov.f64 L, <0.1 0d3ff0000000000001>
    mov.u32 R, <-1 0x7fU 010 WARP_SZ %laneid %tid.x %tid.y %ntid.x %ctaid.x %nctaid.x>
    mov.u32 R, %lanemask_<eq lt le ge gt>
    setp.<eq ne lt le gt ge>.s32 P, r, r
    setp.<lt lo ls hi hs>.u32 P, r, r
    setp.<lt ge>.<s u>64 P, l, l
    setp.lt.<and or xor>.s16 P, h, h, <p !p>
    {{ .reg .pred q; setp.lt.and.s32 q|P, r, r, p; }}
    set.<lt ge>.<u32 s32>.<s32 u32 f32> R, r, r
    {{ .reg .f32 t, u; set.<lt ge>.f32.<s32 u32 f32> t, r, r; cvt.rn.f32.s32 u, r; mul.f32 R, t, u; }}
    set.lt.or.u32.f64 R, l, l, p
    selp.b32 R, r, r, p
    slct.b32.<s32 f32> R, r, r, r
    slct.ftz.b64.f32 L, l, l, r
    {{ .reg .pred q; .reg .b32 n; and.b32 n, r, 7; mov.b32 R, r; A: setp.eq.u32 q, n, 0; @q bra B; \
        mad.lo.u32 R, R, 3, n; sub.u32 n, n, 1; bra A; B: @!p not.b32 R, R; }}
"""

VIDEOS = f"""
    {VIDEO}.<s32.s32.s32 u32.u32.u32 s32.u32.s32> R, r.h1, r.b2
    {VIDEO}.<s32.s32.s32 u32.u32.u32 u32.s32.s32><- .sat> R, r, r
    <vadd vsub vmax>.<s32.s32.s32 u32.u32.u32>.<add min max> R, r.h0, r.h1, r
    <vmin vmax>.s32.s32.s32.<add min max> R, r, r, r
    vadd.u32.s32.s32.sat.min R, r.h0, r.h0, r
    vadd.<u32.u32.u32 u32.s32.s32.sat s32.s32.s32.sat> R.<b0 b2 h1>, r.h0, r.b1, r
    <vshl vshr>.<u32.u32 s32.s32>.u32.<clamp wrap> R, r.h1, r
    vshr.u32.u32.u32.clamp.add R, r, r, r
    vmad.<u32.u32.u32 s32.s32.s32><- .sat .po .shr7 .shr15> R, r.b1, r.h1, r
    <vadd vsub vavrg vabsdiff vmin vmax><2 4>.<u32.u32.u32 s32.s32.s32><- .sat .add> R, r, r, r
"""

REALS = f"""
    <add sub mul div>.{ROUND}<- .ftz>.f32 R, r, r
    <add sub mul div>.{ROUND}.f64 L, l, l
    <add mul><- .sat>.f32 R, r, r
    fma.{ROUND}<- .ftz .sat>.f32 R, r, r, r
    mad.rn.f32 R, r, r, r
    <fma mad>.{ROUND}.f64 L, l, l, l
    <rcp sqrt>.{ROUND}<- .ftz>.f32 R, r
    <rcp sqrt>.{ROUND}.f64 L, l
    <abs neg><- .ftz>.f32 R, r
    <abs neg>.f64 L, l
    <min max><- .ftz .NaN .xorsign.abs>.f32 R, r, r
    <min max>.f64 L, l, l
    <add sub mul><.f16 .ftz.f16 .sat.f16 .rn.bf16> H, h, h
    <add sub mul><.f16x2 .rn.bf16x2> R, r, r
    fma.rn<.f16 .ftz.f16 .sat.f16 .relu.f16 .bf16 .relu.bf16> H, h, h, h
    fma.rn<.f16x2 .relu.f16x2 .bf16x2> R, r, r, r
    <abs neg>.<f16 bf16> H, h
    <abs neg>.<f16x2 bf16x2> R, r
    <min max><- .NaN .xorsign.abs>.<f16 bf16> H, h, h
    <min max>.<f16x2 bf16x2> R, r, r
"""

TESTS_OF_REALS = f"""
    copysign.f32 R, r, r
    copysign.f64 L, l, l
    testp.<finite infinite number notanumber normal subnormal>.f32 P, r
    testp.<finite normal subnormal>.f64 P, l
    setp.{REAL_TESTS}.f32 P, r, r
    setp.<eq ltu>.ftz.f32 P, r, r
    setp.<ne geu>.f64 P, l, l
    setp.<lt neu>.<f16 bf16> P, h, h
    set.lt.f16.f16 H, h, h
"""

NEAR = """
    <rcp sqrt rsqrt ex2 lg2>.approx<- .ftz>.f32 R, r
    tanh.approx.f32 R, r
    { .reg .f32 t; cvt.sat.f32.f32 t, r; <sin cos>.approx<- .ftz>.f32 R, t; }
    div.<approx full>.ftz.f32 R, r, r
    <rcp.approx.ftz rsqrt.approx>.f64 L, l
    <ex2.approx.f16 ex2.approx.ftz.bf16 tanh.approx.f16 tanh.approx.bf16> H, h
    <ex2.approx.f16x2 tanh.approx.bf16x2> R, r
"""

CONVERSIONS = f"""
    cvt.<s8 u8 s16 u16 s32 u32>.<s32 u32> R, r
    cvt.sat.<s8 u8 s16 u16>.<s32 u32> R, r
    cvt.sat.<s32.u32 u32.s32> R, r
    cvt<- .sat>.<s32 u32>.<s64 u64> R, l
    cvt.<s64 u64>.<s8 u8 s16 s32 u32> L, r
    cvt.{WHOLE}.<s8 u8 s16 u16 s32 u32>.f32 R, r
    cvt.<rni.sat rpi.ftz>.<s8 u8 s32 u32>.f32 R, r
    cvt.<rni rmi>.<s64 u64>.f32 L, r
    cvt.<rni rzi>.<s16 s32 u32>.f64 R, l
    cvt.<rni rpi>.<s64 u64>.f64 L, l
    cvt.<rni rzi>.<s8 s32 u32>.f16 R, h
    cvt.<rni rmi>.<s32 u32>.bf16 R, h
    cvt.{ROUND}.f32.<s32 u32> R, r
    cvt.rn.f32.<s8 u8 s16> R, r
    cvt.{ROUND}.f32.<s64 u64 f64> R, l
    cvt.{ROUND}.f64.<s64 u64> L, l
    cvt.rn.f64.<s32 u32> L, r
    cvt.{ROUND}.<f16 bf16>.<f32 s32 u32> H, r
    cvt.<rn rz>.<f16 bf16>.<f64 s64> H, l
    cvt.<rn rz><.relu .satfinite .relu.satfinite>.<f16 bf16>.f32 H, r
    cvt.rn<.sat .ftz>.f16.f32 H, r
    cvt.<rn rz><- .relu .satfinite>.<f16x2 bf16x2>.f32 R, r, r
    cvt.f32.<f16 bf16> R, h
    cvt.f64.f16 L, h
    cvt<- .ftz>.f64.f32 L, r
    cvt.rn.<f16.bf16 bf16.f16> H, h
    cvt.<rni rzi rmi rpi sat ftz>.f32.f32 R, r
    cvt.{WHOLE}.f64.f64 L, l
    cvt.<rni rmi>.<f16.f16 bf16.bf16> H, h
    cvt.<rna rn rz rna.satfinite rn.relu>.tf32.f32 R, r
    cvt.rn.satfinite<- .relu>.<e4m3x2 e5m2x2>.f32 H, r, r
    cvt.rn.satfinite<- .relu>.<e4m3x2 e5m2x2>.f16x2 H, r
    cvt.rn<- .relu>.f16x2.<e4m3x2 e5m2x2> R, h
    cvt.pack.sat.<u16 s16>.s32 R, r, r
    cvt.pack.sat.<u8 s8>.s32.b32 R, r, r, r
"""

MEMORY = f"""
    ld<- .global .global.nc .global.cg .volatile.global .relaxed.gpu .global.acquire.gpu>.<s8 u16 b32> R, [m+4]
    ldu.global.b32 R, [m+-0]
    ld.shared<- ::cta>.b64 L, [s+8]
    {{ .reg .b32 a, b, c; ld.global.L1::no_allocate.L2::128B.v4.b32 {{a, b, R, c}}, [m+16]; }}
    {{ .reg .b64 t; createpolicy.fractional.L2::evict_first.b64 t, 1.0; ld.global.L2::cache_hint.b32 R, [m], t; }}
    {{ st<- .global.cs .volatile.global .release.gpu.global>.<u8 b32> [m], r; {THEN_READ}
    {{ st.shared.v2.b16 [s+4], {{h, h}}; ld.shared.b64 L, [s]; }}
    {{ .reg .b64 t; cvt.u64.u32 t, s; cvta.shared.u64 t, t; ld.b32 R, [t+12]; }}
    {{ .reg .b64 t; cvt.u64.u32 t, s; cvta.shared.u64 t, t; cvta.to.shared.u64 t, t; ld.shared.b32 R, [t]; }}
    {{ .reg .b64 t; cvta.to.global.u64 t, m; prefetch.global.L2 [t]; ld.global.b32 R, [t]; }}
    {{ red.global.<add.u32 min.s32 max.u32 inc.u32 dec.u32 and.b32 or.b32 xor.b32> [m], r; {THEN_READ}
    {{ atom.acq_rel.gpu.global.<add.s32 exch.b32 max.s32> R, [m], r; membar.gl; fence.acq_rel.cta; }}
    {{ atom.shared.<add.u64 min.s64> L, [s], l; fence.proxy.async; ld.shared.b64 L, [s]; }}
    {{ atom.global.cas.b32 R, [m], r, r; atom.global.cas.b32 R, [m], R, r; {THEN_READ}
    {{ cp.async.ca.shared.global [s], [m+16], <4 8 16>; cp.async.wait_all; ld.shared.b64 L, [s]; }}
    {{ .reg .b32 n; and.b32 n, r, 15; cp.async.cg.shared.global.L2::128B [s], [m+16], 16, n; \
        cp.async.commit_group; cp.async.wait_group 0; ld.shared.b64 L, [s+<0 8>]; }}
    {{ cp.async.cg.shared.global [s], [m+16], 16, p; cp.async.wait_all; ld.shared.b64 L, [s]; }}
    {{ .reg .b64 t; createpolicy.fractional.L2::evict_last.b64 t; \
        cp.async.cg.shared.global.L2::cache_hint [s], [m+16], 16, t; cp.async.wait_all; ld.shared.b64 L, [s]; }}
"""

REAL_ATOMICS = f"""
    {{ red.global.add.<f32 noftz.f16x2 noftz.bf16x2> [m], r; {THEN_READ}
    {{ red.shared.add.f32 [s], r; ld.shared.f32 R, [s]; }}
    {{ red.global.add.f64 [m], l; ld.volatile.global.f64 L, [m]; }}
    {{ red.global.v2.f32.add [m], {{r, r}}; ld.volatile.global.f32 R, [m+4]; }}
"""

WARPS = """
    shfl.sync.<up down bfly idx>.b32 R, r, r, <0 31 0x181f 0x1800>, -1
    { .reg .b32 t; shfl.sync.<up down bfly>.b32 t|P, r, 3, <0x1000 0x101f>, -1; }
    vote.sync.<all any uni>.pred P, p, -1
    vote.sync.ballot.b32 R, !p, -1
    match.any.sync.b32 R, r, -1
    { .reg .b32 t; match.all.sync.b32 t|P, <r 7>, -1; }
    redux.sync.<add.u32 min.s32 max.u32 and.b32 or.b32 xor.b32> R, r, -1
    elect.sync _|P, -1
    { bar.warp.sync -1; activemask.b32 R; }
    { bar.sync 0; bar.red.popc.u32 R, 0, p; }
    barrier.red.<and or>.pred P, 0, p
    { nanosleep.u32 1; griddepcontrol.wait; mov.b32 R, r; }
"""


GROUPS = ("INTEGERS", "VIDEOS", "CONVERSIONS", "TESTS_OF_REALS", "MEMORY", "WARPS", "REALS", "REAL_ATOMICS", "NEAR")


def expanded(*groups):
    cases = []
    for line in (line.strip() for group in groups for line in group.strip().split("\n")):
        parts = re.split(r"<(.*?)>", re.sub(" +", " ", line))
        choices = [
            ["" if word == "-" else word for word in part.split()] if i % 2 else [part] for i, part in enumerate(parts)
        ]
        cases += map("".join, itertools.product(*choices))
    return cases


def _edges(dtype):
    info = torch.finfo(dtype)
    tiny = info.smallest_normal
    sizes = [0, 0.5, 1, 1.5, 2.5, 1 + info.eps, info.max, tiny, tiny / 2, tiny * info.eps, torch.inf, torch.nan]
    sizes += [
        127.5,
        255.5,
        448,
        464,
        465,
        57344,
        61440,
        65504,
        65520,
        2**-9,
        2**-10,
        2**-17,
        2**-25,
        2**31,
        2**32,
        2**63,
    ]
    sizes += [1 + 2**-4, 1 + 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    return torch.tensor([*sizes, *(-size for size in sizes)], dtype=torch.float64).to(dtype)


def inputs():
    """For 16, 32 and 64 bits, four rows of edge values, small integers, ordinary reals and random bits."""
    random, pools = np.random.default_rng(0), {}
    for bits, dtypes in {16: (torch.float16, torch.bfloat16), 32: (torch.float32,), 64: (torch.float64,)}.items():
        kind, top = np.dtype(f"u{bits // 8}"), 1 << bits - 1

        def raw(values, kind=kind):
            return np.concatenate([each.view(torch.uint8).numpy().view(kind) for each in values])

        parts = [
            raw(map(_edges, dtypes)),
            np.array([0, 1, top - 1, top, top + 1, 2 * top - 1], kind),
            np.arange(-8, 70).astype(kind),
            raw(torch.tensor(random.normal(0, scale, 512)).to(dtype) for dtype in dtypes for scale in (1, 300)),
            random.integers(0, 2 * top, 4096, kind),
        ]
        if bits == 32:
            parts.append(pools[16].reshape(-1).view(kind))
        drawn = [random.choice(part, 4 * THREADS) for part in parts]
        pools[bits] = np.choose(random.integers(0, len(parts), 4 * THREADS), drawn).reshape(4, THREADS)
    return pools


_KINDS = {"h": "unsigned short", "r": "unsigned", "l": "unsigned long long"}
_LETTER = r"(?<![\w.%])([hrlpHRLPms])(?![\w:])"


def _statement(case):
    counts, operands = dict.fromkeys("hrlp", 0), []
    result = next(letter for letter in re.findall(_LETTER, case) if letter.isupper())
    before = ""

    def operand(match):
        nonlocal before
        letter = match[1]
        if letter.isupper():
            return "result" if letter == "P" else "%0"
        if letter in "ms":
            operands.append('"l"(m)' if letter == "m" else '"r"(s)')
            return f"%{len(operands)}"
        index, counts[letter] = counts[letter], counts[letter] + 1
        operands.append(f'"r"(h[{3 - index}] & 1)' if letter == "p" else f'"{letter}"({letter}[{index % 4}])')
        if letter == "p":
            before += f".reg .pred given{index}; setp.ne.u32 given{index}, %{len(operands)}, 0; "
        return f"given{index}" if letter == "p" else f"%{len(operands)}"

    text = re.sub(_LETTER, operand, re.sub(r"%(?=[a-z])", "%%", case)) + ("" if case[0] == "{" else ";")
    text = f".reg .pred result; {text} selp.u32 %0, 1, 0, result;" if result == "P" else text
    kind = "r" if result == "P" else result.lower()
    asm = f'asm volatile("{{ {before}{text} }}" : "={kind}"(d) : {", ".join(operands)} : "memory");'
    refill = "fill(m, own, l); " if re.search(r"\b[ms]\b", case) else ""
    return f"{refill}{_KINDS[kind]} d; {asm}"


def source(cases):
    lines = (f"    {{ {_statement(case)} out[{i} * {THREADS} + i] = d; }}\n" for i, case in enumerate(cases))
    return f"""
typedef unsigned long long Long;
__device__ void fill(Long* m, Long* own, const Long* l) {{
    for (int k = 0; k < 4; ++k) m[k] = own[k] = l[k];
}}
__global__ void run(const short* shorts, const int* ints, const long long* longs, long long* memory, long long* out) {{
    __shared__ __align__(16) Long tile[{BLOCK}][4];
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    Long *own = tile[threadIdx.x], *m = (Long*)memory + 4 * i;
    const unsigned s = __cvta_generic_to_shared(own);
    unsigned short h[4];
    unsigned r[4];
    Long l[4];
    for (int k = 0; k < 4; ++k)
        h[k] = shorts[k * {THREADS} + i], r[k] = ints[k * {THREADS} + i], l[k] = longs[k * {THREADS} + i];
{"".join(lines)}}}"""


def results(cases, device="cpu", threads=THREADS):
    """A row of bits for each case."""
    given = [torch.from_numpy(pool.view(f"i{bits // 8}")).to(device) for bits, pool in inputs().items()]
    memory, out = (torch.zeros(rows, THREADS, dtype=torch.int64, device=device) for rows in (4, len(cases)))
    ow.Module(source(cases)).run[threads // BLOCK, BLOCK](*given, memory, out)
    return out.cpu().numpy().view("u8")[:, :threads]


def reals(case, bits):
    """The results of a case whose last floating type is that of its result; a packed one gives two columns."""
    type = re.findall(r"\.(b?f\d\d)(x2)?\b", case)[-1]
    dtype = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}[type[0]]
    columns = torch.from_numpy(bits.copy().view("i8")).view(dtype).reshape(len(bits), -1)
    return columns[:, : 2 if type[1] else 1].double().numpy(), torch.finfo(dtype)


def differ_as_reals(case, first, second):
    """All NaNs count as one."""
    one, other = (reals(case, bits)[0] for bits in (first, second))
    is_same = (one == other) & (np.signbit(one) == np.signbit(other))
    return ~(is_same | (np.isnan(one) & np.isnan(other))).all(1)


def report(case, is_wrong, first, second, names):
    """With some of the threads that differ."""
    pools, lines = inputs(), [f"{case}: {is_wrong.sum()} of {len(is_wrong)} differ"]
    letters = re.findall(_LETTER, case)
    counts = {16: letters.count("h"), 32: letters.count("r"), 64: 4 if {"m", "s"} & {*letters} else letters.count("l")}
    _, samples = np.unique(np.stack([first, second])[:, is_wrong], axis=1, return_index=True)
    for i in np.flatnonzero(is_wrong)[samples[np.unique(np.linspace(0, len(samples) - 1, 5).astype(int))]]:
        given = " ".join(f"{value:0{bits // 4}x}" for bits, count in counts.items() for value in pools[bits][:count, i])
        lines.append(f"    {given} -> {names[0]} {first[i]:x}, {names[1]} {second[i]:x}")
    return "\n".join(lines)
