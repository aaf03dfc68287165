"""Instructions on the CPU against Python's integers and torch's conversions."""

import numpy as np
import pytest
import torch

import opweld as ow
from opweld.source.code import Code
from opweld.source.ptx import calls, parse, statements, table
from opweld.source.ptx.operands import Register
from opweld.toolchain import host

from . import hopper_cases, matrix_cases
from . import scalar_cases as scalar

EVERY = scalar.expanded(*(getattr(scalar, name) for name in scalar.GROUPS))


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def clamp(value, low, high):
    return min(max(value, low), high)


def permuted(low, high, selector):
    data, picks = (high << 32 | low).to_bytes(8, "little"), [selector >> 4 * i & 15 for i in range(4)]
    return int.from_bytes(bytes(data[p] if p < 8 else 255 * (data[p - 8] > 127) for p in picks), "little")


def looped(r):
    value = r[1]
    for n in range(r[0] & 7, 0, -1):
        value = 3 * value + n
    return value


INTEGERS = {
    "add.sat.s32 R, r, r": lambda r: clamp(signed(r[0]) + signed(r[1]), -(2**31), 2**31 - 1),
    "mul.hi.s32 R, r, r": lambda r: signed(r[0]) * signed(r[1]) >> 32,
    "mad.lo.u32 R, r, r, -3": lambda r: r[0] * r[1] - 3,
    "add.u16x2 R, r, r": lambda r: (r[0] + r[1]) % 2**16 + ((r[0] >> 16) + (r[1] >> 16) << 16),
    "{ .reg .b32 t; add.cc.u32 t, r, r; addc.u32 R, r, 0; }": lambda r: r[2] + (r[0] + r[1] >> 32),
    "{ .reg .b32 t; sub.cc.u32 t, r, r; subc.u32 R, r, 0; }": lambda r: r[2] - (r[0] < r[1]),
    "lop3.b32 R, r, r, r, (0xf0&0xcc)|0xaa": lambda r: r[0] & r[1] | r[2],
    "prmt.b32 R, r, r, r": lambda r: permuted(*r[:3]),
    "shr.s32 R, r, r": lambda r: signed(r[0]) >> min(r[1], 32),
    "shf.l.wrap.b32 R, r, r, r": lambda r: (r[1] << 32 | r[0]) << r[2] % 32 >> 32,
    "bfind.u32 R, r": lambda r: r[0].bit_length() - 1,
    "bfe.s32 R, r, 4, 12": lambda r: signed(r[0] >> 4, 12),
    "bfi.b32 R, r, r, 28, 8": lambda r: r[0] << 28 | r[1] % 2**28,
    "dp4a.s32.u32 R, r, r, r": lambda r: r[2] + sum(signed(r[0] >> i, 8) * (r[1] >> i & 255) for i in (0, 8, 16, 24)),
    "cvt.sat.s8.s32 R, r": lambda r: clamp(signed(r[0]), -128, 127),
    "vsub.s32.s32.u32 R, r.h1, r.b0": lambda r: signed(r[0] >> 16, 16) - r[1] % 256,
    "vadd.u32.u32.u32 R.b1, r, r, r": lambda r: r[2] & ~0xFF00 | (r[0] + r[1]) % 256 << 8,
    "vmad.u32.u32.u32.sat R, r.b1, r.h1, r": lambda r: max((r[0] >> 8 & 255) * (r[1] >> 16) + signed(r[2]), 0),
    "{ .reg .b16 a, b; mov.b32 {a, b}, r; mov.b32 R, {b, a}; }": lambda r: r[0] << 16 | r[0] >> 16,
    "{ .reg .pred q<2>; setp.lt.s32 q0|q1, r, r; @q0 mov.b32 R, 5; @q1 mov.b32 R, 7; }": (
        lambda r: 5 if signed(r[0]) < signed(r[1]) else 7
    ),
    "{ .reg .b32 t; mov.b32 t, r; { .reg .b32 t; mov.b32 t, r; } mov.b32 R, t; }": lambda r: r[0],
    "{ .reg .pred q; .reg .b32 n; and.b32 n, r, 7; mov.b32 R, r; A: setp.eq.u32 q, n, 0; @q bra B; "
    "mad.lo.u32 R, R, 3, n; sub.u32 n, n, 1; bra A; B: }": looped,
    "{ st.shared.v2.b32 [s+8], {r, r}; red.shared.max.u32 [s+12], r; ld.shared.b32 R, [s+12]; }": lambda r: max(r[1:3]),
}


def to_fp8(x, dtype):
    return x.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype).view(torch.uint8).int()


def fp8_pair(high, low, dtype):
    high, low = (torch.where(x.isnan(), 0x7F, to_fp8(x, dtype)) for x in (high, low))
    return (high << 8 | low).to(torch.int16)


REALS = {
    "cvt.rn.f16.f32 H, r": lambda f, h: f[0].half(),
    "cvt.rn.bf16.f32 H, r": lambda f, h: f[0].bfloat16(),
    "cvt.f32.f16 R, h": lambda f, h: h[0].float(),
    "cvt.rmi.f32.f32 R, r": lambda f, h: f[0].floor(),
    "cvt.rni.s32.f32 R, r": lambda f, h: f[0].double().nan_to_num(0).round().clamp(-(2**31), 2**31 - 1).int(),
    "cvt.rn.satfinite.e4m3x2.f32 H, r, r": lambda f, h: fp8_pair(f[0], f[1], torch.float8_e4m3fn),
    "cvt.rn.satfinite.e5m2x2.f32 H, r, r": lambda f, h: fp8_pair(f[0], f[1], torch.float8_e5m2),
    "sub.f32 R, r, 0f3f800000": lambda f, h: f[0] - 1,
    "div.rn.f32 R, r, r": lambda f, h: f[0] / f[1],
    "mul.f16 H, h, h": lambda f, h: h[0] * h[1],
    "fma.rn.f16 H, h, h, h": lambda f, h: torch.from_numpy((h[0].double() * h[1] + h[2]).numpy().astype("f2")),
    "setp.ltu.f32 P, r, r": lambda f, h: (~(f[0] >= f[1])).int(),
}


@pytest.mark.filterwarnings("ignore:overflow")
def test_instructions_give_what_python_and_torch_do(engine):
    threads = 1024
    found = scalar.results([*INTEGERS, *REALS], threads=threads)
    pools = {bits: pool[:, :threads].copy() for bits, pool in scalar.inputs().items()}
    for (case, reference), row in zip(INTEGERS.items(), found, strict=False):
        assert row.tolist() == [reference(r) % 2**32 for r in pools[32].T.tolist()], case
    floats, halves = torch.from_numpy(pools[32].view("f4")), torch.from_numpy(pools[16].view("f2"))
    for (case, reference), row in zip(REALS.items(), found[len(INTEGERS) :], strict=True):
        wanted = reference(floats, halves)
        got = torch.from_numpy(row.astype(f"i{wanted.itemsize}")).view(wanted.dtype)
        torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True, msg=lambda text: f"{case}: {text}")  # noqa: B023


def test_each_row_of_the_table_is_held_against_a_gpu(tmp_path):
    sources = [scalar.source(EVERY), matrix_cases.SOURCE, matrix_cases.KERNELS.read_text(), hopper_cases.SOURCE]
    steps = host.Steps(host.find())
    steps.preprocess(hopper_cases.KERNELS, tmp_path / "expanded", [])
    sources.append((tmp_path / "expanded").read_text().partition("unsigned aligned_shared")[2])
    scope = {name: Register(name, 1) for name in ("given0", "p")}
    used = {
        calls.form_of(item, scope).row
        for asm in statements.find(Code("\n".join(sources)))
        for item in parse.items(asm.template)
        if isinstance(item, parse.Instruction) and item.opcode != "bra"
    }
    assert [row.names for row in table.ROWS if row not in used] == ["trap brkpt", "setmaxnreg"]  # they give no result


def test_a_gpu_takes_every_case():
    ow.Module(scalar.source(EVERY)).compile("run", arch="sm_90")


@pytest.mark.long
@pytest.mark.parametrize("group", sorted(set(scalar.GROUPS) - {"NEAR"}))
def test_the_engines_agree_on_every_case(group, monkeypatch):
    cases, found = scalar.expanded(getattr(scalar, group)), []
    for engine in ("fibers", "warps"):
        monkeypatch.setenv("OPWELD_CPU_ENGINE", engine)
        found.append(scalar.results(cases))
    differ = scalar.differ_as_reals if "REAL" in group[:4] else lambda case, a, b: a != b
    wrong = [(case, differ(case, a, b), a, b) for case, a, b in zip(cases, *found, strict=True)]
    assert not "\n".join(scalar.report(*each, ("fibers", "warps")) for each in wrong if np.any(each[1]))
