"""The functions that the runtime calls: their parameters, a block's memory, and the `ir.GIVEN` values.

The offsets and the order of the services follow emulate/warp_runtime.h.
"""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.ir import Place, Value
from opweld.warps.layout import LANES
from opweld.warps.lowering.code import Writer, i32
from opweld.warps.lowering.collectives import EXCHANGE_BYTES
from opweld.warps.lowering.memory import MARGIN, PADDING
from opweld.warps.lowering.warp import Warp

CLOSURE, CURSOR = Value("ptr", "%closure"), Value("ptr", "%cursor")

_INDICES = {"gridDim": 0, "blockDim": 12, "blockIdx": 24}
_SCRATCH, _DYNAMIC_SHARED, _VARIABLES, _RUNTIME, _SERVICES = range(56, 96, 8)
_SERVICE_NAMES = ("meet_grid", "fail_deadlocked", "fail_parted", "run_apart", "wait")


class Frame:
    """Each array gets a parameter of its own, which tells LLVM that they do not overlap."""

    def __init__(self, warp: Warp, copies: int) -> None:
        """`copies` is how many warps need their local memory at once."""
        self._warp, self._code, self._copies = warp, warp.code, copies
        self._places: dict[str, int | None] = {}
        self._for_each_warp: dict[str, tuple[Value, int]] = {}
        self.bytes = MARGIN
        """How much scratch memory a block needs."""
        warp.given["dummy"] = self.memory(MARGIN)
        for name, each in warp.plan.defined.items():
            if each.op == "private":
                self.for_each_warp(name, each.detail[1], each.detail[2])
            elif each.op == "publish" and "exchange" not in self._for_each_warp:
                self.for_each_warp("exchange", EXCHANGE_BYTES)
            elif each.op in ir.GIVEN and each.op != "rank":
                warp.given[name] = self._given(each)

    def _given(self, each: ir.Instruction) -> Value:
        code = self._code
        if each.op == "closure":
            return CLOSURE
        if each.op == "argument":
            return code.load(each.type, code.moved(CLOSURE, each.detail))
        if each.op == "index":
            return self._index(*each.detail)
        if each.op == "shared":
            return self.memory(*each.detail[1:])
        if each.detail is None:
            return self._field(_RUNTIME)
        return code.load("ptr", code.moved(self._field(_VARIABLES), 8 * each.detail), 8)

    def _field(self, offset: int) -> Value:
        return self._code.load("ptr", self._code.moved(CURSOR, offset), 8)

    def _index(self, name: str, axis: int) -> Value:
        least, most = self._warp.plan.layout.bounds(name, axis)
        if least == most:
            return i32(least)
        address = self._code.moved(CURSOR, _INDICES[name] + 4 * axis)
        return self._code.let(
            "i32", f"load i32, {address}, align 4, !range !{{i32 {least}, i32 {ir.wrapped(most + 1, 32)}}}"
        )

    def memory(self, size: int | None, alignment: int = 1) -> Value:
        """Allocates in the block's scratch memory. With no size, gives its dynamic shared memory."""
        name = f"%memory{len(self._places)}"
        if size is None:
            self._places[name] = None
        else:
            self._places[name] = start = self.bytes + -self.bytes % max(alignment, 64)
            self.bytes = start + size + PADDING
        return Value("ptr", name)

    def for_each_warp(self, name: str, size: int, alignment: int = 1) -> None:
        """Allocates `size` bytes for each warp. After `select`, `warp.given[name]` is the running warp's part."""
        size += -size % max(alignment, 64)
        size += PADDING if self._copies > 1 and size % 2048 == 0 else 0  # or the copies would share a few cache sets
        self._for_each_warp[name] = self.memory(size * self._copies, alignment), size

    def select(self, index: Value) -> None:
        """Makes that warp the running one."""
        code, warp = self._code, self._warp
        rank = code.let("i32", f"shl nuw nsw {index}, 5")
        warp.given.update({name: rank for name, each in warp.plan.defined.items() if each.op == "rank"})
        for name, (memory, size) in self._for_each_warp.items():
            offset = code.binary("mul", code.cast("zext", index, "i64"), size) if self._copies > 1 else 0
            warp.given[name] = code.moved(memory, offset)

    def threads(self) -> Value:
        x, y, z = (self._index("blockDim", axis) for axis in range(3))
        return self._code.binary("mul", self._code.binary("mul", x, y), z)

    def lanes_of(self, index: Value, threads: Value) -> Value:
        """The mask of a warp's lanes that are threads of the block."""
        if self._warp.plan.layout.has_full_warps:
            return i32(-1)
        code = self._code
        count = code.intrinsic("umin", "i32", code.binary("sub", threads, code.binary("shl", index, 5)), i32(LANES))
        return code.binary("lshr", i32(-1), code.binary("sub", i32(LANES), count))

    def serve(self, name: str, *arguments: Value) -> None:
        """Calls the runtime's service `name`."""
        code = self._code
        function = code.load("ptr", code.moved(self._field(_SERVICES), 8 * _SERVICE_NAMES.index(name)), 8)
        code.call("void", function.name, CURSOR, *arguments)

    def forwarding(self, name: str, service: str, *arguments: Value) -> str:
        """A function that only calls the runtime."""
        self._code = Writer()
        self.serve(service, *arguments)
        return f"define internal void {name}({CLOSURE}, {CURSOR}) uwtable {{\n{self._code}\n  ret void\n}}\n"

    def functions(self, name: str, result: str, parameters: list[Value], never_alias: bool) -> str:
        """The written code as the function `name`.body, and a wrapper `name` that passes it the addresses of its
        arrays.
        """
        apart = "noalias " if never_alias else ""
        inner = [f"ptr noalias readonly {CLOSURE.name}", str(CURSOR), *map(str, parameters)]
        inner += [f"ptr {apart}align 64 {place}" for place in self._places]
        lines = [
            f"%scratch.at = getelementptr i8, {CURSOR}, i64 {_SCRATCH}",
            "%scratch = load ptr, ptr %scratch.at",
            f"%dynamic.at = getelementptr i8, {CURSOR}, i64 {_DYNAMIC_SHARED}",
            "%dynamic = load ptr, ptr %dynamic.at",
        ]
        for place, offset in self._places.items():
            lines.append(
                f"{place} = getelementptr i8, ptr {'%dynamic' if offset is None else '%scratch'}, i64 {offset or 0}"
            )
        outer = [str(CLOSURE), str(CURSOR), *map(str, parameters)]
        call = f"call {result} {name}.body({', '.join([*outer, *(f'ptr {place}' for place in self._places)])})"
        lines += [call, "ret void"] if result == "void" else [f"%result = {call}", f"ret {result} %result"]
        attributes = f'uwtable "min-legal-vector-width"="{self._warp.target.vector_bits}" "probe-stack"="inline-asm"'
        attributes += f' "prefer-vector-width"="{self._warp.target.vector_bits}" "no-trapping-math"="true"'
        return (
            f"define internal {result} {name}.body({', '.join(inner)}) noinline {attributes} {{\n{self._code}\n}}\n"
            f"define internal {result} {name}({', '.join(outer)}) uwtable {{\n  " + "\n  ".join(lines) + "\n}\n"
        )


def place_of(place: Place) -> list[Value]:
    return [Value("ptr", place.file), i32(place.line)]
