"""Warns of definitions that are legal, but nearly always a mistake that would give wrong results in silence."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from opweld.kernels.function import EntryFunction
from opweld.kernels.user_warning import warn
from opweld.signature.launch import default_tensor
from opweld.signature.model import Signature, Tensor
from opweld.source.reach import reached
from opweld.source.tokens import tokenize

# Code is matched as its tokens with a space between each two.
_NEEDS_A_SHAPE = (
    "__shared__",
    "__syncthreads",
    "this_thread_block",
    *(f"{i}Idx . {d}" for i in ("thread", "block") for d in "yz"),
)
_THREAD_INDEX = r"[^;,]*\b(?:threadIdx \. x|thread_rank)\b[^;,]*"


def in_launch(signature: Signature, entry: EntryFunction, given: Collection[str], include_dirs: Sequence[Path]) -> None:
    """Warns of a launch that does not suit the kernel. `given` names the launch keywords that the op was given."""
    has_default_launch = "threads" not in given and "grid" not in given
    dynamic = set() if "shared" in given else _dynamic_shared(entry.source.text)
    if not (has_default_launch or dynamic):
        return
    name, code = signature.qualified_name, reached(entry.function, entry.source, include_dirs)
    if dynamic.intersection(word for _, piece in code for word in piece.split()):
        warn(f"{name} declares extern __shared__ memory, but gets none. Set shared=, in bytes")
    if has_default_launch and (sign := _needs_another_launch(signature, code)):
        warn(
            f"{name} {sign}, but has the default launch: along x, one thread for each element of "
            f"'{default_tensor(signature).name}'. Set grid= and block=, or give the number of threads as threads="
        )


def _dynamic_shared(text: str) -> set[str]:
    """The names of the `extern __shared__` arrays."""
    code = " ".join(token.text for token in tokenize(text)) if "extern" in text else ""
    return set(re.findall(r'\bextern [^;{"]{0,80}__shared__ [^;\[]{0,200}?(\w+) \[', code))


def _needs_another_launch(signature: Signature, code: list[tuple[str, str]]) -> str | None:
    """A phrase for the evidence that the default launch is wrong for this kernel; None if there is none."""
    whole = " ; ".join(piece for _, piece in code)
    if signs := [sign for sign in _NEEDS_A_SHAPE if sign in whole]:
        return f"uses {min(signs).replace(' ', '')}"
    if "gridDim" in whole.split():  # a loop over the grid does the work with any number of threads
        return None
    tensor = default_tensor(signature)
    others = [other for other in signature.inputs if other is not tensor and other.kind != "offsets"]
    is_odd_one = not any(_shape(other) == _shape(tensor) for other in others) or not tensor.dims
    uncovered = {name for other in others for name in _extents(other)} - _extents(tensor)
    uncovered -= {f"{other.name}_numel" for other in others if _shape(other) == _shape(tensor)}
    if others and is_odd_one:
        uncovered |= set(signature.integers) - set(signature.tuned) - _extents(tensor) - _named(tensor)
    if uncovered and (bounds := uncovered.intersection(_bounds_of_the_index(code))):
        return f"compares its thread's index with {min(bounds)}"
    if others and is_odd_one and (atomic := re.search(r"\batomic[A-Z]\w*", whole)):
        return f"uses {atomic[0]}"
    return None


def _shape(tensor: Tensor) -> tuple[int | None, list[str]]:
    return tensor.ellipsis, [dim.text for dim in tensor.dims]


def _named(tensor: Tensor) -> set[str]:
    """The names in the tensor's dimensions that are not divided, and so cannot be much larger than the tensor."""
    whole = (dim for dim in tensor.dims if {step.operation for step in dim.steps} <= {"name", "number", "*", "+", "-"})
    return {step.operand for dim in whole for step in dim.steps if step.operation == "name"}


def _extents(tensor: Tensor) -> set[str]:
    return {f"{tensor.name}_numel", *_named(tensor)}


def _bounds_of_the_index(code: list[tuple[str, str]]) -> set[str]:
    """The names in `i < ...`, `i >= ...` and `... > i`, where `i` is a thread's own index in the kernel."""
    (_, kernel), *helpers = code
    from_helper = "".join(rf"|{name}\b[^;,]*" for name, piece in helpers if "threadIdx . x" in piece)
    found = set()
    for index, value in re.findall(rf"(\w+) (?:=|\{{) ({_THREAD_INDEX}{from_helper})", kernel):
        if "/" in value or "%" in value:
            continue
        after = re.findall(rf"\b{index} (?:<|> =|< =|>) ([^;&|?{{]*?)(?: \) [^*+)]| [;&|?])", kernel)
        before = re.findall(rf"(\w+) (?:>|< =) {index}\b", kernel)
        for bound in (*after, *before):
            found |= {word for word in bound.split() if not {"/", "%"} & set(bound.split())}
    return found


def after_build(signature: Signature, writable: Iterable[str]) -> None:
    """Warns of an op that seems to write an undeclared output. `writable` are its non-const pointer parameters."""
    if signature.results or signature.writes:
        return
    for name in (name for name in writable if all(name != tensor.name for tensor in signature.scratch)):
        warn(
            f"{signature.qualified_name} returns nothing and declares no write, but its parameter '{name}' is not "
            f"const. If the kernel writes there, put ! before the name in the signature, as in T[N]! {name}; "
            "without it, the write may be lost. If not, make the parameter const"
        )
