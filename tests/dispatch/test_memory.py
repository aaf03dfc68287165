"""Many replayed calls, tuned calls, calls with each form of argument and calls that raise leave memory flat."""

import contextlib
import ctypes
import gc
import itertools
import resource
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import opweld as ow

SOURCE = r"""
struct Job { const float* x; float* out; int N; };

__global__ void twice(Job job) {
    for (int i = threadIdx.x; i < job.N; i += blockDim.x) job.out[i] = 2 * job.x[i];
}

template <typename O>
__global__ void forms(const float* x, int x_stride0, ow::TensorList<const float> xs, ow::Optional<float> a,
                      ow::Random generator, float* spare, O* out, int N) {
    for (int i = threadIdx.x; i < N; i += blockDim.x)
        out[i] = a.value_or(1) * x[i * x_stride0] + xs.data(xs.size() - 1)[0] + spare[i] + (generator.uniform(i) > 1);
}"""
FORMS = (
    "(float32[N] x, List[float32[...]] xs, float? a = None, dtype O = float32, Generator? generator = None) -> O[N] out"
)
QUICK, SIZE_CLASSES = 1500, 40
LIBC = ctypes.CDLL(None)
# The runtime keeps up to 256 records and 4096 tuned choices for an op, and a tuned launch keeps 1024 of its own.
BOUNDED_CACHES = 2 << 20

kernels = ow.Module(SOURCE)
tuned_kernels = ow.Module(SOURCE, tune={"BLOCK": (1, 2)})
forms = ow.op(f"memory::forms{FORMS}", SOURCE, grid=1, block=1, scratch="float32[N] spare = 0")
tuned = ow.op(
    "memory::tuned(float32[N] x, int size = 1) -> float32[N] out",
    SOURCE,
    entry="twice",
    grid="min(size, 1)",
    block="BLOCK",
    tune={"BLOCK": (1, 2)},
    requires="size + BLOCK > 1",  # so each value of `size` has a choice of its own
)


@ow.op("memory::replayed(float32[N] x, float a = 0) -> float32[N] out", replay=True)
def replayed(x, a, N):
    spare, out = x.new_full((N + 1,), a), torch.empty_like(x)
    kernels.twice[1, 1]({"x": x, "out": spare[1:], "N": N})
    kernels.twice[1, 1]({"x": x, "out": out, "N": N})
    return out if a >= 0 else x + x  # which cannot be recorded


@ow.op(f"memory::replayed_forms{FORMS}", replay=True)
def replayed_forms(x, xs, a, O, generator, N):  # noqa: E741
    kernels["forms", O][1, 1](x, 1, xs, a, generator, x.new_zeros(N), out := x.new_empty(N, dtype=O), N)
    return out


@ow.op("memory::tuned_host(float32[N] x, int size = 1) -> float32[N] out", replay=True, tune={"BLOCK": (1, 2)})
def tuned_host(x, BLOCK, N):
    kernels.twice[1, BLOCK]({"x": x, "out": (out := torch.empty_like(x)), "N": N})
    return out


def launch(kernel, x):
    kernel({"x": x, "out": (out := torch.empty_like(x)), "N": len(x)})
    return out


def pinned(x, i):
    with tuned.pinned(BLOCK=1 + i % 2):
        return tuned(x)


def raising(*calls):
    def call(x, i):
        error, wrong = calls[i % len(calls)]
        with contextlib.suppress(error):
            wrong(x)
            raise AssertionError("the call did not raise")
        return 2 * x

    return call


# Each takes a tensor of ones and the number of the call, and returns twos.
STEADY = {
    "replayed": lambda x, i: replayed(x),
    "replayed by torch.ops, with a copy": lambda x, i: replayed.torch_op(x[::2]),
    "replayed forms": lambda x, i: replayed_forms(x, [x, x[:3]], (None, 1.0)[i % 2]),
    "tuned": lambda x, i: tuned(x),
    "tuned in many size classes": lambda x, i: tuned(x, 1 << i % SIZE_CLASSES),
    "tuned host side": lambda x, i: tuned_host(x),
    "tuned launch": lambda x, i: launch(tuned_kernels.twice[1, "BLOCK"], x),
    "forms": lambda x, i: forms(x[::2], [x, x[::2]], (None, 1.0)[i % 2]),
    "forms by torch.ops": lambda x, i: forms.torch_op(x, [x], 1.0, torch.float32, torch.Generator(x.device)),
    "long list": lambda x, i: forms(x, [x] * 200),
    "struct": lambda x, i: launch(kernels.twice[1, 1], x),
    "raising": raising(
        (TypeError, lambda x: forms(x, [x, x.int()])),
        (TypeError, lambda x: forms(x, [x, None])),
        (TypeError, lambda x: forms(x, [x], O=torch.int8)),
        (TypeError, lambda x: forms(x, [x], generator=x)),
        (TypeError, lambda x: replayed_forms(x, [x], "1")),
        (ValueError, lambda x: replayed(x[None])),
        (ValueError, lambda x: tuned(x, -1)),
        (TypeError, lambda x: kernels.twice[1, 1]({"x": x, "out": x.int(), "N": 1})),
        (ValueError, lambda x: kernels.twice[1, 1]({"x": x, "out": x, "N": 2**40})),
    ),
}
CHANGING = {
    "replayed with new shapes": lambda x, i: replayed_forms(x[: 1 + i % 64], [x.new_empty(0, i), x]),
    "replayed with new scalars": lambda x, i: replayed(x, i / 4),
    "replayed with new scalars that repeat": lambda x, i: replayed(x, i // 40),
    "tuned with new scalars": lambda x, i: tuned(x, 2**40 + 1 + i),
    "pinned": pinned,
}
# These take many times as long as the others, and get a tenth as many calls.
SLOW = ("long list", "raising", "replayed with new scalars that repeat", "tuned with new scalars", "pinned")


pytestmark = pytest.mark.skipif(not hasattr(LIBC, "mallinfo2"), reason="needs glibc 2.33")


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


class Memory(NamedTuple):
    python_blocks: int
    heap_bytes: int
    resident_bytes: int
    gpu_bytes: int
    references: int

    @staticmethod
    def now(x):
        gc.collect()
        # Python keeps up to 4096 names of attributes that were looked up.
        sys._clear_internal_caches() if sys.version_info >= (3, 13) else sys._clear_type_cache()
        LIBC.mallinfo2.restype = MallocInfo
        counts = LIBC.mallinfo2().counts
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return Memory(
            sys.getallocatedblocks(),
            counts[4] + counts[7],  # mapped, and in use in the arenas
            pages * resource.getpagesize(),
            torch.cuda.memory_allocated(),
            sys.getrefcount(x) + x._use_count(),
        )


def growth(call, device, calls):
    x, numbers = torch.ones(64, device=device), itertools.count()
    for i in itertools.islice(numbers, 300):
        call(x, i)
    before = Memory.now(x)
    for i in itertools.islice(numbers, calls):
        call(x, i)
    grown = Memory(*(now - then for now, then in zip(Memory.now(x), before, strict=True)))
    assert call(x, next(numbers)).eq(2).all()
    return grown


def assert_flat(grown, heap_limit=16 << 10):
    assert grown.references == 0
    assert grown.python_blocks < 1000
    assert grown.heap_bytes < heap_limit
    assert grown.resident_bytes < heap_limit + (2 << 20)
    assert grown.gpu_bytes <= 0


@pytest.mark.parametrize("calls", [QUICK, pytest.param(1_000_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", STEADY | CHANGING)
def test_memory_stays_flat(name, device, calls):
    def check():
        grown = growth((STEADY | CHANGING)[name], device, max(QUICK, calls // 10) if name in SLOW else calls)
        assert_flat(grown, BOUNDED_CACHES) if name in CHANGING else assert_flat(grown)

    try:
        check()
    except AssertionError:  # a leak shows again, and a single allocation by torch or the driver does not
        check()


@pytest.mark.parametrize("leaked", ["python_blocks", "heap_bytes", "references", "gpu_bytes"])
def test_a_small_leak_is_noticed(leaked, device):
    if leaked == "gpu_bytes" and device == "cpu":
        pytest.skip("only a GPU's memory is counted by torch")
    kept = []
    leak = {
        "python_blocks": lambda x: kept.append(object()),
        "heap_bytes": lambda x: LIBC.malloc(1),
        "references": kept.append,
        "gpu_bytes": lambda x: kept.append(x.new_empty(1)),
    }[leaked]
    grown = growth(lambda x, i: (leak(x), replayed(x))[1], device, QUICK)
    with pytest.raises(AssertionError, match=leaked):
        assert_flat(Memory(0, 0, 0, 0, 0)._replace(**{leaked: getattr(grown, leaked)}))
