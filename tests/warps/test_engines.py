"""Which engine runs a kernel, and that each way into the CPU back end reaches the warp engine."""

import functools
import platform
import subprocess
import sys
import warnings
import zipfile

import pytest
import torch

import opweld as ow
import opweld.jittor as jt
from opweld.backends.cpu import CpuBackend
from opweld.frontends.extension import load
from opweld.toolchain import elf, engines, host, machines, warp_builds
from opweld.toolchain.clang import Clang
from opweld.warps import compiler

from .random_kernels import case, results

# A barrier short: only lanes in lockstep all read before any writes.
MIRROR = """__global__ void mirror(int* out) {
    __shared__ int s[32];
    s[threadIdx.x] = threadIdx.x;
    __syncthreads();
    s[threadIdx.x] = s[31 - threadIdx.x];
    out[threadIdx.x] = s[threadIdx.x];
}
"""
MIRRORED = list(reversed(range(32)))
EXTENSION = f"""#include <torch/extension.h>
{MIRROR}
__global__ void clear(int* out) {{ out[threadIdx.x] = 0; }}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{
    m.def("mirror", [](torch::Tensor out) {{ mirror<<<1, 32>>>(out.data_ptr<int>()); }});
    m.def("clear", [](torch::Tensor out) {{ clear<<<1, 32>>>(out.data_ptr<int>()); }});
}}"""
INDEX = "blockIdx.x * blockDim.x + threadIdx.x"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86's instructions")


def filled(run, count=32):
    run(out := torch.zeros(count, dtype=torch.int32))
    return out.tolist()


def kinds(engine):
    return [note.partition(",")[0] for note in engine.told()]


@pytest.fixture
def no_extra(monkeypatch):
    monkeypatch.setattr(engines, "package", lambda: None)


def building_for(monkeypatch, flags):
    """As for a wheel."""
    build = CpuBackend.build
    monkeypatch.setattr(CpuBackend, "build", lambda self, request: build(self._replace(target=flags), request))


def test_lanes_move_in_lockstep_and_checked_mode_finds_the_race(engine):
    module = ow.Module(MIRROR)
    assert filled(module.mirror[1, 32]) == MIRRORED
    assert engine.told() == ["as warps, as it has shared memory"]
    with pytest.raises(ow.KernelError, match="race"), ow.checked():
        filled(module.mirror[1, 32])
    assert engine.told() == ["on fibers, as it is checked"]


def test_so_they_do_in_a_kernel_that_is_launched_by_its_address(engine):
    start = "void start(int* out) { void* given[] = {&out}; cudaLaunchKernel((void*)mirror, 1, 32, given); }"
    assert filled(ow.Module(MIRROR + start).start) == MIRRORED


def test_a_missing_barrier_between_warps_is_forgiven(engine):
    source = MIRROR.replace("s[32]", "s[128]").replace("31 -", "127 -")
    assert filled(ow.Module(source).mirror[1, 128], 128) == list(reversed(range(128)))


@pytest.mark.parametrize("total", ["s[0]", "s[lane % 4 * (lane < 1)]", "__shfl_sync(~0u, s[lane], 0)"])
def test_so_is_one_before_a_shuffle_and_a_store_by_one_lane(engine, total):
    source = f"""__global__ void k(int* out) {{
        __shared__ int s[32];
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
        if (warp == 0) s[lane] = 1000 + lane;
        __syncthreads();
        int value = {total} + threadIdx.x;
        value = __shfl_xor_sync(~0u, value, 1);
        if (lane == 0) s[warp] = value;
        __syncthreads();
        out[threadIdx.x] = s[warp];
    }}"""
    assert filled(ow.Module(source).k[1, 128], 128) == [1001 + i // 32 * 32 for i in range(128)]


UNION = "__shared__ union { int a[64]; struct { int low[32], high[32]; }; struct { char c; int b[8]; } named; };"


@pytest.mark.filterwarnings("ignore:nvcc ignores")
@pytest.mark.parametrize(("outside", "inside"), [("", UNION), (UNION, "")], ids=["local", "global"])
def test_the_members_of_an_anonymous_union_share_memory(engine, outside, inside):
    source = f"""{outside}
    __global__ void k(int* out) {{
        {inside}
        a[threadIdx.x] = threadIdx.x, a[32 + threadIdx.x] = 100 * threadIdx.x;
        __syncthreads();
        out[threadIdx.x] = high[31 - threadIdx.x] + low[threadIdx.x] + named.b[2];
    }}"""
    assert filled(ow.Module(source).k[1, 32]) == [100 * (31 - i) + i + 3 for i in range(32)]
    assert kinds(engine) == ["as warps"]


@pytest.mark.filterwarnings("ignore:nvcc ignores")
@pytest.mark.parametrize(("name", "prefix"), [("", ""), ("storage", "storage.")], ids=["anonymous", "named"])
def test_cub_with_its_storage_in_a_union(engine, name, prefix):
    source = f"""#include <cub/cub.cuh>
    __global__ void k(int* out) {{
        using Scan = cub::BlockScan<int, 64>;
        using Reduce = cub::BlockReduce<int, 64>;
        __shared__ union {{ Scan::TempStorage scan; Reduce::TempStorage reduce; }} {name};
        int value = threadIdx.x;
        Scan({prefix}scan).InclusiveSum(value, value);
        __syncthreads();
        const int total = Reduce({prefix}reduce).Sum(value);
        out[threadIdx.x] = threadIdx.x ? value : total;
    }}"""
    sums = [i * (i + 1) // 2 for i in range(64)]
    assert filled(ow.Module(source).k[1, 64], 64) == [sum(sums), *sums[1:]]
    assert engine.told() == ["as warps, as it has shared memory"]


def test_curand_gives_the_numbers_that_it_gives_on_fibers(engine):
    source = """#include <curand_kernel.h>
    __global__ void k(int* out) {
        curandState state;
        curand_init(7, threadIdx.x, 3, &state);
        out[threadIdx.x] = __shfl_xor_sync(~0u, curand(&state), 1);
    }"""
    found = filled(ow.Module(source).k[1, 32])
    assert kinds(engine) == ["as warps"] and len(set(found)) == 32
    engine("fibers")
    assert filled(ow.Module(source).k[1, 32]) == found


@pytest.mark.parametrize(
    ("declaration", "kind"),
    [
        (f"int i = {INDEX}", "as plain loops"),
        ("const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x", "as plain loops"),
        (f"auto i = {INDEX}", "as warps"),
        (f"unsigned int i = {INDEX}", "as warps"),
        ("size_t i = threadIdx.x + static_cast<size_t>(blockIdx.x) * blockDim.x", "as warps"),
        ("int i = 32 * blockIdx.x + threadIdx.x", "as warps"),
    ],
)
def test_an_index_that_loops_are_slow_at_goes_to_warps(engine, declaration, kind):
    module = ow.Module(f"{MIRROR} __global__ void count(int* out, int n) {{ {declaration}; if (i < n) out[i] = i; }}")
    assert filled(lambda out: module.count[3, 32](out, 70), 96) == [*range(70), *[0] * 26]
    assert kinds(engine) == [kind]


def test_an_int_index_is_compared_with_any_bound_as_in_cpp(engine):
    bounds = {"int64_t(n)": 70, "int64_t(n) + 4294967296": 96, "-int64_t(n)": 0, "size_t(-n)": 96, "size_t(n)": 70}
    bounds |= {"unsigned(-n)": 96, "unsigned(n) / 2": 35, "n + 0.5f": 71, "(char)n": 70, "bits.n": 6, "n and n > 99": 0}
    bounds |= {"-9223372036854775807 - 1": 0, "9223372036854775807": 96, "(n + 1ull) * 1 && i != 70": 70}
    rows = "".join(
        f"{{ int i = {INDEX}; if (i < {bound}) out[{96 * row} + i] = 1; }}" for row, bound in enumerate(bounds)
    )
    source = f"""__global__ void k(int* out, int n) {{
        struct {{ unsigned char n : 3; }} bits{{(unsigned char)n}};
        {rows}
        {{ int i = {INDEX}; i -= 80; if (i < size_t(n)) out[{96 * len(bounds)} + i] = 1; }}
        int i = {INDEX}; if (i >= int64_t(n)) return;
        out[{96 * len(bounds) + 96} + i] = 1;
    }}"""
    counts = [*bounds.values(), 16, 70]
    found = filled(lambda out: ow.Module(source).k[3, 32](out, 70), 96 * len(counts))
    assert found == [int(i < count) for count in counts for i in range(96)] and kinds(engine) == ["as plain loops"]


@pytest.mark.long
def test_a_wide_bound_sees_the_index_wrap():
    source = f"""__global__ void k(int* out, int64_t low, size_t top) {{
        {{ int i = {INDEX}; if (i < low) atomicAdd(out, 1); }}
        {{ int i = {INDEX}; if (i >= top) atomicAdd(out + 1, 1); }}
    }}"""
    blocks = 2**31 // 1000 + 1
    found = filled(lambda out: ow.Module(source).k[blocks, 1000](out, -(2**31) + 5, 2**31 - 8), 2)
    assert found == [5, blocks * 1000 - 2**31 + 8]


def test_a_rising_index_that_wraps_inside_a_warp_is_compared_rightly(engine):
    source = """__global__ void k(int* out, unsigned start, int bound) {
        const unsigned i = start + 3 * threadIdx.x;
        __syncthreads();
        out[threadIdx.x] = __ballot_sync(~0u, i < unsigned(bound)) >> threadIdx.x & 1;
        out[32 + threadIdx.x] = __ballot_sync(~0u, int(i) > bound) >> threadIdx.x & 1;
    }"""
    kernel = ow.Module(source).k[1, 32]
    for start in (0, 2**31 - 94, 2**31 - 93, 2**31 - 9, 2**32 - 94, 2**32 - 93, 2**32 - 9):
        indices = [(start + 3 * lane) % 2**32 for lane in range(32)]
        kernel(out := torch.zeros(64, dtype=torch.int32), start, 30)
        assert out.tolist() == [i < 30 for i in indices] + [30 < i < 2**31 for i in indices]
    assert kinds(engine) == ["as warps"]


def test_what_a_kernel_calls_counts_and_tiny_blocks_are_loops(engine):
    source = f"""template <typename T> __device__ T next(T x) {{ return __shfl_xor_sync(~0u, x, 1); }}
    __global__ void swap(int* out) {{ out[threadIdx.x] = next(threadIdx.x); }}
    __global__ void count(int* out) {{ auto i = {INDEX}; out[i] = i; }}"""
    module = ow.Module(source)
    assert filled(module.swap[1, 32]) == [i ^ 1 for i in range(32)] and filled(module.count[32, 1]) == [*range(32)]
    assert engine.told() == [
        "as warps, as it has warp operations",
        "as plain loops, as its blocks would fill few lanes of a warp",
    ]


def test_tiny_blocks_that_work_long_between_waits_are_fibers(engine):
    source = """__global__ void k(int* out, int n) {
        int value = threadIdx.x;
        for (int i = 0; i < n; ++i) value = 3 * value + out[value % 2];
        __syncthreads();
        out[threadIdx.x] = value;
    }"""
    for size in (2, 8):
        assert filled(lambda out: ow.Module(source).k[1, len(out)](out, 2), size) == [9 * i for i in range(size)]
    assert engine.told() == ["on fibers, as its blocks would fill few lanes of a warp", "as warps, as it has barriers"]


@pytest.mark.parametrize(
    ("guard", "count", "kind"), [("threadIdx.x < 40", 40, "on fibers"), ("threadIdx.x % 32 == 0", 2, "as warps")]
)
def test_a_lock_that_most_lanes_want_is_for_fibers(engine, guard, count, kind):
    source = f"""__global__ void k(int* out) {{
        __syncthreads();
        if ({guard}) {{
            while (atomicCAS(out, 0, 1)) {{}}
            ((volatile int*)out)[1] += 1;
            atomicExch(out, 0);
        }}
    }}"""
    assert filled(ow.Module(source).k[1, 64], 2) == [0, count] and kinds(engine) == [kind]


@pytest.mark.parametrize("name", ["fibers", "warps"])
def test_a_block_waits_for_later_ones_in_a_loop_with_barriers(engine, name):
    source = """__global__ void k(int* out) {
        __shared__ int seen;
        if (threadIdx.x == 0) atomicAdd(out, 1);
        for (int rounds_left = 1 << 22; --rounds_left;) {
            if (threadIdx.x == 0) seen = *(volatile int*)out;
            __syncthreads();
            if (seen == gridDim.x) return void(atomicAdd(out + 1, 1));
            __syncthreads();
        }
    }"""
    engine(name)
    blocks = torch.get_num_threads() + 2
    assert filled(ow.Module(source).k[blocks, 64], 2) == [blocks, 64 * blocks]
    assert name == "fibers" or kinds(engine) == ["as warps"]


def test_lanes_that_swap_in_one_value_take_turns(engine):
    source = """__global__ void k(int* out) {
        __shared__ int word;
        word = 4;
        __syncthreads();
        if (threadIdx.x < 3) return;
        out[threadIdx.x] = atomicCAS(out, 0, 5);
        out[32 + threadIdx.x] = atomicCAS(out, 0, 6);
        out[64 + threadIdx.x] = atomicExch(&word, 7);
    }"""
    rows = [5, 0, 0, 0, *[5] * 28], [0, 0, 0, *[5] * 29], [0, 0, 0, 4, *[7] * 28]
    assert filled(ow.Module(source).k[1, 32], 96) == [value for row in rows for value in row]


def test_an_index_that_wraps(engine):
    source = """__global__ void wrap(const int* x, int* out, unsigned start) {
        unsigned i = start + threadIdx.x;
        __syncthreads();
        if (i < 32) out[threadIdx.x] = x[i];
        out[32 + threadIdx.x] = (long long)i >> 31;
    }"""
    found = filled(lambda out: ow.Module(source).wrap[1, 32](torch.arange(1, 33).int(), out, 2**32 - 5), 64)
    assert found == [*[0] * 5, *range(1, 28), *[1] * 5, *[0] * 27] and kinds(engine) == ["as warps"]


def test_the_variable_forces_an_engine(engine):
    engine("fibers")
    assert filled(ow.Module(MIRROR).mirror[1, 32]) != MIRRORED
    engine("warps")
    assert filled(ow.Module("__global__ void one(int* out) { *out = 1; }").one[1, 1], 1) == [1]
    assert kinds(engine) == ["as plain loops or on fibers", "as warps"]
    engine("vectors")
    with pytest.raises(ow.ToolchainError, match="OPWELD_CPU_ENGINE is 'vectors'; it may be auto, warps or fibers"):
        ow.Module(MIRROR).compile("mirror", arch="cpu")


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        ("auto kernel = &fill<N>;", "as warps"),
        ("const auto kernel = ::fill<N>; cudaFuncSetCacheConfig(kernel, cudaFuncCachePreferShared);", "as warps"),
        ("auto kernel = &fill<1>; kernel = fill<N>;", "on fibers"),
        ("auto kernel = &fill<1>; auto& other = kernel; other = fill<N>;", "on fibers"),
        ("auto kernel = out ? fill<N> : fill<1>;", "on fibers"),
        ("auto first = out ? fill<N> : fill<1>; auto kernel = first;", "on fibers"),
    ],
)
def test_a_second_name_for_one_kernel_is_seen_through(engine, lines, kind):
    source = f"""template <int N> __global__ void fill(int* out) {{ out[threadIdx.x] = N * __syncthreads_count(1); }}
    template <int N> void start(int* out) {{ [&](auto) {{ {lines} kernel<<<1, 32>>>(out); }}(0); }}
    void run(int* out) {{ start<3>(out); }}"""
    assert filled(ow.Module(source).run) == [96] * 32 and kinds(engine) == [kind]
    if kind == "as warps":
        engine("fibers")
        assert filled(ow.Module(source).run) == [96] * 32


SOUND = "__syncthreads(); out[threadIdx.x] = value;"
DECLINED = {
    "recursive": "__device__ int f(int n) { return n < 2 ? threadIdx.x * n : f(n - 1) - f(n - 2) * f(n / 3); }"
    f"__global__ void k(int* out) {{ int value = f(out[threadIdx.x] + 1); {SOUND} }}",
    "through a pointer": "__device__ int f() { return threadIdx.x; } __device__ int g() { return 0; }"
    f"__global__ void k(int* out) {{ int (*volatile p)() = out[threadIdx.x] ? g : f; int value = p(); {SOUND} }}",
    "static variable": "int f(int* p) { static int n = *p; return n; }"
    f"__global__ void k(int* out) {{ int value = f(out) + threadIdx.x; {SOUND} }}",
    "clang refused": f"__global__ void k(int* out) {{ int value = __builtin_assoc_barrier(threadIdx.x); {SOUND} }}",
}


@pytest.mark.parametrize("why", DECLINED)
def test_what_the_engine_declines_runs_on_fibers(engine, why):
    if why == "clang refused" and host.find().is_clang:
        pytest.skip("needs g++")
    assert filled(ow.Module(DECLINED[why]).k[1, 32]) == [*range(32)]
    (note,) = engine.told()
    assert note.startswith("on fibers") and why in note


def test_a_flag_for_the_host_compiler_keeps_to_it(engine):
    filled(ow.Module(MIRROR, cpu_flags=["-fopenmp"]).mirror[1, 32])
    assert engine.told() == ["on fibers, as the flag -fopenmp is for the host compiler"]


def test_a_fault_of_the_engine_leaves_fibers(engine, monkeypatch):
    monkeypatch.setattr(compiler, "lower", lambda *_: {}["lost"])
    module = ow.Module(f"__global__ void k(int* out) {{ int value = threadIdx.x; {SOUND} }}")
    assert filled(module.k[1, 32]) == [*range(32)]
    assert engine.told() == ["on fibers, as the warp engine failed on it: KeyError('lost')"]


def test_sizes_that_follow_the_data_share_a_variant_and_the_cache_keeps_it(engine, monkeypatch):
    source = "__global__ void k(int* out) { out[threadIdx.x] = __syncthreads_count(1); }"
    for size in (33, 45, 100):
        assert filled(ow.Module(source).k[1, size], size) == [size] * size
        monkeypatch.setattr(host.Compiler, "run", lambda *_: pytest.fail("a compiler ran"))
    assert len(ow.cache.builds()) == 2 and kinds(engine) == ["as warps"] * 3


def test_faults_raise_and_the_kernel_runs_again(engine):
    source = """__global__ void k(int* out, int fault, int zero) {
        __syncthreads();
        assert(fault != 1 || threadIdx.x != 37);
        if (fault == 2) out[threadIdx.x] = threadIdx.x / zero;
        if (fault == 3) ((int*)(size_t)zero)[threadIdx.x] = 1;
        if (fault == 4 && threadIdx.x % 2) __syncwarp();
        __syncthreads();
        out[threadIdx.x] = 7;
    }"""
    kernel = ow.Module(source).k[1, 64]
    for fault, message in enumerate((r"thread \(37, 0, 0\): assertion", "division by zero", "null", "deadlock"), 1):
        with pytest.raises(ow.KernelError, match=message):
            kernel(torch.zeros(64, dtype=torch.int32), fault, 0)
    assert filled(lambda out: kernel(out, 0, 0), 64) == [7] * 64 and kinds(engine) == ["as warps"]


def test_ctrl_c_stops_warps(python):
    script = """import os, signal, threading, torch, opweld as ow
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
source = '''__global__ void k(volatile int* x, int n) {
    for (int i = 0; i < n; i += x[1]) { x[0] = 1; __syncthreads(); }
}'''
kernel, x = ow.Module(source).k[4, 64], torch.zeros(2, dtype=torch.int32)
kernel(x, 0)
def interrupt():
    while not x[0]: pass
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
try:
    kernel(x, 1)
except KeyboardInterrupt:
    print("stopped")
"""
    assert python(script, OPWELD_CPU_ENGINE="warps") == "stopped\n"


def test_an_op_a_host_function_and_jittor(engine):
    assert ow.op("warps::mirror() -> int32[32] out", source=MIRROR, grid=1, block=32)().tolist() == MIRRORED
    assert filled(ow.Module(MIRROR + "void run(int* out) { mirror<<<1, 32>>>(out); }").run) == MIRRORED
    found = jt.code([32], "int32", [jt.array([0])], cuda_src=MIRROR + "mirror<<<1, 32>>>(out0_p);")
    assert found.numpy().tolist() == MIRRORED and kinds(engine) == ["as warps"] * 3


@pytest.mark.parametrize("flags", [host.NATIVE, machines.cpu_levels()[machines.BASELINE]], ids=["here", "wheel"])
def test_an_extension_with_a_kernel_in_another_file(engine, monkeypatch, tmp_path, flags):
    monkeypatch.setattr(load, "Cpu", functools.partial(load.Cpu, flags))
    (path := tmp_path / "mirror.cu").write_text(EXTENSION.replace("{ out[threadIdx.x] = 0; }", ";"))
    (other := tmp_path / "clear.cu").write_text(
        f"__global__ void clear(int* out) {{ int value = threadIdx.x; {SOUND} }}"
    )
    extension = ow.load_extension("as_warps", [path, other])
    assert filled(extension.mirror) == MIRRORED and kinds(engine) == ["as warps"]
    assert filled(extension.clear) == [*range(32)]


def test_of_many_plain_kernels_only_those_that_are_launched_are_built(engine, tmp_path):
    (path := tmp_path / "many.cu").write_text("""#include <torch/extension.h>
    template <typename T> __global__ void count(T* out) { out[threadIdx.x] = threadIdx.x; }
    void run(at::Tensor x) {
        AT_DISPATCH_ALL_TYPES(x.scalar_type(), "", [&] { count<<<1, 32>>>(x.data_ptr<scalar_t>()); });
    }
    PYBIND11_MODULE(many, m) { m.def("run", &run); }""")
    many = ow.load_extension("many", [path])
    assert kinds(engine) == []
    assert filled(many.run) == [*range(32)] and kinds(engine) == ["as plain loops"]


def test_a_wheel_runs_as_warps_with_no_compiler_and_no_extra(engine, python, tmp_path):
    (package := tmp_path / "project" / "mirrors").mkdir(parents=True)
    (package / "__init__.py").write_text(f"import opweld as ow\nkernels = ow.Module({MIRROR!r})")
    (package.parent / "pyproject.toml").write_text('[project]\nname = "mirrors"\nversion = "1"')
    subprocess.run([sys.executable, "-m", "opweld", "build", "--arch", "cpu", package.parent], check=True)
    zipfile.ZipFile(next(package.parent.glob("dist/*.whl"))).extractall(tmp_path)
    script = """import sys, torch
sys.modules["ziglang"] = None
import mirrors
mirrors.kernels.mirror[1, 32](out := torch.zeros(32, dtype=torch.int32))
print(out.tolist())"""
    assert python(script, CXX="/no/compiler", OPWELD_CACHE_DIR=tmp_path / "unused") == f"{MIRRORED}\n"
    assert not (tmp_path / "unused").exists()


def test_without_the_extra_an_extension_warns_once(engine, no_extra, tmp_path):
    (path := tmp_path / "mirror.cu").write_text(EXTENSION)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        extension = ow.load_extension("taking_turns", [path])
        filled(extension.clear)
        assert not caught
        filled(extension.mirror), filled(extension.mirror)
    (warning,) = caught
    assert "mirror has shared memory" in str(warning.message) and "opweld[cpu]" in str(warning.message)
    assert warning.filename == __file__ and "the warp engine is not installed" in engine.told()[0]


def test_without_the_extra_it_cannot_be_forced_and_the_doctor_says_so(engine, no_extra):
    (finding,) = (each for each in ow.diagnose.findings() if each.name == "warp engine")
    assert not finding.found and not finding.needed and "opweld[cpu]" in finding.text
    engine("warps")
    with pytest.raises(ow.ToolchainError, match=r"not installed: pip install 'opweld\[cpu\]'"):
        ow.Module(MIRROR).compile("mirror", arch="cpu")


def test_the_doctor_tries_it(engine):
    assert "a trial kernel ran as warps" in next(f.text for f in ow.diagnose.findings() if f.name == "warp engine")


@pytest.mark.parametrize("level", machines.cpu_levels())
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 40))])
def test_code_for_a_wheel_serves_any_block(engine, monkeypatch, level, seed):
    engine("fibers")
    expected = results(seed)
    engine("warps")
    building_for(monkeypatch, machines.cpu_levels()[level])
    monkeypatch.setattr(warp_builds, "build_variant", lambda *_: pytest.fail("a launch built code"))
    assert torch.equal(results(seed), expected), case(seed)
    assert kinds(engine)[1:] == ["as warps"]


@on_x86
@pytest.mark.parametrize(("machine", "flag"), [("x86_64", "-march=skylake-avx512"), ("aarch64", "-march=armv8-a")])
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 20))])
def test_it_compiles_for_other_cpus(monkeypatch, tmp_path, machine, flag, seed):
    (source := tmp_path / "unit.cu").write_text(
        f"#include <{host.CUDA_PRELUDE}>\n{case(seed).source}\n"
        "OW_EXPORT const ow::emulate::Entry ow_entry = ow::emulate::kernel_entry<&kernel>;"
    )
    steps = host.Steps(host.find(), target=(flag,), engines=engines.Engines("warps", engines.package()))
    objects = []
    monkeypatch.setattr(warp_builds, "Clang", lambda *given: Clang(*given[:2], machine))
    monkeypatch.setattr(host.Compiler, "run", functools.partialmethod(unlinked, host.Compiler.run, objects))
    warp_builds.compile_unit(warp_builds.Order(steps, source, "kernel", None, []), tmp_path / "unit.o")
    assert len(objects) == 4 and {image[18] for image in objects} == {{"x86_64": 62, "aarch64": 183}[machine]}
    assert all(any(b"ow_variant" in symbol.name for symbol in elf.symbols(image)) for image in objects[1:])


def unlinked(compiler, run, objects, arguments, scratch=None):
    """The linker here knows only this machine."""
    if arguments[0] != "-r":
        return run(compiler, arguments, scratch)
    objects += [path.read_bytes() for path in arguments[2:-2]]
