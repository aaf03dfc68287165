"""Small threads in LLVM's text, taken through the compiler's steps."""

from opweld.warps import compiler, ir, unit
from opweld.warps.layout import BlockLayout
from opweld.warps.reading.module import LlvmModule

BLOCK = BlockLayout.of((64, 1, 1), 1)

_AROUND = """@ow.threadIdx = external hidden constant [3 x i32], align 4
@ow.blockIdx = external hidden constant [3 x i32], align 4
@tile = external hidden thread_local global [64 x float], align 16
declare i32 @ow_warps_barrier(i1, ptr, i32)
declare i32 @ow_warps_shuffle32(i32, i32, i32, ptr, i32)
declare void @ow_warps_sleep()
declare void @ow_warps_poll()
declare float @sinf(float)
define void @ow.thread(ptr %closure) {{
start:
  %t = load i32, ptr @ow.threadIdx, align 4
  %b = load i32, ptr @ow.blockIdx, align 4
  %out = load ptr, ptr %closure, align 8
  %at = getelementptr i8, ptr %closure, i64 8
  %n = load i32, ptr %at, align 4
{}
}}
"""
BARRIER = "call i32 @ow_warps_barrier(i1 false, ptr null, i32 7)"


def module_of(body):
    """The body's statements have semicolons between them. It may use `%t`, `%b`, `%out`, `%n` and `@tile`."""
    lines = [line.strip() for line in f"{body}; ret void".split(";")]
    return LlvmModule.of(_AROUND.format("\n".join(line if line.endswith(":") else f"  {line}" for line in lines)))


def read(body, layout=BLOCK):
    return compiler.read(module_of(body), unit.UnitKernel("", "", "", (), (), True), layout)


def having(function, op):
    return [each for each in ir.instructions(function) if each.op == op]
