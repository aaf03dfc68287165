"""A declared op's launch: its sizes as expressions."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Mapping
from typing import NamedTuple

from opweld.errors import SignatureError
from opweld.signature.expression import Expression, read_expression
from opweld.signature.model import MULTIPROCESSORS, Signature, Tensor
from opweld.signature.names import check_names
from opweld.signature.reader import Reader

_DEFAULT_BLOCK = 256
_MAX_CLUSTER = 16

Size = int | str
Sizes = Size | tuple[Size, ...] | list[Size]


class Launch(NamedTuple):
    grid: tuple[Expression, ...]
    block: tuple[Expression, ...]
    shared: Expression
    cluster: Expression
    cooperative: bool

    @staticmethod
    def of(
        signature: Signature,
        threads: Size | None,
        grid: Sizes | None,
        block: Sizes | None,
        shared: Size | None,
        defines: Mapping[str, object] | None = None,
        cluster: Size | None = None,
        cooperative: bool | None = None,
    ) -> Launch:
        """The expressions may name the `defines` that are whole numbers."""
        # C++ reads a leading zero as octal, so such a define is left out.
        whole = {k: int(str(v)) for k, v in (defines or {}).items() if re.fullmatch(r"0|[1-9][0-9]{0,17}", str(v))}
        if threads is not None and grid is not None:
            raise SignatureError(
                f"{signature.qualified_name}: give threads= or grid=, not both. threads= counts all the threads; "
                "those of one block are block="
            )
        if not isinstance(cooperative, bool | None):
            raise SignatureError(f"{signature.qualified_name}: cooperative= is True or False, got {cooperative!r}")
        cluster_size = _size(signature, "cluster", 1 if cluster is None else cluster, whole)
        if cluster_size.text.isdigit() and not 1 <= int(cluster_size.text) <= _MAX_CLUSTER:
            raise SignatureError(f"{signature.qualified_name}: cluster= is 1 to {_MAX_CLUSTER} blocks, got {cluster}")
        blocks = _triple(signature, "block", _DEFAULT_BLOCK if block is None else block, whole)
        if grid is None:
            threads = f"{default_tensor(signature).name}_numel" if threads is None else threads
            count = _size(signature, "threads", threads, whole)
            per_block = f"max(1, {' * '.join(f'({size.text})' for size in blocks)})"
            if all(size.text.isdigit() for size in blocks):  # computed once here, not at each call
                per_block = str(max(1, math.prod(int(size.text) for size in blocks)))
            grid = f"cdiv({count.text}, {per_block})"
            if cluster_size.text != "1":
                grid = f"cdiv({grid}, {cluster_size.text}) * ({cluster_size.text})"
        shared = 0 if shared is None or shared is False else shared
        grids, shared_bytes = _triple(signature, "grid", grid, whole), _size(signature, "shared", shared, whole)
        return Launch(grids, blocks, shared_bytes, cluster_size, bool(cooperative))


def default_tensor(signature: Signature) -> Tensor:
    """The tensor whose elements each get a thread, if the op gives neither `threads=` nor `grid=`."""
    return (*signature.results, *(tensor for tensor in signature.inputs if tensor.in_place), *signature.inputs)[0]


def _triple(signature: Signature, keyword: str, sizes: Sizes, constants: Mapping[str, int]) -> tuple[Expression, ...]:
    listed = list(sizes) if isinstance(sizes, tuple | list) else [sizes]
    if not 1 <= len(listed) <= 3:
        raise SignatureError(f"{signature.qualified_name}: {keyword}= has one to three sizes, got {len(listed)}")
    return tuple(_size(signature, keyword, size, constants) for size in [*listed, 1, 1][:3])


def _size(signature: Signature, keyword: str, size: Size, constants: Mapping[str, int]) -> Expression:
    where = f"{keyword}= of {signature.qualified_name}"
    if isinstance(size, bool) or not (isinstance(size, str) or (isinstance(size, numbers.Integral) and size >= 0)):
        raise SignatureError(f"{where} is an int from 0 up or an expression in a string, got {size!r}")
    reader = Reader(str(size), where)
    expression = read_expression(reader).with_constants(constants)
    reader.expect("", "an operator or the end (several sizes go in a tuple)")
    numels = (f"{tensor.name}_numel" for tensor in signature.tensors)
    built_in = () if MULTIPROCESSORS in signature.own_names else (MULTIPROCESSORS,)
    check_names(reader, expression, [*signature.integers, *numels, *built_in], signature.types)
    return expression
