import pytest

from opweld.warps import graph, ir
from opweld.warps.ir import Declined
from opweld.warps.reading.module import LlvmModule, variable
from opweld.warps.reading.parse import parse
from opweld.warps.reading.types import Types

from .threads import BARRIER, having, read

MODULE = """target triple = "x86_64-unknown-linux-gnu"
%"struct.a b" = type { i8, i32 }
@text = private constant [3 x i8] c"@g\\00", align 1
@g = internal thread_local global [4 x float] zeroinitializer, align 16
define void @f() #0 {
start:
  call void @h(ptr @text, %"struct.a b" undef)

  ret void
}
declare void @h(ptr, %"struct.a b")
attributes #0 = { nounwind }
"""


def test_a_module_is_cut_down_to_what_a_function_needs():
    cut = LlvmModule.of(MODULE).needed_by(["@f"])
    assert set(cut.items) == {"@f", "@h", "@text", "#0", '%"struct.a b"'}
    assert LlvmModule.of(str(cut)) == cut


def test_variables():
    items = LlvmModule.of(MODULE).items
    assert variable(items["@g"]) == ("[ 4 x float ]", 16, False, True, True)
    assert variable(items["@text"]).is_constant and variable(items["@f"]) is None


@pytest.mark.parametrize(
    ("type", "size", "offsets"),
    [
        ("{ i8 , i32 }", 8, [0, 4]),
        ("< { i8 , i32 } >", 5, [0, 1]),
        ("[ 2 x { double , i16 } ]", 32, [0, 8, 16, 24]),
        ("< 3 x float >", 16, [0, 4, 8]),
        ('%"struct.a b"', 8, [0, 4]),
    ],
)
def test_types_are_laid_out_as_in_c(type, size, offsets):
    types = Types(LlvmModule.of(MODULE).items)
    assert (types.form(type).size, [leaf.offset for leaf in types.scalars(type)]) == (size, offsets)


def test_globals_and_calls_get_their_meanings():
    function = read(
        f"%w = {BARRIER}; %x = load float, ptr @tile; %y = call float @sinf(float %x); store float %y, ptr %out"
    )
    assert [each.detail for each in having(function, "shared")] == [("@tile", 256, 16)]
    assert [each.detail for each in having(function, "argument")] == [0]
    assert [each.detail for each in having(function, "maths")] == ["sin"]
    assert [block.wait.detail.line for block in function.values() if block.wait] == [7]
    assert not having(function, "call")


def test_a_short_vector_becomes_scalars():
    function = read(
        "%v = load <2 x float>, ptr %out, align 8; %w = fadd <2 x float> %v, %v; store <2 x float> %w, ptr @tile"
    )
    assert [each.type for each in having(function, "fadd")] == ["float", "float"]
    assert len(having(function, "load")) == len(having(function, "store")) == 2


def test_an_entry_needs_no_label():
    lines = ["store i32 1, ptr %p, align 4", "br label %1\n\n1:", "%x = phi i32 [ 2, %0 ]", "ret void"]
    entry, following = parse("define void @f(ptr %p) {\n" + "".join(f"  {line}\n" for line in lines) + "}").values()
    assert [each.op for each in entry.instructions] == ["closure", "store"]
    assert following.instructions[0].operands == (ir.literal("i32", 2),)


def test_a_loop_is_an_unbroken_run_of_blocks():
    function = read(
        "br label %head; after:; store i32 %i, ptr %out; ret void; "
        "head:; %i = phi i32 [ 0, %start ], [ %j, %latch ]; "
        "%c = icmp slt i32 %i, %n; br i1 %c, label %latch, label %after; "
        "latch:; %j = add i32 %i, 1; br label %head; unused:"
    )
    flow = graph.Graph(function)
    ((header, latch),) = flow.latch.items()
    assert flow.body(header) == [header, latch] and flow.exits(header) == {flow.labels[-1]}
    assert [each.op for each in function[flow.labels[-1]].instructions] == ["store"]


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("call void %out()", "through a pointer"),
        ("%a = alloca i32, i32 %n, align 4; store i32 %t, ptr %a", "not a constant"),
        ("%v = va_arg ptr %out, i32", "va_arg"),
        (
            "%c = icmp eq i32 %t, 0; br i1 %c, label %x, label %y; x:; br label %y; y:; br label %x; z:",
            "middle of a loop",
        ),
    ],
)
def test_what_is_declined_says_why(body, why):
    with pytest.raises(Declined, match=why):
        read(body)


def test_literals_wrap():
    assert [ir.literal(*pair).number for pair in (("i8", 200), ("i32", 1 << 31), ("i1", 3))] == [-56, -(1 << 31), -1]
