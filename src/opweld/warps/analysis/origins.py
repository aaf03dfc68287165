"""Which memory each pointer may point into."""

from __future__ import annotations

from opweld.warps import ir
from opweld.warps.ir import Routine

ELSEWHERE = "elsewhere"
"""Any memory at all: a tensor, or whatever a stored pointer leads to."""

_OBJECTS = ("shared", "private", "alloca", "closure")


class Origins:
    def __init__(self, function: Routine) -> None:
        pointers = [each for each in ir.instructions(function) if each.type == "ptr"]
        self.kinds = {each.name: each.op for each in pointers if each.op in _OBJECTS}
        """The kind of each memory object, by the name of its address."""
        self._found: dict[str, frozenset[str]] = {
            each.name: frozenset([each.name] if each.op in _OBJECTS else []) for each in pointers
        }
        has_changed = True
        while has_changed:
            has_changed = False
            for each in pointers:
                if each.op in ("ptradd", "phi", "select", "freeze"):
                    given = [self.of(o.name) for o in each.operands if o.type == "ptr" and not o.is_undefined]
                else:
                    given = [frozenset([each.name if each.op in _OBJECTS else ELSEWHERE])]
                if (found := frozenset().union(*given)) != self._found[each.name]:
                    self._found[each.name], has_changed = found, True

    def of(self, pointer: str) -> frozenset[str]:
        return self._found.get(pointer, frozenset([ELSEWHERE]))

    def is_in(self, pointer: str, *kinds: str) -> bool:
        return bool(self.of(pointer)) and all(self.kinds.get(origin) in kinds for origin in self.of(pointer))

    def may_overlap(self, first: str, second: str) -> bool:
        one, other = self.of(first), self.of(second)
        return bool(one & other) or ELSEWHERE in one | other
