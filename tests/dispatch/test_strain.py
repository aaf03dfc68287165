import contextlib
import gc
import os
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import opweld as ow

ROUTES = ["name", "torch.ops", "copied", "host side", "host side, copied", "launch", "ragged", "backward", "refused"]


@pytest.fixture
def routes(source, scale, device):
    """For each way into the runtime, a call of it on `x`, which doubles or fails."""
    kernels = ow.Module(source)
    rows = ow.op("strain::rows(T[B, *N] x, float a = 2) -> T[B, *N] out", source, entry="scale")
    offsets = torch.tensor([0, 20, 64], device=device)

    def launch(x):
        out = torch.empty_like(x)
        kernels["scale", x.dtype][1, 64](x, 2.0, out, 64)
        return out

    def refused(x):
        for wrong in (lambda: scale(x.int()), lambda: scale(x, "2"), lambda: kernels["scale", x.dtype][1, 64](x)):
            with contextlib.suppress(TypeError):
                return wrong()
        return 2 * x

    def strided(x):
        return x.repeat_interleave(2)[::2]

    hosted = ow.op("strain::hosted(T[N] x) -> T[N] out")(launch)
    return {
        "name": scale,
        "torch.ops": scale.torch_op,
        "copied": lambda x: scale(strided(x)),
        "host side": hosted,
        "host side, copied": lambda x: hosted(strided(x)),
        "launch": launch,
        "ragged": lambda x: rows(ow.Ragged(x, offsets, check=False)).values,
        "backward": lambda x: torch.autograd.grad(scale(leaf := x.detach().requires_grad_()), leaf, x)[0],
        "refused": refused,
    }


@pytest.mark.parametrize("calls", [3_000, pytest.param(1_000_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("route", ROUTES)
def test_memory_stays_flat(routes, device, route, calls):
    def held():
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return sys.getallocatedblocks(), pages * resource.getpagesize(), torch.cuda.memory_allocated()

    call, x = routes[route], torch.ones(64, device=device)
    for _ in range(1000):
        call(x)
    references, before = (sys.getrefcount(x), x._use_count()), held()
    for _ in range(calls):
        call(x)
    objects, resident, on_gpu = (now - then for now, then in zip(held(), before, strict=True))
    assert (sys.getrefcount(x), x._use_count()) == references
    assert objects < 1000
    assert resident < 1 << 20
    assert on_gpu <= 0
    assert call(x).eq(2).all()


def test_many_threads_from_the_first_call_on(routes, device):
    start = threading.Barrier(16)

    def work(seed):
        x = torch.full((64,), seed, dtype=(torch.float32, torch.float64)[seed % 2], device=device)
        start.wait()
        return [route for _ in range(20) for route, call in routes.items() if not call(x).eq(2 * seed).all()]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(16))) == [[]] * 16


@pytest.mark.skipif(os.environ.get("OPWELD_SHORTCUT") == "0", reason="torch's dispatcher takes no lock")
@pytest.mark.parametrize("rounds", [20, pytest.param(3000, marks=pytest.mark.long)])
def test_redefinition_while_other_threads_call_by_name(python, rounds):
    script = """
import sys, threading, torch, opweld as ow
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)

def define(factor):
    return ow.op(
        "strain::times(float32[N] x) -> float32[N] out",
        cpu="void times(const float* x, float* out, int N) { while (N--) out[N] = x[N] * K; }",
        defines={"K": factor},
        backward=lambda grad_out: {"x": factor * grad_out},
    )

times, done = define(2), threading.Event()

def call(x):
    seen = set()
    while not done.is_set():
        seen |= set(times(x).tolist())
    return seen

inputs = [torch.ones(8), torch.ones(16)[::2], torch.ones(8, requires_grad=True)]
with ThreadPoolExecutor(3) as pool:
    calls = [pool.submit(call, x) for x in inputs]
    try:
        for i in range(int(sys.argv[1])):
            define(2 + i % 2)(inputs[0])
    finally:
        done.set()
    print(sorted(set().union(*(each.result() for each in calls))))
"""
    assert python(script, rounds) == "[2.0, 3.0]\n"
