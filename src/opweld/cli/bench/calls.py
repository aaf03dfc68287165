"""What a call costs beyond its kernel, and what the CPU back end costs beyond a plain loop."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

import opweld as ow

from .harness import Settings, Table, Work, cpu_threads, ratio, require_equal, wall_times

_SIGNATURE = "(T[...] x, float a = 2.0) -> T[...] out"
_FURTHER = 32
_LOOP = """template <typename T> void scale(const T* x, float a, T* out, int64_t out_numel) {
    for (int64_t i = 0; i < out_numel; ++i) out[i] = x[i] * a; }"""

_kernels = ow.Module(Path("scale.cu"), cpu=_LOOP)
_plain = ow.op(f"opweld_bench::plain{_SIGNATURE}", Path("scale.cu"), entry="scale")
_scale: ow.Op = ow.op(
    f"opweld_bench::scale{_SIGNATURE}", Path("scale.cu"), backward=lambda grad_out, a: {"x": _scale(grad_out, a)}
)


def _host_side(x: torch.Tensor, a: float) -> torch.Tensor:
    out = torch.empty_like(x)
    _kernels["scale", x.dtype][-(-x.numel() // 256), 256](x, a, out, x.numel())
    return out


_hosted = ow.op(f"opweld_bench::hosted{_SIGNATURE}")(_host_side)
_replayed = ow.op(f"opweld_bench::replayed{_SIGNATURE}", replay=True)(_host_side)


class _ByHand(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, a: float) -> torch.Tensor:
        ctx.a = a
        return _plain(x, a)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _plain(grad, ctx.a), None


def run(settings: Settings) -> Iterator[Table]:
    seconds = 0.01 if settings.quick else 0.3
    x = torch.randn(1024, device=settings.device)
    yield _calls(x, seconds)
    yield _changing_shapes(x.device, seconds)
    yield _forwards(x, seconds)
    yield _gradients(x, seconds)
    if not settings.quick:
        yield _compiled(x, seconds)
    if settings.device == "cpu":
        yield _emulation(1 << (16 if settings.quick else 24), seconds)
        yield _checking([10**4] if settings.quick else [10**6, 4 * 10**6])


def _calls(x: torch.Tensor, seconds: float) -> Table:
    relu, by_dispatcher = torch.relu, torch.ops.opweld_bench.scale
    works = {
        "torch.relu": lambda: relu(x),
        "an op, by its Python name": lambda: _plain(x),
        "the same with a backward, no gradient needed": lambda: _scale(x),
        "through torch.ops": lambda: by_dispatcher(x),
        "with a Python host side": lambda: _hosted(x),
        "the same with replay=True": lambda: _replayed(x),
    }
    for name, work in list(works.items())[1:]:
        require_equal(name, work(), 2 * x)
    title = f"A call on 1,024 floats on {x.device.type}, output allocated"
    return _over_the_first(title, "torch.relu", works, x.device, seconds)


def _changing_shapes(device: torch.device, seconds: float) -> Table:
    """No shape comes again until thousands of others have, so there is nothing to replay."""
    inputs = [torch.randn(4096, device=device)[:size] for size in range(1, 4097)]

    def in_turn(op: ow.Op) -> Work:
        following = itertools.cycle(inputs).__next__
        require_equal(op.name, op(inputs[-1]), 2 * inputs[-1])
        return lambda: op(following())

    works = {"a Python host side": in_turn(_hosted), "the same with replay=True": in_turn(_replayed)}
    return _over_the_first(f"Another shape at every call on {device.type}", "a plain one", works, device, seconds)


def _forwards(x: torch.Tensor, seconds: float) -> Table:
    relu, leaf = torch.relu, x.clone().requires_grad_()
    works: dict[str, Work] = {"torch.relu": lambda: relu(leaf), "an op with backward=": lambda: _scale(leaf)}
    require_equal("backward=", _scale(leaf), 2 * x)
    title = f"A forward call that needs a gradient on {x.device.type}"
    return _over_the_first(title, "torch.relu", works, x.device, seconds)


def _compiled(x: torch.Tensor, seconds: float) -> Table:
    """The difference between a long chain and a short one leaves out what entering a compiled graph costs."""

    def chain(x: torch.Tensor, count: int) -> torch.Tensor:
        for _ in range(count):
            x = _plain(x, 1.0)
        return x

    compiled = torch.compile(chain, fullgraph=True, dynamic=False)
    routes = {"eager, by name": chain, "in a graph compiled by Inductor": compiled}
    works = {f"{name} {n}": partial(run, x, n) for name, run in routes.items() for n in (1, 1 + _FURTHER)}
    for name, work in works.items():
        require_equal(name, work(), x)
    times = wall_times(works, x.device.type, seconds)
    each = {name: (times[f"{name} {1 + _FURTHER}"] - times[f"{name} 1"]) / _FURTHER for name in routes}
    return _table(f"Each further op in a chain on {x.device.type}", "eager", each)


def _over_the_first(title: str, first: str, works: Mapping[str, Work], device: torch.device, seconds: float) -> Table:
    return _table(title, first, wall_times(works, device.type, seconds))


def _table(title: str, first: str, times: Mapping[str, float]) -> Table:
    table = Table(title, ("route", "µs", f"over {first}"))
    for name, taken in times.items():
        table.add(name, taken * 1e6, ratio(taken, next(iter(times.values()))))
    return table


def _gradients(x: torch.Tensor, seconds: float) -> Table:
    leaf = x.clone().requires_grad_()
    works = {
        "a hand-written torch.autograd.Function": lambda: torch.autograd.grad(_ByHand.apply(leaf, 2.0), leaf, x)[0],
        "backward=": lambda: torch.autograd.grad(_scale(leaf, 2.0), leaf, x)[0],
    }
    for name, work in works.items():
        require_equal(name, work(), 2 * x)
    title = f"Forward and backward on 1,024 floats on {x.device.type}"
    return _over_the_first(title, "hand-written", works, x.device, seconds)


def _emulation(count: int, seconds: float) -> Table:
    """Into memory that is already mapped, since page faults would hide the difference."""
    x, out = torch.randn(count), torch.empty(count)
    scale = _kernels["scale", torch.float32]
    works = {
        "a plain C++ loop": lambda: scale(x, 2.0, out, count),
        "the CUDA kernel": lambda: scale[-(-count // 256), 256](x, 2.0, out, count),
    }
    for name, work in works.items():
        out.zero_()
        work()
        require_equal(name, out, 2 * x)
    with cpu_threads(1):
        times = wall_times(works, "cpu", seconds)
    table = Table(f"scale on {count:,} floats, one CPU thread", ("code", "ms", "over the loop"))
    for name, taken in times.items():
        table.add(name, taken * 1e3, ratio(taken, times["a plain C++ loop"]))
    return table


def _checking(counts: list[int]) -> Table:
    table = Table("scale in checked mode", ("threads", "s", "peak memory added, bytes an element"))
    with ow.checked():
        _plain(torch.ones(1))
        for count in counts:
            x = torch.randn(count)
            before = _peak_memory(reset=True)
            out = _plain(x)
            added = _peak_memory(reset=False) - before
            require_equal("checked mode", out, 2 * x)
            table.add(count, wall_times({"": partial(_plain, x)}, "cpu", 0.01)[""], added / count)
    return table


def _peak_memory(reset: bool) -> int:
    if reset:
        with contextlib.suppress(OSError):  # some sandboxes refuse; the figure is then a lower bound
            Path("/proc/self/clear_refs").write_text("5")
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
