"""Checked mode: each kind of finding with its mended twin, and correct code that must raise nothing."""

import functools
import re
from pathlib import Path

import pytest
import torch

import opweld as ow
from opweld.toolchain import host

FAULTS = Path(__file__).with_name("faults.cu")

# The block and the thread along x, and what is said of them.
FINDINGS = {
    "read_one_past": (1, 63, "out-of-bounds read of element 128 of 'x', which has 128 elements"),
    "write_one_before": (0, 0, "out-of-bounds write of element -1 of 'out'"),
    "write_a_million_past": (0, 0, "out-of-bounds write of element 1000000 of 'out'"),
    "unsigned_index_wraps": (0, 0, "out-of-bounds read of element 4294967295 of 'x'"),
    "atomic_past": (0, 0, "out-of-bounds access to element 128 of 'out'"),
    "copy_past": (0, 0, "out-of-bounds read of element 128 of 'x'"),
    "shared_one_past": (0, 63, "out-of-bounds write of element 64 of shared 'tile', which has 64"),
    "shared_a_million_past": (0, 63, "out-of-bounds read of element 1000063 of shared 'tile'"),
    "dynamic_shared_past": (0, 63, "write of byte 256 of dynamic shared 'pool', which has 256 bytes"),
    "misaligned_vector": (0, 0, "misaligned access at element 3 of 'x'"),
    "read_before_barrier": (0, 32, "race on element 32 of shared 'tile'"),
    "broadcast_without_barrier": (0, 1, "race on element 0 of shared 'first'"),
    "write_after_read": (0, 31, "race on element 32 of shared 'tile'"),
    "warp_in_lockstep": (0, 1, "race on element 1 of shared 'tile'"),
    "histogram_read_early": (0, 62, "race on element 0 of shared 'bins'"),
    "sum_without_atomic": (0, 62, "race on element 0 of 'out'"),
    "blocks_store_different_values": (1, 0, "race on element 64 of 'out'"),
    "last_block_without_fence": (1, 63, "race on element 63 of 'out'"),
    "barrier_skipped": (0, 16, "divergent barrier: it skipped this barrier"),
    "two_barriers": (0, 16, "divergent barrier: it waits here"),
    "mask_leaves_out_caller": (0, 16, "leaves out its caller, lane 16"),
    "shared_never_written": (0, 13, "uninitialised read of element 50 of shared 'tile'"),
    "result_read_first": (0, 0, "uninitialised read of element 0 of 'out'"),
    "input_written": (0, 0, "write to element 0 of 'x', which is an input"),
    "assertion": (1, 6, "assertion failed: i != 70 || !faulty"),
}


@pytest.fixture(autouse=True)
def checked():
    with ow.checked():
        yield


@functools.cache
def pair(name):
    source = re.sub(
        r"^KERNEL\((\w+)\)",
        r"__global__ void \1(const float* x, float* out, int N, bool faulty)",
        FAULTS.read_text(),
        flags=re.MULTILINE,
    )
    signature = f"checked::{name}(float32[N] x, bool faulty) -> float32[N] out"
    return ow.op(signature, f'#line 1 "{FAULTS}"\n{source}', grid=2, block=64, shared=256)


def line_of(marker, path=__file__):
    (number,) = (n for n, line in enumerate(Path(path).read_text().split("\n"), 1) if line.endswith(f"// {marker}"))
    return f"{path}:{number}"


def finding(call, *arguments):
    with pytest.raises(ow.KernelError) as caught:
        call(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("name", FINDINGS)
def test_a_fault_is_found_and_its_twin_passes(name):
    if name == "misaligned_vector" and host.find().is_clang:
        pytest.skip("clang++ does not check the alignment of a struct's copy")
    block, thread, said = FINDINGS[name]
    x = torch.ones(128)  # equal values must not hide a race
    message = finding(pair(name), x, True)
    assert said in message
    assert message.startswith(
        f"{line_of(name, FAULTS)}: checked::{name}, block ({block}, 0, 0), thread ({thread}, 0, 0)"
    )
    assert pair(name)(x, False).isfinite().all()
    assert x.eq(1).all()


def test_a_race_names_the_other_thread_and_its_line():
    message = finding(pair("read_before_barrier"), torch.ones(128), True)
    line = int(line_of("read_before_barrier", FAULTS).rsplit(":")[-1]) + 2
    assert f"the read by block (0, 0, 0), thread (31, 0, 0) at {FAULTS}:{line}" in message


def test_result_elements_that_nobody_wrote(device):
    x = torch.rand(128, device=device)
    message = finding(pair("result_never_written"), x, True)
    assert "nobody wrote 3 of the 128 elements of the result 'out'; the first is element 125" in message
    assert torch.equal(pair("result_never_written")(x, False), x)


kernels = ow.Module(
    r"""
    __global__ void idioms(const float* x, float* top, int* found, float* out, int n) {
        __shared__ float tile[64];
        __shared__ unsigned char bytes[64];
        const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
        if (i >= n) {
            out[i] = -1;
            return;
        }
        *found = 1;
        bytes[t] = t;
        tile[t] = x[i];
        __syncthreads();
        if (t < 16) tile[t] += tile[t + 16];
        for (int step = 8; step; step /= 2) {
            __syncwarp();
            if (t < step) tile[t] += tile[t + step];
        }
        int seen = *(int*)top, before;
        do {
            before = seen;
            seen = atomicCAS((int*)top, before, __float_as_int(fmaxf(__int_as_float(before), x[i])));
        } while (seen != before);
        __syncthreads();
        out[i] = tile[0] + ((uchar4*)bytes)[1].y;
    }

    __global__ void locked_sum(int* lock, float* total) {
        while (atomicCAS(lock, 0, 1)) {}
        __threadfence();
        *total += 1;
        __threadfence();
        atomicExch(lock, 0);
    }

    __global__ void wait_for_flag(volatile int* flag, int* data) {
        if (blockIdx.x == 1) {
            data[0] = 5;
            __threadfence();
            *flag = 1;
        } else {
            while (!*flag) {}
            data[1] = data[0];
        }
    }

    __global__ void shift(const float* from, float* to) {
        to[threadIdx.x] = from[threadIdx.x];  // shift
    }

    __global__ void corner(ow::Tensor<const float, 2> x, float* out, int column) {
        *out = x(0, column);  // corner
    }

    __global__ void row_ends(ow::Ragged<const float> x, float* out, int beyond) {
        const int r = threadIdx.x;
        const float* row = x.row(r);
        out[r] = row[x.length(r) - 1 + (r == 0) * beyond];  // row_ends
    }

    __global__ void divide(const int* x, int* out) {
        out[threadIdx.x] = 7 / x[threadIdx.x];  // divide
    }

    __global__ void clear(float* x, int n) {
        if (threadIdx.x < n) x[threadIdx.x] = 0;  // clear
    }
    """,
    cpu=r"""
    void total(const float* x, float* out, int n) {
        ow::parallel_for(0, n, 1, [&](int64_t lo, int64_t hi) {
            for (int64_t i = lo; i < hi; ++i) out[i] = x[i];  // total
        });
    }
    """,
)


def test_common_idioms_raise_no_alarm(device):
    x = torch.rand(128, device=device)
    top, out = x.new_zeros(1), x.new_zeros(128)
    kernels.idioms[2, 64](x, top, x.new_zeros(1, dtype=torch.int32), out, 100)
    assert top == x[:100].max()
    expected = torch.cat([x[:32].sum().expand(64) + 5, x[64:96].sum().expand(36) + 5, -x.new_ones(28)])
    torch.testing.assert_close(out, expected)


def test_a_lock_orders_what_it_guards():
    total = torch.zeros(1)
    kernels.locked_sum[3, 40](torch.zeros(1, dtype=torch.int32), total)
    assert total == 120


def test_a_block_may_spin_on_a_later_ones_flag():
    flag, data = torch.zeros(1, dtype=torch.int32), torch.zeros(2, dtype=torch.int32)
    kernels.wait_for_flag.configure(cooperative=True)[2, 1](flag, data)
    assert data.tolist() == [5, 5]


def test_overlapping_arguments_still_overlap():
    x = torch.arange(9.0)
    assert finding(kernels.shift[1, 8], x[:8], x[1:]).startswith(line_of("shift"))
    kernels.shift[1, 4](x[:8], x[4:])
    assert x.tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 8]


@pytest.mark.parametrize(("given", "said"), [(None, "'from' is None"), (torch.ones(0), "'from' is empty")])
def test_a_null_pointer_names_its_argument(given, said):
    message = finding(kernels.shift[1, 8], given, torch.ones(8))
    assert message.startswith(f"{line_of('shift')}: shift, block (0, 0, 0), thread (0, 0, 0)") and said in message


def test_each_index_of_a_view_is_checked():
    x, out = torch.arange(12.0).view(3, 4).T, torch.zeros(1)
    message = finding(kernels.corner[1, 1], x.T, out, 4)
    assert message.startswith(line_of("corner")) and "'x' at index 4 of dimension 1, whose size is 4" in message
    kernels.corner[1, 1](x, out, 2)
    assert out == 8


def test_reading_past_the_end_of_a_row(device):
    x = ow.Ragged.from_list([torch.tensor([1.0, 2.0]), torch.tensor([3.0])]).to(device)
    out = torch.zeros(2, device=device)
    message = finding(kernels.row_ends[1, 2], x, out, 1)
    assert message.startswith(line_of("row_ends")) and "read of element 2 of a row of 'x'; the row has 2" in message
    kernels.row_ends[1, 2](x, out, 0)
    assert out.tolist() == [2, 3]


def test_plain_cpp_gets_bounds_checks():
    x, out = torch.rand(8), torch.zeros(9)
    assert finding(kernels.total, x, out, 9).startswith(
        f"{line_of('total')}: total: out-of-bounds read of element 8 of 'x'"
    )
    kernels.total(x, out, 8)
    assert torch.equal(out[:8], x)


def test_a_host_side_may_not_write_to_an_input():
    def host_side(x):
        kernels.clear[1, 8](x, 8)

    x = torch.ones(8)
    message = finding(ow.op("checked::clears(float32[N] x) -> ()")(host_side), x)
    assert message.startswith(line_of("clear")) and "the op's input 'x'" in message
    ow.op("checked::clears(float32[N]! x) -> ()")(host_side)(x)
    assert not x.any()


@pytest.mark.parametrize(
    "allocate", [torch.empty_like, lambda x: x.new_empty(2, 4).view(8), lambda x: torch.empty(8, device=x.device)]
)
def test_a_host_sides_result_must_be_written(device, allocate):
    @ow.op("checked::zeros(float32[N] x, int n) -> float32[N] out")
    def zeros(x, n):
        out = allocate(x)
        out[7] = 0
        kernels.clear[1, 8](out, n)
        return out

    x = torch.ones(8, device=device)
    assert "nobody wrote 2 of the 8 elements of the result 'out'; the first is at [5]" in finding(zeros, x, 5)
    assert not zeros(x, 7).any()
