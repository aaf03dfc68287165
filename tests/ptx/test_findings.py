"""What checked mode says of asynchrony and of warp-wide instructions, and what the CPU refuses."""

import re
from pathlib import Path

import pytest
import torch

import opweld as ow

SOURCE = r"""
#define COPY(row) asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;" \
                               :: "r"((unsigned)__cvta_generic_to_shared(&tile[row][t])), "l"(x + t))
#define MMA asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%2}, {%0, %1};" \
                         : "+d"(low), "+d"(high) : "d"(1.0))
__global__ void faulty(int* x, int* out, int fault) {
    __shared__ __align__(16) int tile[2][64];
    const int t = threadIdx.x;
    COPY(0);  // first copy
    COPY(1);  // second copy
    if (fault == 1) out[t] = tile[0][t];  // unwaited
    asm volatile("cp.async.wait_group 1;");  // wait
    if (fault != 2) __syncthreads();
    out[t] = tile[0][63 - t];  // unordered
    if (fault == 3) out[t] = tile[1][63 - t];  // newest
    const unsigned row = __cvta_generic_to_shared(tile[0]) + t % 8 * 16 + (fault == 4 ? 8 : fault == 5 ? 512 : 0);
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(out[t]) : "r"(row));  // load
    double low = 0, high = 0;
    if (fault == 6 && t == 40) return;
    if (fault != 7 || t < 16) MMA;  // product
    MMA;  // next product
    if (fault == 8) asm volatile("bar.sync 1, 96;");  // named
    asm volatile("cp.async.wait_all;");
    if (fault == 9) {
        __shared__ unsigned long long word;
        const unsigned barrier = __cvta_generic_to_shared(&word);
        if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], 65;" :: "r"(barrier));
        __syncthreads();
        asm volatile("{ .reg .pred p; mbarrier.arrive.shared.b64 _, [%0];"
                     "W: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra W; }" :: "r"(barrier));  // phase
    }
}"""
module = ow.Module(SOURCE)


def at(mark):
    lines = Path(__file__).read_text().split("\n")
    return rf"\S*test_findings.py:{next(i for i, line in enumerate(lines, 1) if line.endswith(f'// {mark}'))}\b"


def launch(fault):
    with ow.checked():
        module.faulty[1, 64](*torch.zeros(2, 64, dtype=torch.int32), fault)


def test_the_mended_kernel_passes():
    launch(0)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, f"{at('unwaited')}.*read of .*'tile' before its asynchronous copy has been waited for.*{at('first copy')}"),
        (2, f"{at('unordered')}.*{at('first copy')}.*only for the thread that copied, so put a barrier"),
        (3, f"{at('newest')}.*waited for.*{at('second copy')}"),
        (4, f"{at('load')}.*misaligned.*ldmatrix needs an address that is a multiple of 16"),
        (5, f"{at('load')}.*out-of-bounds read .*'tile'"),
        (6, f"{at('product')}.*mma needs all 32 lanes.*returned"),
        (7, f"{at('product')}.*mma needs all 32 lanes.*lane 16 is at the mma at {at('next product')}"),
        (8, f"{at('named')}.*deadlock: this barrier waits for more"),
        (9, f"{at('phase')}.*deadlock: the phase of this mbarrier never ends"),
    ],
    ids=range(1, 10),
)
def test_a_fault_is_found_by_line(fault, message):
    with pytest.raises(ow.KernelError, match=f"^{message}"):
        launch(fault)


@pytest.mark.parametrize(("fault", "mark"), [(8, "named"), (9, "phase")])
@pytest.mark.parametrize("engine", ["fibers", "warps"], indirect=True)
def test_a_plain_run_ends_a_deadlock_too(engine, fault, mark):
    with pytest.raises(ow.KernelError, match=f"^{at(mark)}.*deadlock"):
        ow.Module(SOURCE).faulty[1, 64](*torch.zeros(2, 64, dtype=torch.int32), fault)


def test_a_wait_with_no_barrier_after_it_is_named():
    with ow.checked(collect=True) as findings:
        module.faulty[1, 64](*torch.zeros(2, 64, dtype=torch.int32), 2)
    assert any(re.search(f"wait at {at('wait')}.*Put a barrier after the wait", each) for each in findings)


def test_an_instruction_outside_the_table_stops_only_the_kernel_that_has_it():
    kernels = ow.Module(r"""
    __global__ void lacking(int* x) {
        asm volatile("mov.u32 %0, 1;\n"
                     "pmevent.mask 3;\n"  // lacking
                     : "=r"(*x));
    }
    __global__ void lasting(int* x) {
        asm volatile("{ .reg .b32 kept;");
        asm volatile("mov.u32 kept, %0;" :: "n"(-7));
        if (*x) asm volatile("// nothing" : "+f"(*(float*)x)); else asm("neg.s32 %0, kept; }" : "=r"(*x));
    }""")
    x = torch.zeros(1, dtype=torch.int32)
    with pytest.raises((ow.CompileError, ow.KernelError), match=f"^{at('lacking')}.*instruction pmevent.mask cannot"):
        kernels.lacking[1, 1](x)
    kernels.lasting[1, 1](x)
    assert x == 7


def test_arch_chooses_the_branch():
    source = r"""
    __global__ void which(const int* x, int* out) {
    #if __CUDA_ARCH__ >= 800
        asm("add.s32 %0, %1, %2;" : "=r"(*out) : "r"(*x), "n"(__CUDA_ARCH__));
    #else
        *out = -1;
    #endif
    }"""
    op = ow.op("ptx::which(int32[1] x) -> int32[1] out", source=source, grid=1, block=1)
    kernels, (x, out) = ow.Module(source), torch.zeros(2, 1, dtype=torch.int32)

    def taken():
        kernels.which[1, 1](x, out)
        return op(x).item(), out.item()

    with ow.emulate(arch="sm_80"):
        assert taken() == (800, 800)
        with ow.checked(arch="sm_90a"):
            assert taken() == (900, 900)
        assert taken() == (800, 800)
    assert taken() == (-1, -1)
    with pytest.raises(ValueError, match="such as 'sm_80', got '80'"):
        ow.emulate(arch="80")
