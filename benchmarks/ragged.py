"""Ragged reductions, softmax and padding beside torch.segment_reduce and jagged torch.nested."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import partial

import torch

import opweld as ow
from opweld import ops
from opweld.cli.bench.harness import Settings, Table, Work, gpu_time, ratio, require_equal, wall_times

_OPERATORS = ("sum", "mean", "max", "softmax")


def run(settings: Settings) -> Iterator[Table]:
    yield _beside_torch(settings)
    yield _beside_a_copy(settings)


def _lengths(scale: float) -> dict[str, torch.Tensor]:
    """At scale 1: a million short rows, a thousand long ones, and the short ones with a giant among them."""
    short = torch.randint(1, 9, (int(1e6 * scale),), generator=torch.Generator().manual_seed(0))
    skewed = short.clone()
    skewed[len(short) // 3] = short.sum()
    long = torch.full((max(1, int(1000 * scale)),), 10000)
    return {"1 to 8": short, "10,000": long, "half in one": skewed}


def _rows(lengths: torch.Tensor, item: tuple[int, ...], device: str) -> ow.Ragged:
    generator = torch.Generator(device).manual_seed(0)
    return ow.Ragged.from_counts(torch.randn(int(lengths.sum()), *item, device=device, generator=generator), lengths)


def _ours(name: str, x: ow.Ragged) -> Work:
    op = getattr(ops, f"ragged_{name}")
    return (lambda: op(x).values) if name == "softmax" else partial(op, x)


def _by_segments(name: str, x: ow.Ragged) -> Work:
    reduce = partial(torch.segment_reduce, offsets=x.offsets, unsafe=True)
    if name != "softmax":
        return partial(reduce, x.values, name)
    row = torch.repeat_interleave(x.lengths)  # made ahead, in torch's favour

    def softmax() -> torch.Tensor:
        weights = (x.values - reduce(x.values, "max")[row]).exp_()
        return weights.div_(reduce(weights, "sum")[row])

    return softmax


def _nested(name: str, x: ow.Ragged) -> Work | None:
    """None where it would run out of memory: it pads every row to the longest."""
    longest = int(x.lengths.max())
    if longest * len(x) > 8 * len(x.values):
        return None
    logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)  # torch warns of a call of its own here
    nested = torch.nested.nested_tensor_from_jagged(x.values, x.offsets, min_seqlen=1, max_seqlen=longest)
    if name == "softmax":
        return lambda: nested.softmax(1).values()
    return partial(getattr(nested, "amax" if name == "max" else name), 1)


def _exact(name: str, x: ow.Ragged) -> torch.Tensor:
    """In float64, by other means than any contender's."""
    values, row = x.values.double(), torch.repeat_interleave(x.lengths)
    zeros = values.new_zeros(len(x))
    if name == "softmax":
        return values.exp() / zeros.index_add(0, row, values.exp())[row]
    return zeros.scatter_reduce(0, row, values, "amax" if name == "max" else name, include_self=False)


def _beside_torch(settings: Settings) -> Table:
    table = Table(
        "Ragged float32 rows: µs a call, host included",
        ("Rows", "Lengths", "Operator", "opweld", "segment_reduce", "nested", "Speed-up"),
        notes=[
            "torch.nested pads every row to the longest, which for the skewed rows does not fit in memory.",
            "Softmax by segment_reduce is its maximum and its sum, with the row of each item made ahead.",
        ],
    )
    for label, lengths in _lengths(0.002 if settings.quick else 1).items():
        x = _rows(lengths, (), settings.device)
        for name in _OPERATORS:
            works = {"opweld": _ours(name, x), "segment_reduce": _by_segments(name, x)}
            if nested := _nested(name, x):
                works["nested"] = nested
            exact = _exact(name, x)
            for who, work in works.items():
                # torch adds a long row in one float32 chain on the CPU.
                require_equal(f"{who}'s {name}", work(), exact, 1e-3 if who == "opweld" else 2e-2)
            times = wall_times(works, settings.device, 0.002 if settings.quick else 0.03)
            micros = {who: 1e6 * seconds for who, seconds in times.items()}
            ours = micros.pop("opweld")
            cells = (ours, micros["segment_reduce"], micros.get("nested"), ratio(min(micros.values()), ours))
            table.add(len(x), label, name, *cells)
    return table


def _beside_a_copy(settings: Settings) -> Table:
    table = Table(
        "Large ragged float32 inputs: share of a copy's bandwidth",
        ("Lengths", "Item", "MB", *_OPERATORS, "to padded", "from padded"),
        notes=[
            "Counts each input and result once, offsets included. Skewed rows are padded to 8 items.",
            "A softmax must read twice a row that outgrows the cache, and memory is read in blocks that hold padding.",
        ],
    )
    scale = 0.002 if settings.quick else 16 if settings.device == "cuda" else 2

    def seconds(work: Work) -> float:
        if settings.device == "cuda":
            return gpu_time(work, graph=False, seconds=0.005)
        return wall_times({"": work}, seconds=0.002 if settings.quick else 0.05)[""]

    for item, fewer in (((), 1), ((64,), 64)):
        for label, lengths in _lengths(scale / fewer).items():
            x = _rows(lengths, item, settings.device)
            length = 10000 if label == "10,000" else 8
            padded = ops.ragged_to_padded(x, 0, length)
            size, per_row = x.values.nbytes, padded[:, 0].nbytes
            kept = int(lengths.clamp(max=length).sum()) * padded[0, 0].nbytes
            works = [(_ours(name, x), size + (size if name == "softmax" else per_row)) for name in _OPERATORS]
            works.append((partial(ops.ragged_to_padded, x, 0, length), kept + padded.nbytes))
            works.append((partial(ops.padded_to_ragged, padded, x), kept + size))
            _check_large(x, padded)
            room = x.values.clone()  # on the CPU, a copy into fresh memory would mostly time page faults
            copy = 2 * size / seconds(partial(room.copy_, x.values))
            shares = [f"{(moved + x.offsets.nbytes) / seconds(work) / copy:.0%}" for work, moved in works]
            table.add(label, str(list(item)), size / 1e6, *shares)
    return table


def _check_large(x: ow.Ragged, padded: torch.Tensor) -> None:
    """Some rows from end to end, and the longest."""
    picked = [*range(0, len(x), len(x) // 4 + 1), len(x) - 1, int(x.lengths.argmax())]
    reduced = {name: getattr(ops, f"ragged_{name}")(x) for name in _OPERATORS}
    back = ops.padded_to_ragged(padded, x)
    for i in picked:
        row = x[i].double()
        kept = row[: padded.shape[1]]
        exact = {"sum": row.sum(0), "mean": row.mean(0), "max": row.amax(0)}
        for name, expected in exact.items():
            require_equal(f"ragged_{name}", reduced[name][i], expected, 1e-2 if name == "sum" else 1e-5)
        error = reduced["softmax"][i] * row.exp().sum(0) / row.exp() - 1
        require_equal("ragged_softmax", error.abs().max(), 0.0, 1e-4)
        require_equal("ragged_to_padded", padded[i, : len(kept)], kept)
        require_equal("padded_to_ragged", back[i][: len(kept)], kept)
