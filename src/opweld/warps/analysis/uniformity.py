"""Uniformity analysis: the shape of every value, and the branches at which lanes diverge."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.analysis import shapes
from opweld.warps.analysis.divergence import divergence_at
from opweld.warps.analysis.facts import Facts
from opweld.warps.analysis.shapes import VARYING, LaneShape
from opweld.warps.graph import Graph
from opweld.warps.ir import Instruction, Value
from opweld.warps.layout import LANES, BlockLayout

_UNIFORM = frozenset(("closure", "argument", "shared", "private", "variable", "votes", "active", "ballot", "publish"))


class Uniformity:
    """A fixed-point iteration that starts by assuming that no lanes diverge."""

    def __init__(self, graph: Graph, layout: BlockLayout) -> None:
        self.graph = graph
        self.shapes: dict[str, LaneShape] = {}
        self.branches: set[str] = set()
        """The blocks at whose end lanes may diverge."""
        self.loops: set[str] = set()
        """The headers of the loops that lanes may leave in different iterations."""
        self._joins: set[str] = set()
        self._layout = layout
        self._busy = {label for label in graph.labels if not graph.is_end(label)}
        while self._update():
            pass

    def loop_left(self, name: str, label: str) -> str | None:
        """The innermost of `loops` that holds the definition of `name` but not its use in block `label`."""
        around = (header for header in self.graph.loops[self.graph.home[name]] if header in self.loops)
        header = next(around, None) if self.loops else None
        return None if header in self.graph.loops[label] else header

    def at(self, value: Value, label: str) -> LaneShape:
        """The shape of `value` where block `label` uses it."""
        if not value.is_result:
            return shapes.of_literal(value)
        shape = self.shapes[value.name]
        return VARYING if self.loops and self.loop_left(value.name, label) and not shape.numbers else shape

    def _update(self) -> bool:
        has_changed = False
        for label, block in self.graph.function.items():
            for each in block.instructions:
                if each.name and (shape := self._shape(each, label)) != self.shapes.get(each.name):
                    self.shapes[each.name], has_changed = shape, True
            if block.condition and label not in self.branches and not self.at(block.condition, label).is_uniform:
                found, has_changed = divergence_at(self.graph, label, self._busy), True
                self.branches.add(label)
                self._joins |= found.joins
                self.loops |= found.loops
        return has_changed

    def _shape(self, each: Instruction, label: str) -> LaneShape:
        if each.op == "phi":
            return self._phi(each, label)
        operands = tuple(self.at(operand, label) for operand in each.operands)
        if each.op in ir.ARITHMETIC:
            is_named = each.op == "icmp" or (each.op == "intrinsic" and each.type[0] == "i")
            return shapes.after(each.detail if is_named else each.op, each.type, operands)
        if each.op in _UNIFORM or (each.op == "permute" and operands[1].is_uniform):
            return shapes.uniform(each.type)
        if each.op == "load":
            return shapes.loaded(each.type, operands[0])
        if each.op == "rank":
            return LaneShape(LANES, tuple(range(LANES)), Facts.of(32, 5, 0, (0, (self._layout.most_warps - 1) * LANES)))
        if each.op == "index":
            zeros = self._layout.step.bit_length() - 1 if each.detail == ("blockDim", 0) else 0
            return shapes.uniform("i32", Facts.of(32, zeros, 0, self._layout.bounds(*each.detail)))
        return VARYING

    def _phi(self, each: Instruction, label: str) -> LaneShape:
        given = {operand for operand in each.operands if not operand.is_undefined and operand.name != each.name}
        if label in self._joins and len(given) > 1:
            return VARYING
        shape = before = self.shapes.get(each.name)
        for operand in sorted(given):
            if not operand.is_result or operand.name in self.shapes:
                other = self.at(operand, label)
                shape = shapes.either(each.type, shape or other, other)
        if shape is None:
            return shapes.uniform(each.type)
        if (
            before and shape.run and shape.facts[3:] != before.facts[3:]
        ):  # drop bounds that change, so that the iteration ends
            return shape._replace(facts=Facts.of(*shape.facts[:3]))
        return shape
