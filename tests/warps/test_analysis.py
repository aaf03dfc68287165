import random

import pytest

from opweld.warps import compiler, ir
from opweld.warps.analysis import facts, shapes
from opweld.warps.analysis.facts import Facts
from opweld.warps.analysis.uniformity import Uniformity
from opweld.warps.graph import Graph
from opweld.warps.layout import BlockLayout

from .threads import BARRIER, BLOCK, having, read

OPERATIONS = "add sub mul and or xor shl lshr ashr udiv urem sdiv srem smin umax".split()  # noqa: SIM905
COMPARISONS = ["slt", "ule", "sgt", "uge", "eq"]
TILE = "%p = getelementptr float, ptr @tile, i32 %t"


def stored_shape(body, layout=BLOCK):
    function = read(f"{body}; store i32 %x, ptr %out, align 4", layout)
    lanes, (store,) = Uniformity(Graph(function), layout), having(function, "store")
    return lanes.at(store.operands[1], list(function)[-1])


def around(generator, number):
    """Facts that are true of a 16-bit number."""
    bounds = number - generator.choice((0, 3, 500, 1 << 16)), number + generator.choice((0, 3, 500))
    return Facts.of(16, generator.choice((0, 2, 5, 6, 16)), number, bounds)


def holds(known, number):
    return known.low <= number <= known.high and (number - known.residue) % (1 << known.known) == 0


@pytest.mark.parametrize("op", OPERATIONS + COMPARISONS)
def test_a_shape_never_claims_what_the_lanes_do_not_have(op):
    generator, claims, bits = random.Random(op), 0, 1 if op in COMPARISONS else 16
    for _ in range(1000):
        leaders = [generator.choice((0, 1, 3, 8, 32, 64, 96, 1001, -32, -5, 32736, 32760, -32768)) for _ in range(2)]
        steps = generator.choice((0, 1, 1, 2, -1)), generator.choice((0, 0, 0, 1))
        pairs = list(zip(leaders, steps, strict=True))
        given = tuple(
            shapes.LaneShape(32, tuple(step * i for i in range(32)), around(generator, n)) for n, step in pairs
        )
        lanes = [facts.evaluate(op, 16, tuple(ir.wrapped(n + step * i, 16) for n, step in pairs)) for i in range(32)]
        shape = shapes.after(op, f"i{bits}", given)
        if None in lanes or shape.is_varying:
            continue
        claims += 1
        for i, number in enumerate(lanes):
            leader = ir.wrapped(lanes[i - i % shape.run], bits)
            assert holds(shape.facts, leader) and ir.wrapped(leader + shape.offsets[i] - number, bits) == 0, given
    assert claims > 30


def test_an_index_is_a_scalar_and_offsets():
    shape = stored_shape("%s = mul i32 %b, %n; %i = add i32 %s, %t; %x = shl i32 %i, 1")
    assert (shape.run, shape.offsets) == (32, tuple(range(0, 64, 2)))
    assert stored_shape("%x = lshr i32 %t, 5").is_uniform
    assert stored_shape("%x = mul i32 %t, %n").is_varying


def test_rows_of_sixteen_are_two_runs():
    body = (
        "%p = getelementptr i8, ptr @ow.threadIdx, i64 4; "
        "%y = load i32, ptr %p; %r = mul i32 %y, %n; %x = add i32 %r, %t"
    )
    shape = stored_shape(body, BlockLayout.of((16, 16, 1), 1))
    assert (shape.run, shape.offsets) == (16, (*range(16), *range(16)))


@pytest.mark.parametrize(("bound", "is_uniform"), [("%n", True), ("%t", False)])
def test_a_counter_varies_after_a_loop_that_lanes_leave_apart(bound, is_uniform):
    loop = "br label %l; l:; %i = phi i32 [ 0, %start ], [ %x, %l ]; %x = add i32 %i, 1"
    assert (
        stored_shape(f"{loop}; %c = icmp slt i32 %x, {bound}; br i1 %c, label %l, label %e; e:").is_uniform
        == is_uniform
    )


@pytest.mark.parametrize(("tested", "why"), [("%n", None), ("%t", "threads may wait at different barriers")])
def test_barriers_on_two_sides_of_a_branch(tested, why):
    sides = f"x:; %u = {BARRIER}; br label %e; y:; %v = {BARRIER}; br label %e; e:"
    function = read(f"%c = icmp slt i32 {tested}, 5; br i1 %c, label %x, label %y; {sides}")
    assert compiler.prepare(function, BLOCK).why_apart == why


@pytest.mark.parametrize(("address", "count"), [("%p", 0), ("@tile", 1)])
def test_warps_catch_up_before_reading_what_others_store(address, count):
    body = f"{TILE}; %u = {BARRIER}; store float 1.0, ptr %p, align 4; %x = load float, ptr {address}, align 4"
    prepared = compiler.prepare(read(f"{body}; store float %x, ptr %out, align 4"), BLOCK)
    assert len(having(prepared.lanes.graph.function, "catch_up")) == count


@pytest.mark.parametrize(
    ("step", "waits"),
    [
        ("%x = load volatile i32, ptr %out, align 4", True),
        ("%x = atomicrmw or ptr %out, i32 1 monotonic, align 4", True),
        ("%u = atomicrmw or ptr %out, i32 1 monotonic, align 4; %x = load i32, ptr @tile, align 4", False),
    ],
)
def test_only_a_loop_that_sees_other_threads_may_wait(step, waits):
    test = "%c = icmp eq i32 %x, 0; br i1 %c, label %l, label %e; e:"
    assert bool(having(read(f"br label %l; l:; call void @ow_warps_poll(); {step}; {test}"), "poll")) == waits
