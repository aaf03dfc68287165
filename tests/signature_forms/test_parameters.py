"""Strides, structs, vectors, C++ template arguments and tensor maps."""

import ctypes
import pickle
import re
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import opweld as ow
from opweld.kernels.program import Program
from opweld.source.scan import scan

HERE = Path(__file__).parent

look = ow.op(
    "forms::look(float32[A, B, C] x, float32[A, B, C]! y, float? a = None) -> int64[5] seen",
    r"""
    struct Strides { int64_t x_stride0; int y_stride2; };
    typedef struct { const float* x; Strides strides; float* y; ow::Optional<float> a; short B, C; } Given;

    __global__ void look(const __grid_constant__ Given given, int64_t* seen, int A, int x_stride1) {
        const int B = given.B, C = given.C;
        for (int i = 0; i < A * B * C; ++i)
            given.y[i / C * C + i % C * given.strides.y_stride2] +=
                given.a.value_or(1) * given.x[i / C / B * given.strides.x_stride0 + i / C % B * x_stride1 + i % C];
        seen[0] = int64_t(given.x), seen[1] = given.strides.x_stride0, seen[2] = x_stride1;
        seen[3] = int64_t(given.y), seen[4] = given.strides.y_stride2;
    }""",
    grid=1,
    block=1,
)
LAYOUTS = {
    "dense": (lambda room: room.flatten()[:24].view(2, 3, 4), True),
    "sliced and misaligned": (lambda room: room[:2, :3, 1:5], True),
    "transposed": (lambda room: room[:3, :2, :4].transpose(0, 1), True),
    "expanded": (lambda room: room[0, 0, :4].expand(2, 3, 4), True),
    "with gaps in a row": (lambda room: room[:2, :3, ::2], False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_named_strides_spare_the_copy_and_describe_what_the_pointer_sees(layout, device):
    view, is_kept = LAYOUTS[layout]
    x, y = view(torch.randn(8, 8, 8, device=device)), torch.ones(2, 3, 8, device=device)[..., ::2]
    address, *strides, written, step = look(x, y, 2.0).tolist()
    assert (address == x.data_ptr(), strides) == (is_kept, list(x.stride()[:2]) if is_kept else [12, 4])
    assert (written == y.data_ptr(), step) == (False, 1)
    with ow.checked():
        look(x, y)
    assert_close(y, 1 + 3 * x)


def test_a_tensor_that_is_written_keeps_its_strides_too(device, compiled):
    x, room = torch.randn(1, 1, 4, device=device), torch.zeros(1, 1, 8, device=device)
    assert look(x, room[..., 1::2]).tolist()[3:] == [room.data_ptr() + 4, 2]
    compiled(lambda x, room: look(x, room[..., ::2]))(x, room)
    assert_close(room, x.repeat_interleave(2, -1))


move = ow.op(
    "forms::move(W[..., D] x) -> (W[..., D] out, int64[] address)",
    r"""
    __global__ void move(const uint4* x, int x_stride0, uint2* out, int64_t* address, int D) {
        const uint4 value = x[threadIdx.x * x_stride0 / D];
        out[2 * threadIdx.x] = {value.x, value.y}, out[2 * threadIdx.x + 1] = {value.z, value.w};
        if (!threadIdx.x) *address = int64_t(x);
    }""",
    grid=1,
    block="x_numel // D",
    types={"W": ("float16",)},
)


def test_raw_vectors_fit_any_dtype_and_rows_stay_aligned_for_them(device):
    room = torch.randn(240, device=device).half()
    for width, start, is_kept in ((24, 8, True), (24, 4, False), (20, 0, False)):
        x = room.view(-1, width)[:, start : start + 8]
        out, address = move(x)
        assert torch.equal(out, x) and (address.item() == x.data_ptr()) == is_kept


kernels = ow.Module(
    r"""
    #include <cuda.h>
    #include <opweld/tensor_map.h>
    #include "parameters.h"

    template <int Scale> struct Traits { static constexpr int scale = Scale; };

    template <typename P = Job<float>, typename Scaling = Traits<1>>
    __global__ void work(P job, int2 pair, __half2 halves) {
        const int i = threadIdx.x;
        const float sum = job.first + job.tag + job.shift.z + job.steps[1] + pair.y + __high2float(halves);
        if (i < job.count()) job.out[i] = Scaling::scale * job.x[i] + sum;
    }

    __global__ void widen(const __nv_fp8x2_e5m2* x, const int4* raw, __nv_fp8_e4m3 more, float* out) {
        *out = float2(*x).y + float(more) + raw->w;
    }

    struct Camera { float turn[2][3]; };
    __global__ void aim(Camera camera, float* out) { *out = camera.turn[1][0]; }

    __global__ void corner(const float* x, int x_stride0, float* out) { *out = x[x_stride0 + 1]; }

    __global__ void tile(const __grid_constant__ CUtensorMap map, int column, int row, float* out) {
    #if __CUDA_ARCH__ >= 900
        __shared__ alignas(128) float box[2 * 4];
        __shared__ uint64_t barrier;
        const unsigned to = __cvta_generic_to_shared(box), at = __cvta_generic_to_shared(&barrier);
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;"
                     "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 32;" :: "r"(at) : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" :: "r"(to), "l"(&map), "r"(column), "r"(row), "r"(at) : "memory");
        unsigned done = 0;
        for (int tries = 0; !done && tries < 1000; ++tries)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                         : "=r"(done) : "r"(at) : "memory");
        for (int i = 0; i < 8; ++i) out[i] = box[i];
    #else
        const auto& m = reinterpret_cast<const ow::abi::TensorMap&>(map);
        for (int r = 0; r < m.box[1]; ++r)
            for (int c = 0; c < m.box[0]; ++c)
                *out++ = column + c < m.sizes[0] ? ((float*)(m.data + (row + r) * m.strides[0]))[column + c] : 0;
    #endif
    }""",
    include_dirs=[HERE],
)
TRIPLED = ("work", ow.cxx("Job<float>"), ow.cxx("Traits<(2 + 1)>"))


def job(x, out, **changes):
    fields = {"first": 1, "x": x, "tag": 2, "extent": {"rows": 2, "columns": 3}, "shift": (0, 0, 4.5), "steps": [0, 8]}
    return fields | {"out": out} | changes


class Job(ctypes.Structure):
    _fields_ = (
        ("first", ctypes.c_short),
        ("x", ctypes.c_void_p),
        ("tag", ctypes.c_int8),
        ("extent", ctypes.c_int * 2),
        ("shift", ctypes.c_float * 3),
        ("steps", ctypes.c_int64 * 2),
        ("out", ctypes.c_void_p),
    )


def test_a_module_takes_a_dict_or_ctypes_for_a_struct_and_tuples_for_vectors(device):
    x, out = torch.randn(6, device=device), torch.zeros(2, 6, device=device)
    kernels.work[1, 8](job(x, out[0]), (0, 16), (0.0, 32))
    assert_close(out[0], x + 63.5)
    if device == "cuda" or not torch.cuda.is_available():  # with no tensor, a launch goes to the GPU
        kernels.work[1, 8](Job(1, x.data_ptr(), 2, (2, 3), (0, 0, 4.5), (0, 8), out[1].data_ptr()), (0, 16), (0, 32))
        assert_close(out[1], x + 63.5)


def test_template_arguments_in_cxx_and_a_struct_in_a_record(device):
    @ow.op("forms::worked(float32[6] x) -> float32[6] out", replay=True)
    def worked(x):
        kernels[TRIPLED][1, 8](job(x, out := torch.empty_like(x)), (0, 16), (0, 32))
        return out

    for x in torch.randn(2, 8, device=device)[:, :6]:
        assert_close(worked(x), 3 * x + 63.5)
    assert pickle.loads(pickle.dumps(TRIPLED)) == TRIPLED

    @ow.op("forms::addressed(float32[6] x) -> ()", replay=True)
    def addressed(x):
        kernels.work[1, 1](Job(), (0, 0), (0, 0))

    with pytest.raises(ow.Error, match="cannot pass addresses in a Job"):
        addressed(x)


def test_checked_mode_follows_a_structs_pointers():
    with ow.checked(), pytest.raises(ow.KernelError, match=r"element 5 of 'job\.x'"):
        kernels.work[1, 8](job(torch.ones(5), torch.ones(6)), (0, 0), (0, 0))


X = torch.ones(6)
MISLAID = type("Mislaid", (ctypes.Structure,), {"_fields_": (("first", ctypes.c_int), *Job._fields_[1:])})


@pytest.mark.parametrize(
    ("changed", "error", "message"),
    [
        ({"job": job(X, X, tags=1)}, TypeError, "'job' has no field 'tags'"),
        ({"job": job(X, X, extent={"rows": 1})}, TypeError, "lacks a value for extent.columns"),
        ({"job": job(X.half(), X)}, TypeError, "'job.x' is a pointer to float, which does not fit a 1-D float16"),
        ({"job": job(X, X, tag=200)}, ValueError, "'job.tag' is int8_t, which cannot hold 200"),
        ({"job": job(X, X, shift=(1, 2))}, TypeError, "field 'shift' must be 3 numbers of float32"),
        ({"job": X}, TypeError, "'job' must be a dict or a ctypes.Structure, got Tensor"),
        ({"job": (ctypes.c_int * 3)(), "pair": X}, TypeError, "'job' has 64 bytes in the source"),
        ({"job": MISLAID()}, TypeError, "'first' as 2 bytes at byte 0 in the source, but Mislaid has it as 4 at 0"),
        ({"pair": (1, 2.5)}, TypeError, "'pair' must be 2 numbers of int32"),
        ({"pair": (1, 2**40)}, ValueError, "'pair' is made of int32, which cannot hold"),
        ({"pair": 1}, TypeError, "'pair' must be a tuple or a ctypes.Structure, got int"),
        ({"more": 1}, TypeError, "expected 3 arguments, got 4"),
    ],
)
def test_bad_structs(changed, error, message):
    with ow.emulate(), pytest.raises(error, match=re.escape(message)):
        kernels.work[1, 1](*({"job": job(X, X), "pair": (0, 0), "halves": (0, 0)} | changed).values())


def test_an_ops_struct_names_only_what_the_signature_has():
    source = "struct P { const float* x; int n; }; __global__ void bad(P p) {}"
    with pytest.raises(ow.SignatureError, match="has the field 'n' in its parameter 'p', which forms::bad does not"):
        ow.op("forms::bad(float32[N] x) -> ()", source)
    with pytest.raises(ow.SignatureError, match=re.escape("'p' cannot be bound by its fields (x, N)")):
        ow.op("forms::bad(float32[N] x) -> ()", source.replace("int n", "int N : 7")).compile("sm_90")


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("struct P { int a, *b, c[2][3]; unsigned long d{1}; float e = f(1, 2); };", "a b c d e"),
        ("struct alignas(16) P final { alignas(8) int a; Pair<int, 2> b; public: int c; };", "a b c"),
        ("struct P { P() : a{1}, b(2) {} int a; bool operator<(P o) const { return 1; } int b; void f(); };", "a b"),
        ("struct P { enum { N = 2 }; enum class E { x }; E a; struct Q { int z; }; Q q; using I = int; };", "a q.z"),
        ("struct Q { int z; }; struct R { Q q, *p; }; using P = R;", "q.z p"),
        ("struct Q { int z; }; typedef struct Q P; template <class P2> struct S { int y; };", "z"),
        ("struct P; typedef struct P { int a; } P;", "a"),
        ("struct Q { int z; }; class P : public Q { public: ow::Tensor<float, 2> t; };", "z t"),
        ("#define MORE int b;\nstruct P { MORE int a; };", ""),
        ("struct P { FIELD(b); int a; };", ""),
        ("struct P { int a ALIGNED(16); int b; };", ""),
        ("struct P { = ; int a; };", ""),
        ("struct P { union { int a; float b; }; int c; };", ""),
        ("struct P { int (*f)(int); int a; };", ""),
        ("struct P : Unknown { int a; };", ""),
        ("namespace u { struct P { int a; }; } struct P { int b; };", ""),
        ("enum class P { a, b };", ""),
        ("struct P { P* next; int a;", "next"),
    ],
)
def test_fields_are_read_whole_or_not_at_all(text, paths):
    (function,) = scan("__global__ void k(int n, const P p, P* pointer) {}")
    found = Program.of(text, None, None, (), (), ()).structs(is_cuda=True).of(function)
    assert found == ({1: tuple(paths.split())} if paths else {})


def test_a_modules_kernel_that_names_a_stride_takes_gaps_there(device):
    x = torch.randn(4, 6, device=device)
    kernels.corner[1, 1](x[::2, 1:], 12, out := x.new_empty(1))
    assert out.item() == x[2, 2].item()
    with pytest.raises(ValueError, match="needs a contiguous tensor"):
        kernels.corner[1, 1](x[:, ::2], 6, out)


def test_checked_mode_finds_an_index_that_ignores_the_stride():
    x, out = torch.randn(4, 6), torch.empty(1)
    with ow.checked():
        kernels.corner[1, 1](x[:, :3], 6, out)
        assert out.item() == x[1, 1].item()
        with pytest.raises(ow.KernelError, match="read of element 4 of 'x', which lies in a gap"):
            kernels.corner[1, 1](x[:, :3], 3, out)


def test_a_matrix_in_a_struct_is_given_row_by_row(device):
    kernels.aim[1, 1]({"turn": [[1, 2, 3], [4, 5, 6]]}, out := torch.empty(1, device=device))
    assert out.item() == 4
    with pytest.raises(TypeError, match="field 'turn' must be 6 numbers of float32"):
        kernels.aim[1, 1]({"turn": [[1, 2], [3, 4, 5, 6]]}, out)


def test_a_module_takes_fp8(device):
    x, raw = torch.tensor([0, 1.5], device=device).to(torch.float8_e5m2), torch.full((8,), 2**-24, device=device).half()
    kernels.widen[1, 1](x, raw, 0.3, out := torch.empty(1, device=device))
    assert out.item() == 1.5 + 0.3125 + 0x10001
    with pytest.raises(TypeError, match="__nv_fp8_e5m2, which does not fit a 1-D float8_e4m3fn"):
        kernels.widen[1, 1](x.view(torch.float8_e4m3fn), raw, 0.3, out)
    with pytest.raises(ValueError, match="__nv_fp8_e4m3, which cannot hold 500"):
        kernels.widen[1, 1](x, raw, 500, out)


def test_a_tensor_map_follows_its_tensor_in_a_record_too(device):
    if device == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("tensor maps need sm_90")

    @ow.op("forms::tiled(float32[5, 12] x) -> float32[2, 4] out", replay=True)
    def tiled(x):
        kernels.tile[1, 1](ow.tensor_map(x[:, :6], (2, 4)), 4, 1, out := x.new_empty(2, 4))
        return out

    for x in torch.randn(2, 5, 12, device=device):
        assert torch.equal(tiled(x), torch.nn.functional.pad(x[1:3, 4:6], (0, 2)))
    with pytest.raises(TypeError, match="'map' is a CUtensorMap, which does not fit a 2-D float32 tensor"):
        kernels.tile[1, 1](x, 0, 0, x)


@pytest.mark.parametrize(
    ("x", "box", "options", "message"),
    [
        (torch.ones(4, 8), (4,), {}, "box to be 2 ints from 1 to 256"),
        (torch.ones(4, 8), (4, 2), {}, "last size is a multiple of 16 bytes, got 8"),
        (torch.ones(4, 6), (4, 4), {}, "strides that are multiples of 16 bytes, got [24]"),
        (torch.ones(4, 8).t(), (4, 4), {}, "a contiguous last dimension"),
        (torch.ones(0, 8), (4, 4), {}, "1 to 5 dimensions"),
        (torch.ones(4, 64), (4, 16), {"swizzle": 32}, "no wider than its swizzle"),
        (torch.ones(4, 8).int(), (4, 4), {"fill_nan": True}, "for fill_nan"),
    ],
)
def test_bad_tensor_maps(x, box, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ow.tensor_map(x, box, **options)


def test_bad_cxx():
    with pytest.raises(ValueError, match="one template argument"):
        ow.cxx("int>; void f<")
    with pytest.raises(TypeError, match=re.escape("C++ text goes in ow.cxx()")):
        kernels["work", "Traits<1>"]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_it_builds_for_a_gpu(arch):
    look.compile(arch)
    kernels.compile(*(TRIPLED if arch == "sm_80" else ["work"]), arch=arch)
    kernels.compile("widen" if arch == "sm_80" else "tile", arch=arch)


WORDS = "struct P Q a b int using typedef operator enum union public alignas ; ; { } ( ) [ ] < > , : :: = * 1".split()  # noqa: SIM905


@given(st.lists(st.sampled_from(WORDS), max_size=25))
def test_any_text_gives_fields_or_none(words):
    (function,) = scan("__global__ void k(P p) {}")
    text = f"struct P {{ {' '.join(words)} }};"
    for paths in Program.of(text, None, None, (), (), ()).structs(is_cuda=True).of(function).values():
        assert all(part.isidentifier() for path in paths for part in path.split("."))
