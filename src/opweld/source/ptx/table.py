"""The PTX instructions that run on the CPU. include/opweld/emulate/ptx/ has the functions that they name."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple


class Row(NamedTuple):
    """One form of an instruction. The first row that fits is taken."""

    names: str
    """Opcodes, separated by spaces. An instruction must have all the words of one, in any order."""
    types: str
    """The choices for each type in the opcode, with commas between the types. A matrix's shape counts as a type."""
    operands: str
    """One word for each: a type, an index into `types`, or `wide` for twice the first type. Marks add to that:

    `=`    a result                                  `[]`   an address in the instruction's state space
    `+`    a result that is also read                `[s]`  an address in shared memory
    `{}`   a vector of registers, or one register    `[g]`  an address in global memory
    `|`    a result and an optional second one       `[t]`  a tensor map with coordinates
    `?`    optional                                  `.`    may have a suffix such as `.b0`
    """
    modifiers: str = ""
    """Optional words of the opcode, which the function gets as template arguments."""
    hints: str = ""
    """Optional words of the opcode that have no effect on the CPU."""
    function: str = ""
    """The C++ function, if it is not named as the instruction is."""


PACKED = {"f16x2": "f16", "bf16x2": "bf16", "f32x2": "f32", "s16x2": "s16", "u16x2": "u16"}
"""Arithmetic on one of these is done on each half."""

_BITS = "b16 b32 b64"
_SIGNED = "s16 s32 s64"
_INTEGERS = f"{_SIGNED} u16 u32 u64"
_WORDS = "s32 u32"
_LONG = f"{_WORDS} s64 u64"
_FLOATS = "f32 f64"
_HALVES = "f16 bf16 f16x2 bf16x2"
_REALS = f"{_FLOATS} {_HALVES}"
_ADDED = f"{_INTEGERS} s16x2 u16x2 {_REALS}"
_SCALARS = f"{_BITS} {_INTEGERS} {_FLOATS}"
_STORED = f"b8 s8 u8 {_SCALARS}"
_CONVERTED = f"s8 u8 {_INTEGERS} {_FLOATS} f16 bf16"
_FP8 = "e4m3 e5m2"
_FP8_PAIRS = "e4m3x2 e5m2x2"

_ROUNDED = "rn rz rm rp ftz"
_COMPARED = "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor ftz"
_SHARED = "shared shared::cta shared::cluster"
_SCOPES = "cta cluster gpu sys"
_CACHES = (
    "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate L2::evict_normal "
    "L2::evict_first L2::evict_last L2::evict_unchanged L2::cache_hint L2::64B L2::128B L2::256B"
)
_ACCESS = f"global local const {_SHARED} cluster gpu sys weak v2 v4 v8 {_CACHES}"
_ATOMIC = "and or xor add min max inc dec exch release acquire acq_rel cta shared"
_MBARRIER = f"{_SHARED} {_SCOPES} release acquire relaxed noComplete"
_COPY = f"ca cg global {_SHARED} {_CACHES}"
_MMA = "sync aligned row col"
_MATRICES = "={u64} {u64} {u64} {u64}"
_TENSOR = f"1d 2d 3d 4d 5d tile {_COPY}"
_WIDE = {k: " ".join(f"m64n{n}k{k}" for n in range(8, 257, 8)) for k in (8, 16, 32)}
_WGMMA = (
    (f"{_WIDE[16]}, f16 f32, f16 bf16, f16 bf16", "s32 s32 pred pred?"),
    (f"{_WIDE[8]}, f32, tf32, tf32", "s32 s32"),
    (f"{_WIDE[32]}, f16 f32, {_FP8}, {_FP8}", "s32 s32"),
    (f"{_WIDE[32]}, s32, s8 u8, s8 u8", ""),
)

ROWS = (
    Row("add", f"{_ADDED} f32x2", "=0 0 0", f"sat cc {_ROUNDED}"),
    Row("sub", f"{_INTEGERS} {_REALS} f32x2", "=0 0 0", f"sat cc {_ROUNDED}"),
    Row("addc", _LONG, "=0 0 0", "cc"),
    Row("subc", _LONG, "=0 0 0", "cc"),
    Row("mul.wide", f"s16 u16 {_WORDS}", "=wide 0 0", function="mul_wide"),
    Row("mul", f"{_INTEGERS} {_REALS} f32x2", "=0 0 0", f"lo hi sat {_ROUNDED}"),
    Row("mad.wide", f"s16 u16 {_WORDS}", "=wide 0 0 wide", function="mad_wide"),
    Row("mad", _INTEGERS, "=0 0 0 0", "lo hi sat cc"),
    Row("mad", _FLOATS, "=0 0 0 0", f"sat {_ROUNDED}", function="fma"),
    Row("madc", _LONG, "=0 0 0 0", "lo hi cc"),
    Row("fma", f"{_REALS} f32x2", "=0 0 0 0", f"sat relu {_ROUNDED}"),
    Row("mul24", _WORDS, "=0 0 0", "lo hi"),
    Row("mad24", _WORDS, "=0 0 0 0", "lo hi sat"),
    Row("sad", _INTEGERS, "=0 0 0 0"),
    Row("div", f"{_INTEGERS} {_FLOATS}", "=0 0 0", f"approx {_ROUNDED}", "full"),
    Row("rem", _INTEGERS, "=0 0 0"),
    *(Row(name, f"{_SIGNED} {_REALS}", "=0 0", "ftz") for name in ("abs", "neg")),
    *(Row(name, _ADDED, "=0 0 0", "relu ftz NaN xorsign", "abs") for name in ("min", "max")),
    *(Row(name, _FLOATS, "=0 0", _ROUNDED, "approx") for name in ("rcp", "sqrt", "rsqrt")),
    *(Row(name, "f32", "=0 0", "ftz", "approx") for name in ("sin", "cos", "lg2")),
    *(Row(name, f"f32 {_HALVES}", "=0 0", "ftz", "approx") for name in ("ex2", "tanh")),
    Row("copysign", _FLOATS, "=0 0 0"),
    Row("testp", _FLOATS, "=pred 0", "finite infinite number notanumber normal subnormal"),
    Row("dp4a", f"{_WORDS}, {_WORDS}", "=u32 0 1 u32"),
    Row("dp2a", f"{_WORDS}, {_WORDS}", "=u32 0 1 u32", "lo hi"),
    # Comparisons
    Row("setp", f"{_SCALARS} f16 bf16", "=|pred 0 0 pred?", _COMPARED),
    Row("set", f"{_WORDS} f32 f16 bf16, {_SCALARS} f16 bf16", "=0 1 1 pred?", _COMPARED),
    Row("selp", _SCALARS, "=0 0 0 pred"),
    Row("slct", f"{_SCALARS}, s32 f32", "=0 0 0 1", "ftz"),
    # Bits
    Row("mov", f"pred {_SCALARS}", "=0 0"),
    Row("mov", _BITS, "=0 {u64}", function="pack"),
    Row("mov", _BITS, "={u64} 0", function="unpack"),
    *(Row(name, f"pred {_BITS}", "=0 0 0") for name in ("and", "or", "xor")),
    Row("not", f"pred {_BITS}", "=0 0"),
    Row("cnot", _BITS, "=0 0"),
    Row("lop3", "b32", "=0 0 0 0 u32"),
    Row("shl", _BITS, "=0 0 u32"),
    Row("shr", f"{_BITS} {_INTEGERS}", "=0 0 u32"),
    Row("shf", "b32", "=0 0 0 u32", "l r clamp wrap"),
    *(Row(name, "b32 b64", "=0 0") for name in ("popc", "clz", "brev")),
    Row("bfind", _LONG, "=u32 0", "shiftamt"),
    Row("fns", "b32", "=0 0 u32 s32"),
    Row("bfe", _LONG, "=0 0 u32 u32"),
    Row("bfi", "b32 b64", "=0 0 0 u32 u32"),
    Row("bmsk", "b32", "=0 u32 u32", "clamp wrap"),
    Row("szext", _WORDS, "=0 0 u32", "clamp wrap"),
    Row("prmt", "b32", "=0 0 0 u32", "f4e b4e rc8 ecl ecr rc16"),
    # Conversions
    Row("cvt", f"{_CONVERTED}, {_CONVERTED}", "=0 1", f"rni rzi rmi rpi sat relu satfinite {_ROUNDED}"),
    Row("cvt", "tf32, f32", "=0 1", "rna rn rz relu satfinite"),
    Row("cvt", f"f16x2 bf16x2 {_FP8_PAIRS}, f32", "=0 1 1", "rn rz relu satfinite", function="cvt_two"),
    Row("cvt", f"{_FP8_PAIRS}, f16x2", "=0 1", "rn relu satfinite", function="cvt_pair"),
    Row("cvt", f"f16x2, {_FP8_PAIRS}", "=0 1", "rn relu", function="cvt_pair"),
    Row("cvt.pack.sat", "u16 s16, s32", "=u32 1 1", function="cvt_pack"),
    Row("cvt.pack.sat", "u8 s8, s32, b32", "=u32 1 1 2", function="cvt_pack"),
    # Video
    Row(
        "vadd vsub vabsdiff vmin vmax vshl vshr",
        f"{_WORDS}, {_WORDS}, {_WORDS}", "=0. 1. 2. 0?", "sat add min max clamp wrap", function="video",
    ),
    Row("vmad", f"{_WORDS}, {_WORDS}, {_WORDS}", "=0 1. 2. u32", "sat po shr7 shr15"),
    Row(
        "vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4",
        f"{_WORDS}, {_WORDS}, {_WORDS}", "=0 1 2 u32", "sat add", function="video_lanes",
    ),
    # Memory
    Row("cvta", "u32 u64", "=0 0", "to shared", f"global local const {_SHARED}"),
    Row("ld ldu", _STORED, "={0} [] u64?", "", f"nc ca cs lu {_ACCESS}", "ld"),
    Row("ld", _STORED, "={0} [] u64?", "volatile relaxed acquire", f"nc cg cv cta mmio {_ACCESS}", "ow_load_anew"),
    Row("st", _STORED, "[] {0} u64?", "volatile relaxed release cta", f"wb cg cs wt mmio {_ACCESS}"),
    Row("atom.cas", _BITS, "=0 [] 0 0", _ATOMIC, f"relaxed {_ACCESS}", "ow_atom_cas"),
    Row("atom", f"b32 b64 {_LONG} {_REALS}", "={0} [] {0} u64?", _ATOMIC, f"relaxed noftz {_ACCESS}", "ow_atom"),
    Row("red", f"b32 b64 {_LONG} {_REALS}", "[] {0} u64?", _ATOMIC, f"relaxed noftz {_ACCESS}"),
    Row("fence.proxy fence.mbarrier_init", "", "", "", f"alias async global release {_SHARED} {_SCOPES}", "hint"),
    Row("fence membar", "", "", "cta", f"sc acq_rel acquire release gl {_SCOPES}", "fence"),
    Row("prefetch prefetchu", "", "[g]", "", f"L1 L2 tensormap global local const param {_CACHES}", "hint"),
    Row("createpolicy.fractional", "b64", "=0 f32?", "", _CACHES, "hint"),
    # Asynchronous copies
    Row("cp.async.commit_group", "", "", function="commit_group"),
    Row("cp.async.wait_group", "", "u32", function="wait_group"),
    Row("cp.async.wait_all", "", "", function="wait_all"),
    Row("cp.async.mbarrier.arrive", "b64", "[]", "noinc", _SHARED, "cp_async_arrive"),
    Row("cp.async.L2::cache_hint", "", "[s] [g] u32 u64", "", _COPY, "cp_async_whole"),
    Row("cp.async", "", "[s] [g] u32", "", _COPY, "cp_async_whole"),
    Row("cp.async", "", "[s] [g] u32 pred u64?", "", _COPY, "cp_async_unless"),
    Row("cp.async", "", "[s] [g] u32 u32 u64?", "", _COPY, "cp_async"),
    Row("cp.async.bulk.commit_group cp.async.bulk.wait_group", "", "u32?", "", "read", "hint"),
    Row("cp.async.bulk.global.mbarrier::complete_tx::bytes", "", "[s] [g] u32 [s] u64?", "", _COPY, "bulk_load"),
    Row("cp.async.bulk.global.bulk_group", "", "[g] [s] u32 u64?", "", _COPY, "bulk_store"),
    Row("cp.async.bulk.prefetch.L2", "", "[g] u32 u64?", "", _COPY, "hint"),
    Row(
        "cp.async.bulk.tensor.global.mbarrier::complete_tx::bytes", "", "[s] [t] [s] u64?", "", _TENSOR, "tensor_load",
    ),
    Row(
        "cp.async.bulk.tensor.global.bulk_group cp.reduce.async.bulk.tensor.global.add.bulk_group",
        "", "[t] [s] u64?", "add", _TENSOR, "tensor_store",
    ),
    Row("cp.async.bulk.prefetch.tensor.L2", "", "[t] u64?", "", _TENSOR, "hint"),
    Row("mbarrier.init", "b64", "[] u32", "", _SHARED, "mbarrier_init"),
    Row("mbarrier.inval", "b64", "[]", "", _SHARED, "hint"),
    Row("mbarrier.expect_tx", "b64", "=0 [] u32", "arrive_drop", f"arrive {_MBARRIER}", "mbarrier_arrive_expecting"),
    Row("mbarrier.expect_tx", "b64", "[] u32", "", _MBARRIER, "mbarrier_expect"),
    Row("mbarrier.complete_tx", "b64", "[] u32", "", _MBARRIER, "mbarrier_complete"),
    Row("mbarrier.arrive mbarrier.arrive_drop", "b64", "=0 [] u32?", "arrive_drop", _MBARRIER, "mbarrier_arrive"),
    Row("mbarrier.test_wait mbarrier.try_wait", "b64", "=pred [] 0 u32?", "", f"parity {_MBARRIER}", "mbarrier_test"),
    Row("mbarrier.pending_count", "b64", "=u32 0", function="mbarrier_pending"),
    # Matrices
    Row("ldmatrix.m8n8", "b16", "={u32} []", "trans", f"sync aligned x1 x2 x4 {_SHARED}", "ldmatrix"),
    Row("stmatrix.m8n8", "b16", "[] {u32}", "trans", f"sync aligned x1 x2 x4 {_SHARED}", "stmatrix"),
    Row("movmatrix.m8n8.trans", "b16", "=u32 u32", "", "sync aligned", "movmatrix"),
    Row("mma", "m16n8k8 m16n8k16, f16 f32, f16 bf16, f16 bf16, f16 f32", _MATRICES, "", _MMA),
    Row("mma", "m16n8k4 m16n8k8, f32, tf32, tf32, f32", _MATRICES, "", _MMA),
    Row("mma", f"m16n8k16 m16n8k32, f16 f32, {_FP8}, {_FP8}, f16 f32", _MATRICES, "", _MMA),
    Row("mma", "m8n8k4 m16n8k4 m16n8k8 m16n8k16, f64, f64, f64, f64", _MATRICES, "", f"rn {_MMA}"),
    Row("mma", "m8n8k16 m16n8k16 m16n8k32, s32, s8 u8, s8 u8, s32", _MATRICES, "satfinite", _MMA),
    Row("mma", "m8n8k32 m16n8k32 m16n8k64, s32, s4 u4, s4 u4, s32", _MATRICES, "satfinite", _MMA),
    Row(
        "mma.sp mma.sp::ordered_metadata", "m16n8k16 m16n8k32, f16 f32, f16 bf16, f16 bf16, f16 f32",
        f"{_MATRICES} u32 u32", "", _MMA, "mma_sparse",
    ),
    *(
        Row("wgmma.mma_async", types, f"+{{u64}} {a} u64 pred {rest}", "satfinite", "sync aligned", function)
        for types, rest in _WGMMA
        for a, function in (("u64", "wgmma"), ("{u32}", "wgmma_held"))
    ),
    Row("wgmma.fence wgmma.commit_group", "", "", "", "sync aligned", "hint"),
    Row("wgmma.wait_group", "", "u32", "", "sync aligned", "wgmma_wait"),
    # Threads
    Row("bar.warp.sync", "", "u32", function="bar_warp"),
    Row("bar.sync barrier.sync", "", "u32", "", "cta aligned", "bar_sync"),
    Row("bar.sync barrier.sync", "", "u32 u32", "", "cta aligned", "bar_sync_some"),
    Row("bar.arrive barrier.arrive", "", "u32 u32", "", "cta aligned", "bar_arrive"),
    Row("bar.red barrier.red", "u32 pred", "=0 u32 pred", "popc and or", "cta aligned", "bar_red"),
    Row("shfl.sync", "b32", "=|0 0 0 0 0", "up down bfly idx", function="shfl"),
    Row("vote.sync", "pred b32", "=0 pred u32", "all any uni ballot", function="vote"),
    Row("match.sync", "b32 b64", "=|u32 0 u32", "all any", function="match"),
    Row("redux.sync", f"b32 {_WORDS}", "=0 0 u32", "add min max and or xor", function="redux"),
    Row("elect.sync", "", "=|u32 u32", function="elect"),
    Row("activemask", "b32", "=0", function="__activemask"),
    Row("nanosleep", "u32", "0"),
    Row("trap brkpt", "", "", function="trap"),
    Row("griddepcontrol", "", "", "", "launch_dependents wait", "hint"),
    Row("setmaxnreg", "u32", "0", "", "inc dec sync aligned", "hint"),
)  # fmt: skip

_LANE = "::ow::emulate::lane()"
SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": f"::{variable}.{axis}"
        for name, variable in {"tid": "threadIdx", "ntid": "blockDim", "ctaid": "blockIdx", "nctaid": "gridDim"}.items()
        for axis in "xyz"
    },
    "%laneid": _LANE,
    "%warpid": "::ow::emulate::thread_rank() / 32",
    "%nwarpid": "64u",
    "%smid": "0u",
    "%nsmid": "1u",
    "%lanemask_eq": f"1u << {_LANE}",
    "%lanemask_lt": f"~(~0u << {_LANE})",
    "%lanemask_le": f"~(~1u << {_LANE})",
    "%lanemask_ge": f"~0u << {_LANE}",
    "%lanemask_gt": f"~1u << {_LANE}",
    "%clock": "::clock64()",
    "%clock64": "::clock64()",
    "%globaltimer": "::ow::ptx::nanoseconds()",
    "WARP_SZ": "32u",
}

_TYPE = re.compile(r"(?:[bsuf]\d+|[bt]f\d+|e\dm\d)(?:x\d)?|pred|m\d+n\d+k\d+")


class Form(NamedTuple):
    """A row, and the types, modifiers and words of an opcode that fits it."""

    row: Row
    types: list[str]
    modifiers: list[str]
    words: list[str]

    @property
    def function(self) -> str:
        return self.row.function or self.row.names


def forms(opcode: str) -> Iterator[Form]:
    """The forms that fit the opcode, whatever the operands are."""
    name, *rest = opcode.split(".")
    types = [word for word in rest if _TYPE.fullmatch(word)]
    words = [name, *(word for word in rest if word not in types)]
    for row in _rows_named(name):
        choices = [each.split() for each in row.types.split(",") if each]
        if len(choices) != len(types) or any(type not in each for type, each in zip(types, choices, strict=True)):
            continue
        for needed in (each.split(".") for each in row.names.split()):
            allowed = {*needed, *row.modifiers.split(), *row.hints.split()}
            if needed[0] == name and set(needed) <= set(words) <= allowed:
                stems = (word.partition("::")[0] for word in words[1:])
                modifiers = [stem for stem in stems if stem in row.modifiers.split()]
                # The video instructions share their functions, which get the name as a modifier.
                yield Form(row, types, [name, *modifiers] if row.function.startswith("video") else modifiers, words)


@functools.lru_cache(maxsize=256)
def _rows_named(name: str) -> list[Row]:
    return [row for row in ROWS if any(each.partition(".")[0] == name for each in row.names.split())]
