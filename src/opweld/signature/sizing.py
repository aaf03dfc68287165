"""The properties of a call on which the choice of an op's tuned values depends."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from opweld.signature.expression import BINARY, Expression, Step
from opweld.signature.launch import Launch
from opweld.signature.model import MULTIPROCESSORS, Signature


def rounded(size: int) -> int:
    """The next power of two. Calls whose sizes round to the same values are in one size class."""
    return BINARY["next_pow2"](size, 0)


class Sizing(NamedTuple):
    types: tuple[str, ...]
    exact: tuple[str, ...]
    """Bools, and the values that are compiled in."""
    sizes: tuple[str, ...]
    """Dimensions, and the ints that size a result or a launch."""
    limiting: tuple[str, ...]
    """The names whose exact values decide which candidates fit. They may differ within a size class."""

    @staticmethod
    def of(signature: Signature, launch: Launch | None, compiled: Iterable[str]) -> Sizing:
        exact = [name for name in compiled if name not in signature.tuned]
        exact += [scalar.name for scalar in signature.scalars if scalar.kind == "bool" and not scalar.optional]
        shapes = [dim for tensor in signature.tensors for dim in tensor.dims]
        limited = [*launch.grid[1:], *launch.block, launch.shared, launch.cluster] if launch else []
        limited += [launch.grid[0]] if launch and (launch.cooperative or launch.cluster.text != "1") else []
        sizing = {name for size in (*shapes, *limited, *(launch.grid if launch else ())) for name in size.names}
        sizes = [*signature.dimensions, *(s.name for s in signature.scalars if s.kind == "int" and s.name in sizing)]
        unnamed = (t for t in signature.inputs if t.ellipsis is not None or t.optional or t.kind == "list")
        sizes += [f"{tensor.name}_numel" for tensor in unnamed]

        limiting = {name for size in limited for name in size.names}
        limiting = set() if limiting.isdisjoint(signature.tuned) else limiting
        limiting.update(signature.requires.names if signature.requires and signature.requirement_is_tuned else ())
        # These have no value yet when the choice is made, but follow from the sizes.
        later = {f"{tensor.name}_numel" for tensor in (*signature.results, *signature.scratch)}
        limiting.update(sizes if limiting & later else ())
        limiting -= {*later, *signature.tuned, *({MULTIPROCESSORS} - signature.own_names)}
        sizes = [name for name in sizes if name not in exact]
        return Sizing(tuple(signature.types), tuple(dict.fromkeys(exact)), tuple(sizes), tuple(sorted(limiting)))

    @property
    def key(self) -> list[Expression]:
        """Calls for which these are equal get the same choice."""
        whole = dict.fromkeys((*self.types, *self.exact, *self.limiting))
        up = Step("number", 0), Step("next_pow2")
        keys = [Expression((Step("name", name),), name) for name in whole]
        return keys + [Expression((Step("name", name), *up), name) for name in self.sizes if name not in whole]

    def size_class(self, dtypes: Mapping[str, str], values: Mapping[str, int]) -> str:
        """A label such as `T=float32, N<=1024`. It is part of the format of stored choices."""
        parts = [f"{name}={dtypes[name]}" for name in self.types] + [f"{name}={values[name]}" for name in self.exact]
        return ", ".join(parts + [f"{name}<={rounded(values[name])}" for name in self.sizes])
