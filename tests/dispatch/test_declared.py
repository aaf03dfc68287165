import inspect
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import opweld as ow
from opweld.signature.dtypes import DTYPES

EMPTY = "__global__ void f() {}"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_floating_dtypes(scale, device, dtype):
    x = torch.randn(7, 111, device=device).to(dtype)
    assert_close(scale(x), x * 2, rtol=0, atol=0)
    assert_close(torch.ops.fixtures.scale(a=0.5, x=x), x / 2)
    assert_close(scale(a=3, x=x), x * 3)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_every_dtype_compiles(scale, arch):
    from opweld.toolchain import cache

    scale.compile(arch)
    assert sum(entry.label == f"fixtures::scale for {arch}" for entry in cache.entries()) >= 4


def test_other_dtypes(device):
    dtypes = ("int8", "uint8", "int16", torch.int32, "int64", "bool", "complex64")
    flip = ow.op(
        "t::flip(W[N] x) -> W[N] out",
        "template <class W> __global__ void flip(W* out, int N, const W* x) {"
        "  if (threadIdx.x < N) out[threadIdx.x] = x[N - 1 - threadIdx.x]; }",
        types={"W": dtypes},
    )
    for dtype in dtypes:
        x = torch.arange(5, device=device).to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
        assert_close(flip(x), x.flip(0))
    with pytest.raises(TypeError, match=r"t::flip: argument 'x' must be one of int8, .*got float32"):
        flip(torch.ones(1, device=device))


def test_dtype_codes_are_torchs():
    for name, dtype in DTYPES.items():
        op = ow.op(f"t::zeros(int n) -> {name}[n] out = 0", cpu="void zeros() {}")
        assert (op(2).dtype, op(2).element_size()) == (getattr(torch, name), dtype.size)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 1)])
def test_scalars_and_empty_tensors(scale, device, shape):
    assert_close(scale(torch.ones(shape, device=device)), torch.full(shape, 2.0, device=device))


def test_any_layout_gives_the_same_values(product, device):
    base = torch.randn(6, 8, device=device)
    negative = torch.randn(5, dtype=torch.complex64, device=device).conj().imag
    for x in (base.t(), base[::2, 1:], base[0].expand(3, 8), base.flatten()[1:], negative):
        assert_close(product(x, x), x * x)


def test_a_pointer_is_aligned_and_a_view_is_not_copied(device):
    where = ow.op(
        "t::where(float32[N] x, float32[N, M] y) -> int64[5] out",
        """__global__ void where(const float4* x, ow::Tensor<const float, 2> y, int64_t* out) {
            out[0] = int64_t(x) % 16; out[1] = int64_t(y.data()); out[2] = y.size(1); out[3] = y.stride(1);
            out[4] = y(2, 1); }""",
        grid=1,
        block=1,
    )
    y = torch.arange(6.0, device=device).view(2, 3).t()
    assert where(torch.ones(4, device=device)[1:], y).tolist() == [0, y.data_ptr(), 2, 3, 5]


def test_optional_arguments_prefill_and_several_results(device):
    stats = ow.op(
        "t::stats(T[N] x, T[N]? bias = None, bool twice = False) -> (acc(T)[] total = 0, int32[2] seen = -1)",
        """template <typename T> __global__ void stats(const T* x, const T* bias, bool twice, long N,
                                                        ow::acc_t<T>* total, unsigned* seen) {
            if (threadIdx.x < N) atomicAdd(total, (float(x[threadIdx.x]) + (bias ? float(bias[0]) : 0)) * (1 + twice));
            if (threadIdx.x == 0) seen[0] = N; }""",
        threads="N",
    )
    x = torch.ones(5, dtype=torch.float16, device=device)
    assert [r.tolist() for r in stats(x)] == [5, [5, -1]]
    assert stats(x, x, twice=True)[0].item() == 20
    assert stats(x)[0].dtype == torch.float32
    assert [r.tolist() for r in stats(x[:0])] == [0, [-1, -1]]


def test_launch_geometry_and_value_templates(device):
    probe = ow.op(
        "t::probe(T[N, C] x, bool flag) -> int32[9] out",
        """namespace inner { template <int C, typename T, int Twice = 2 * C, bool flag = false>
        __global__ void kernel(int* out) {
            extern __shared__ char bytes[];
            if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x + threadIdx.y) return;
            bytes[C * sizeof(T) * 8000 - 1] = flag;
            int seen[] = {int(gridDim.x), int(gridDim.y), int(gridDim.z), int(blockDim.x), int(blockDim.y), C, Twice,
                          bytes[C * sizeof(T) * 8000 - 1], WIDTH};
            for (int i = 0; i < 9; ++i) out[i] = seen[i]; } }""",
        entry="kernel",
        grid=("cdiv(N, 4)", 2, "x_numel // N"),
        block=(8, "C"),
        shared="C * sizeof(T) * 8000",
        defines={"WIDTH": 17},
        variants={"C": (2, 3)},
    )
    assert probe(torch.ones(9, 3, device=device), True).tolist() == [3, 2, 3, 8, 3, 3, 6, 1, 17]
    assert probe(torch.ones(1, 2, device=device), False).tolist() == [1, 2, 2, 8, 2, 2, 4, 0, 17]
    with pytest.raises(ValueError, match=r"the grid, x_numel // N, divides by zero"):
        probe(torch.ones(0, 2, device=device), False)
    with pytest.raises(ValueError, match="shared memory"):
        probe(torch.ones(1, 9, device=device), False)


def test_an_op_with_no_tensor_takes_a_device(device):
    iota = ow.op(
        "t::iota(int n) -> int64[n] out",
        "__global__ void iota(long long* out, int n) { if (threadIdx.x < n) out[threadIdx.x] = threadIdx.x; }",
    )
    assert_close(iota(4, device=device), torch.arange(4, device=device))
    assert_close(torch.ops.t.iota(4), torch.arange(4))
    with pytest.raises(ValueError, match="is -1, and cannot be negative"):
        iota(-1)
    with pytest.raises(RuntimeError, match=r"alloc|memory"):
        iota(2**50, device=device)


def test_cpu_source_runs_unless_emulating(device):
    which = ow.op(
        "t::which(float32[N] x) -> int32[] out",
        "__global__ void which(int* out) { if (!threadIdx.x) *out = 1; }",
        cpu="void which(int* out) { *out = 2; }",
    )
    x = torch.ones(1, device=device)
    assert which(x).item() == (2 if device == "cpu" else 1)
    with ow.emulate():
        assert which(x).item() == 1
    assert which(x.cpu()).item() == 2


WRONG = {
    "dtype": (lambda x: (x, x.double()), TypeError, r"'y' must be float32 \(T, from 'x'\), got float64"),
    "integer": (lambda x: (x.long(), x), TypeError, "'x' must be one of float32, .* got int64"),
    "shape": (lambda x: (x, x[:1]), ValueError, r"'y' must be T\[...\], so shape \[2, 3\].* from 'x'.* got \[1, 3\]"),
    "rank": (lambda x: (x, x[0]), ValueError, r"'y' must be .* got \[3\]"),
    "list": (lambda x: (x, [1.0]), TypeError, "'y' must be a tensor, .* got list"),
    "none": (lambda x: (x, None), TypeError, "'y' must be .* got None"),
    "missing": (lambda x: (x,), TypeError, "missing 1 required positional argument: 'y'"),
    "sparse": (lambda x: (x, x.to_sparse()), (ValueError, RuntimeError), "dense|Sparse"),
}


@pytest.mark.parametrize(("make", "error", "message"), WRONG.values(), ids=WRONG)
def test_wrong_arguments(product, device, make, error, message):
    with pytest.raises(error, match=message) as caught:
        product(*make(torch.ones(2, 3, device=device)))
    assert product.name in str(caught.value)


def test_wrong_scalars(device):
    narrow = ow.op("t::narrow(float32[N] x, int k, float a) -> ()", "__global__ void narrow(int k, float a) {}")
    x = torch.ones(1, device=device)
    narrow(x, -(2**31), math.inf)
    for k, a, error, message in [
        (1.5, 1, TypeError, "'k' must be an int, got float"),
        (1, "1", TypeError, "'a' must be a float, got str"),
        (2**31, 1, ValueError, "'k' is int32_t, which cannot hold 2147483648"),
        (2**64, 1, ValueError, "'k' must fit in 64 bits"),
        (1, 1e39, ValueError, "'a' is float, which cannot hold"),
    ]:
        with pytest.raises(error, match=message):
            narrow(x, k, a)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_scalar_rounds_as_torch_does(dtype):
    put = ow.op("t::put(T[] x, float a) -> T[] out", cpu="template <class T> void put(T a, T* out) { *out = a; }")
    x = torch.zeros((), dtype=dtype)
    for a in [0.0, -0.0, 2049.0, 2051.0, 65504.0, 6e-8, 2e-8, -math.inf, *torch.randn(50).mul(10).tolist()]:
        assert put(x, a).view(torch.int16) == torch.tensor(a).to(dtype).view(torch.int16), a


def test_more_elements_than_an_int_counts(device):
    last = """__global__ void last(ow::Tensor<const uint8_t, 1> x, INDEX x_numel, int64_t* out) {
        *out = x_numel + x(x_numel - 1); }"""
    x = torch.ones(1, dtype=torch.uint8, device=device).expand(2**31 + 5)
    define = lambda index: ow.op("t::last(uint8[N] x) -> int64[] out", last, defines={"INDEX": index})  # noqa: E731
    assert define("int64_t")(x).item() == 2**31 + 6
    with pytest.raises(ValueError, match=r"'x_numel' is int32_t, which cannot hold 2147483653.*int64_t"):
        define("int")(x)


@pytest.mark.parametrize(
    "where", [pytest.param("cpu", marks=pytest.mark.long), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_every_one_of_2_to_the_31_elements(scale, where):
    out = scale(torch.ones(2**31 + 5, dtype=torch.float16, device=where))
    assert (out.min().item(), out.max().item()) == (2, 2)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("const double* x", "'x' is a pointer to double, which does not fit a 1-D float32 tensor"),
        ("const int* x", "does not fit"),
        ("ow::Tensor<float, 2> x", r"ow::Tensor<float, 2>"),
        ("float x", "does not fit"),
        ("int a", "does not fit a float"),
        ("float* N", "does not fit an int"),
        ("const float* out", "could never be written"),
    ],
)
def test_a_parameter_that_does_not_fit(device, parameters, message):
    name = f"t::mismatch{abs(hash(parameters))}"
    op = ow.op(f"{name}(float32[N] x, float a) -> float32[N] out", f"__global__ void f({parameters}) {{}}", entry="f")
    with pytest.raises(ow.SignatureError, match=message):
        op(torch.ones(0, device=device), 1.0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": "__global__ void g() {}"}, r"defines no function 'f' \(it has: g\)"),
        ({"source": "__global__ void f(float* outt) {}"}, "Did you mean 'out'"),
        ({"source": "__global__ void f(float*) {}"}, "does not name its parameter 1"),
        ({"source": "template <class U> __global__ void f() {}"}, "'U', which is not a type variable"),
        ({"source": "__global__ void f(float* x) {} __global__ void f(float* out) {}"}, "overloaded"),
        ({"cpu": EMPTY}, "plain C"),
        ({"source": EMPTY, "variants": {"N": (1,)}}, "no template value"),
        ({"source": EMPTY, "defines": {"N": 1}}, "already a define"),
        ({"cpu": "void f() {}", "grid": 1}, "need a source"),
    ],
)
def test_a_definition_that_does_not_fit(settings, message):
    with pytest.raises(ow.SignatureError, match=message):
        ow.op("t::f(float32[N] x) -> float32[N] out", **settings)


@pytest.mark.parametrize("name", ["aten::add", "aten::brand_new", "t::name", "load_library::f", "quantized::add"])
def test_torchs_own_names_are_refused(name):
    with pytest.raises(ow.SignatureError, match="already uses"):
        ow.op(f"{name}(float32[N] x) -> ()", EMPTY, entry="f")


def test_swapped_grid_and_block(device):
    swapped = ow.op("t::swapped(float32[N] x) -> ()", EMPTY, entry="f", grid=256, block="cdiv(N, 256)")
    with pytest.raises(ValueError, match=r"1024 threads.*swapped"):
        swapped(torch.ones(10**6, device=device))


def expressions(leaves):
    return st.recursive(
        st.sampled_from(leaves),
        lambda inner: st.tuples(inner, inner).flatmap(
            lambda pair: st.sampled_from(
                [
                    "({} + {})",
                    "({} - {})",
                    "({} * {})",
                    "({} // {})",
                    "({} % {})",
                    "cdiv({}, {})",
                    "min({}, {})",
                    "max({}, -{})",
                ]
            ).map(lambda form: form.format(*pair))
        ),
        max_leaves=6,
    )


@settings(max_examples=80)
@given(expressions(["a", "b", "r", "3"]), expressions(["a", "b", "0"]), *[st.integers(-9, 9)] * 3)
def test_the_runtime_reckons_as_python_does(left, right, a, b, r):
    condition = f"b == 0 or not -2 <= {left} < {right} and a != 1"
    op = ow.op("t::reckon(int a, int b, float r) -> int32[] out = 1", cpu="void reckon() {}", requires=condition)
    try:
        holds = eval(condition, {"a": a, "b": b, "r": r / 2, "cdiv": lambda x, y: -(-x // y)})
    except ZeroDivisionError:
        holds = False
    if holds:
        assert op(a, b, r / 2).item() == 1
    else:
        with pytest.raises(ValueError, match=rf"t::reckon requires .*b = {b}"):
            op(a, b, r / 2)


def test_in_place_writes_back(add_into, device, route):
    base = torch.zeros(4, 6, device=device)
    route(add_into)(base[:, ::2], base[:, 1::2] + 1)
    route(add_into)(base[:, 1::2], base[:, ::2])
    assert base.eq(1).all()


@settings(max_examples=300)
@given(data=st.data())
def test_in_place_is_refused_exactly_when_memory_overlaps(add_into, data):
    sizes = data.draw(st.lists(st.integers(1, 3), max_size=3))
    layout = st.tuples(st.tuples(*[st.integers(0, 7)] * len(sizes)), st.integers(0, 9))
    layouts = [data.draw(layout), data.draw(layout)]
    memory = torch.zeros(64)
    written, read = (torch.arange(64).as_strided(sizes, *one).flatten().tolist() for one in layouts)
    acc, x = (memory.as_strided(sizes, *one) for one in layouts)
    if len(set(written)) < len(written) or set(written) & set(read):
        with pytest.raises(ValueError, match="'acc' is written in place, but overlaps"):
            add_into(acc, x)
    else:
        assert add_into(acc, x) is None


def test_help(scale):
    assert str(inspect.signature(scale)) == "(x, a=2.0)"
    assert scale.signature == "fixtures::scale(T[...] x, float a = 2.0) -> T[...] out"
    assert scale.signature in scale.__doc__
    assert scale.signature in repr(scale)


def test_memory_that_does_not_read_as_it_lies(scale, route):
    """Twice, since the runtime remembers what it has seen."""
    x = torch.tensor([1 + 2j, 3 - 4j])
    for _ in range(2):
        assert route(scale)(x.imag).tolist() == [4, -8]
        assert route(scale)(x.conj().imag).tolist() == [-4, 8]
        assert route(scale)(torch._efficientzerotensor(2)).tolist() == [0, 0]


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_wrapper_that_outlived_its_transform(scale, needs_gradient, capfd):
    escaped = []
    torch.func.grad(lambda x: escaped.append(x + 1) or x.sum())(torch.ones(2, requires_grad=needs_gradient))
    assert scale(escaped[0]).tolist() == [4, 4]
    assert not capfd.readouterr().err


def test_without_torchs_one_unstable_function(python):
    """The runtime looks for it through libtorch_cpu here, which does not have it."""
    script = """
import os, torch, opweld as ow
from opweld import _native
_native.load_torch(os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.so"))
twice = ow.op(
    "twice(float32[] x) -> float32[] y",
    cpu="void twice(const float* x, float* y) { *y = 2 * *x; }",
    backward=lambda grad_y: {"x": twice(grad_y)},
)
x = torch.ones((), requires_grad=True)
twice(x).backward()
print(twice._kernels._forward.shortcut(x), twice(x.detach()).item(), x.grad.item())
"""
    assert python(script) == "NotImplemented 2.0 2.0\n"
