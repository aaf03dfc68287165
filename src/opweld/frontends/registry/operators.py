"""The aclnn call that an entry asks for, with `npu:` or with op-plugin's `gen_opapi:`."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from opweld.errors import SignatureError
from opweld.frontends.registry.document import Fault, Node
from opweld.frontends.registry.entries import Declaration, split, unknown
from opweld.frontends.registry.schema import NAME, Schema
from opweld.pytorch.npu.aclnn import aclnn
from opweld.pytorch.npu.kernel import AclnnCall

_CONSTANTS = {"true": True, "false": False, "nullptr": None}
_CXX_KEYS = ("new_params", "cpu_scalar_op", "integral_identity_tensor")
_KEYS = ("exec", "structured_inherit", "cpu_scalar_h2d")


@dataclass(frozen=True)
class Recipe:
    command: Node
    """The operator's name, and perhaps its arguments."""
    results: Mapping[str, Node] | None = None
    """`gen_opapi`'s size and dtype for each."""
    writes_to: str | None = None
    """For an in-place op that inherits from its `out` form, the argument that stands for the result."""

    def call(self, in_order: Sequence[str], others: Collection[str] = ()) -> AclnnCall:
        """With no arguments listed, the operator takes `in_order`."""
        name, *words = split(self.command.text("the aclnn operator"))
        try:
            operator = aclnn(name)
        except SignatureError as error:
            raise Fault(self.command.line, str(error)) from None
        if self.writes_to:
            results = list(self.results or ["out"])
            words = [self.writes_to if word in results else word for word in words]
            words = words or [*in_order, self.writes_to]
        known = [*in_order, *others]
        return AclnnCall(operator, tuple(self._operand(word, known) for word in words or in_order))

    def _operand(self, word: str, known: Sequence[str]) -> str | int | float | None:
        if word in known:
            return word
        if word in _CONSTANTS:
            return _CONSTANTS[word]
        if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", word):
            return int(word)
        if re.fullmatch(r"-?[0-9]{1,30}\.[0-9]{0,30}([eE][-+]?[0-9]{1,2})?", word):
            return float(word)
        if re.fullmatch(NAME, word) or not word:
            raise Fault(self.command.line, unknown("argument", word, known))
        raise Fault(self.command.line, f"the aclnn call holds C++, which is not run: {word[:120]}")


def recipe_of(entry: Declaration, schema: Schema | None, siblings: Mapping[str, Declaration]) -> Recipe | None:
    """`siblings` has the file's entries by name, for `structured_inherit`."""
    if entry.has("npu") and entry.has("gen_opapi"):
        raise entry.fault("npu", "give npu: or gen_opapi:, not both")
    if not entry.has("gen_opapi"):
        return Recipe(entry.keys["npu"]) if entry.has("npu") else None
    if schema is None or entry.has("signature"):
        raise entry.fault("gen_opapi", "a signature already describes the results; name the operator in npu:")
    fields, writes_to = entry.map("gen_opapi"), None
    if inherit := fields.get("structured_inherit"):
        name = inherit.text("structured_inherit:")
        if name not in siblings or not siblings[name].has("gen_opapi"):
            raise Fault(inherit.line, f"structured_inherit: no entry '{name}' has a gen_opapi")
        fields = siblings[name].map("gen_opapi")
        writes_to = next((a.name for a in schema.arguments if a.written and not a.keyword_only), None)
    for key, node in fields.items():
        if key in _CXX_KEYS:
            raise Fault(node.line, f"{key}: stands for C++, which is not run")
        if key not in _KEYS and not isinstance(node.value, dict):
            raise Fault(node.line, unknown("key", key, _KEYS))
    if "exec" not in fields:
        raise entry.fault("gen_opapi", "gen_opapi: needs exec:, the aclnn operator's name")
    return Recipe(fields["exec"], {key: node for key, node in fields.items() if key not in _KEYS}, writes_to)
