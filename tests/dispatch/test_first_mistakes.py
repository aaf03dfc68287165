"""What people write on their first day: it works, or the error says what to write instead."""

import pydoc
import warnings

import numpy as np
import pytest
import torch

import opweld as ow


@pytest.fixture(scope="module")
def repeat():
    return ow.op("first::repeat(float32[N] x, int k, bool flip = False) -> float32[N * k] out")(
        lambda x, k, flip: (x.flip(0) if flip else x).repeat(k)
    )


@pytest.mark.parametrize("x_needs_one", [False, True])
def test_a_scalar_never_swallows_a_gradient(scale, x_needs_one):
    x, a = torch.ones(2, requires_grad=x_needs_one), torch.nn.Parameter(torch.tensor(3.0))
    with pytest.raises(TypeError, match="'a' must be a float, got a Tensor that requires a gradient"):
        scale(x, a)
    assert scale(x, a.detach()).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("scalars", "message"),
    [
        ((torch.tensor(2.5),), "'k' must be an int, got a Tensor of torch.float32"),
        ((np.float32(2.5),), "'k' must be an int, got float32"),
        ((np.array(2.5),), "'k' must be an int, got a Tensor of torch.float64"),
        ((2, None), "'flip' must be a bool, got NoneType"),
    ],
)
def test_a_scalar_is_not_converted_with_a_loss(repeat, scalars, message):
    with pytest.raises(TypeError, match=message):
        repeat(torch.ones(2), *scalars)


def test_scalars_from_numpy_torch_and_tracers_still_fit(repeat):
    x = torch.tensor([1.0, 2.0])
    assert repeat(x, np.int32(2), np.True_).tolist() == [2, 1, 2, 1]
    assert repeat(x, torch.tensor(2)).tolist() == [1, 2, 1, 2]
    assert torch.fx.symbolic_trace(lambda x: repeat(x, x.shape[0]))(x).tolist() == [1, 2, 1, 2]


def test_a_nested_tensor_is_pointed_to_ragged(scale):
    with pytest.raises(TypeError, match=r"'x' must be a dense tensor.*from_nested"):
        scale(ow.Ragged.from_list([[1.0], [2.0, 3.0]]).to_nested())


def test_a_gradient_cut_to_integers_is_refused():
    op = ow.op("first::cut(T[N] x) -> T[N] out", backward=lambda grad_out: {"x": (grad_out / 2).long()})(
        lambda x: x / 2
    )
    with pytest.raises(ow.Error, match=r"'x' must be torch\.float32, got torch\.int64"):
        op(torch.ones(2, requires_grad=True)).sum().backward()


def test_a_launch_may_name_defines_and_c_types():
    reverse = ow.op(
        "first::reverse(int32[N] x) -> int32[N] out",
        """__global__ void reverse(const int* x, int* out) {
            extern __shared__ int tile[];
            tile[threadIdx.x] = x[blockIdx.x * TILE + threadIdx.x];
            __syncthreads();
            out[blockIdx.x * TILE + threadIdx.x] = tile[TILE - 1 - threadIdx.x];
        }""",
        defines={"TILE": 3},
        grid="cdiv(N, TILE)",
        block=("TILE", np.int64(1)),
        shared="TILE * sizeof(int)",
    )
    with ow.checked():
        assert reverse(torch.arange(6, dtype=torch.int32)).tolist() == [2, 1, 0, 5, 4, 3]


def test_a_module_is_no_endless_sequence(source):
    module = ow.Module(source)
    assert repr(module) == "<opweld module with scale, product, add_into>"
    for mistake in (lambda: next(iter(module)), lambda: module[1, 32], lambda: module[()]):
        with pytest.raises(TypeError, match="indexed by name"):
            mistake()
    with pytest.raises(TypeError, match="not iterable"):
        iter(module.add_into)


def test_a_launch_written_as_template_arguments(source):
    with pytest.raises(ow.CompileError, match="add_into is not a template, but was given <1, 32>"):
        ow.Module(source).compile("add_into", 1, 32)


def test_an_architecture_given_as_a_number(scale):
    with pytest.raises(ValueError, match="like 'sm_90', got '90'"):
        scale.compile(90)


@pytest.mark.parametrize("index", [True, None, 1.0, (slice(None), 0)])
def test_an_index_that_a_ragged_does_not_take(index):
    with pytest.raises(TypeError, match="indexed by a row's number"):
        ow.Ragged.from_list([[1], [2, 3]])[index]


def test_ragged_from_reversed_arrays():
    assert ow.Ragged.from_list([np.arange(3)[::-1]]).tolist() == [[2, 1, 0]]
    assert ow.Ragged.from_counts(torch.arange(3), np.array([2, 1])[::-1]).tolist() == [[0], [1, 2]]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: ow.Ragged(torch.ones(1), None), ValueError, "offsets must be a row of integers, got None"),
        (lambda: ow.Ragged.from_list([{1: 2}]), TypeError, "row 0 must be a list"),
        (lambda: ow.Ragged.from_padded(np.ones((2, 2)), pad=0), TypeError, "takes a tensor, got ndarray"),
        (lambda: ow.Ragged.from_list([[1]]).to_padded(None), ValueError, "cannot hold the pad value None"),
    ],
)
def test_ragged_names_what_it_cannot_take(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.gpu
def test_a_data_loader_pins_a_ragged():
    (rows,) = torch.utils.data.DataLoader([[1.0], [2.0, 3.0]], 2, collate_fn=ow.Ragged.from_list, pin_memory=True)
    assert rows.values.is_pinned() and rows.offsets.is_pinned()
    assert rows.tolist() == [[1], [2, 3]] and rows.longest == 2


def test_check_names_a_wrong_reference_or_argument(scale):
    x = torch.ones(2)
    with pytest.raises(AssertionError, match="gives 1 results, but the reference 2"):
        ow.testing.check(scale, lambda x: (2 * x, x.sum()), x)
    with pytest.raises(TypeError, match=r"arguments of fixtures::scale.*missing a required argument: 'x'"):
        ow.testing.check(scale, lambda x: 2 * x)
    with pytest.raises(TypeError, match="the reference is a function"):
        ow.testing.check(scale, 2 * x, x)


def test_check_takes_an_in_place_method_as_the_reference(add_into):
    ow.testing.check(add_into, torch.Tensor.add_, torch.ones(3), torch.arange(3.0))
    with pytest.raises(AssertionError, match="'acc' after the call differs"):
        ow.testing.check(add_into, torch.Tensor.sub_, torch.ones(3), torch.arange(3.0))


@pytest.mark.parametrize(
    ("signature", "source", "settings", "message"),
    [
        ("f(T[N] x, double eps) -> ()", "", {}, "write this scalar as 'float'"),
        ("f(T[N] x!) -> ()", "", {}, r"before the name: T\[N\]! x"),
        ("f(T[N] x) -> ()", "__device__ void f() { int i = threadIdx.x; }", {}, "not marked __global__"),
        ("f(T[N] x) -> int64[K] keep", "", {}, r"Write \?K"),
        ("__global__ void f() {}", "f(T[N] x) -> ()", {}, "signature comes first"),
        ("f(T[N] x) -> ()", "__device__ void g() {} __global__ void f_kernel() {}", {}, "entry='f_kernel'"),
        ("f(T[N] x) -> ()", "__global__ void g() {} __global__ void f_kernel() {}", {}, "entry='f_kernel'"),
        ("f(T[N] x) -> ()", "template <class scalar_t> __global__ void f() {}", {}, r"it has: T\). Give both one"),
        ("f(T[N] x) -> ()", "template <int TILE> __global__ void f() {}", {}, "Add `int TILE` to the signature"),
        ("f(T[N] x) -> ()", "__global__ void f() {}", {"grid": 1, "threads": 32}, "one block are block="),
        ("f(T[N] x) -> ()", "__global__ void f() {}", {"grid": "rows"}, "There are: N, x_numel"),
    ],
)
def test_a_definition_is_told_its_remedy(signature, source, settings, message):
    with pytest.raises(ow.SignatureError, match=message):
        ow.op(signature, source, **settings)


@pytest.mark.parametrize(
    ("slip", "error", "message"),
    [
        (lambda m, x: m.scale[torch.float32][1, 4](x), TypeError, r'module\["scale", x.dtype'),
        (lambda m, x: m["scale<float>"], TypeError, r'module\["name", x.dtype\]'),
        (lambda m, x: m.scal, AttributeError, "Did you mean 'scale'"),
        (lambda m, x: m.add_into[1, 4](x, x, x_numel=4), TypeError, "add_into: .* by position, got x_numel="),
        (lambda m, x: m.add_into(acc=x), TypeError, "by position, got acc="),
        (lambda m, x: ow.device_info("cpu"), TypeError, "device_info takes a tensor"),
        (lambda m, x: ow.uses_cuda_source(x.device), TypeError, "uses_cuda_source takes a tensor"),
    ],
)
def test_a_launch_is_told_its_remedy(source, slip, error, message):
    with pytest.raises(error, match=message):
        slip(ow.Module(source), torch.ones(4))


def test_a_launch_takes_a_subclass_only_if_it_has_memory(source):
    kernels, x = ow.Module(source), torch.ones(4)
    kernels.add_into[1, 4](x.as_subclass(type("Mine", (torch.Tensor,), {})), torch.ones(4), 4)
    assert x.tolist() == [2] * 4
    with torch._subclasses.FakeTensorMode(), pytest.raises(ValueError, match="launch from inside an op's host side"):
        kernels.add_into[1, 4](torch.ones(4), torch.ones(4), 4)


def test_a_write_that_the_signature_does_not_declare(source):
    op = ow.op("first::add_into(float32[N] acc, float32[N] x) -> ()", source)
    with pytest.warns(UserWarning, match=r"T\[N\]! acc") as warned:
        op(torch.ones(2), torch.ones(2))
    assert [warning.filename for warning in warned] == [__file__]


def test_a_finding_shows_the_launch():
    op = ow.op("first::by_block(float32[N] x) -> float32[N] y", "__global__ void by_block(float* y) { y[300] = 0; }")
    with ow.checked(), pytest.raises(ow.KernelError, match=r"grid \(2, 1, 1\), the block \(256, 1, 1\) and 0 bytes"):
        op(torch.ones(300))


def test_numpy_scalars_under_compile(repeat, scale):
    x = torch.tensor([1.0, 2.0])
    compiled = torch.compile(lambda k: repeat(scale(x, 1 / np.sqrt(4)), k), backend="aot_eager")
    assert compiled(np.int64(2)).tolist() == [0.5, 1, 0.5, 1]
    with pytest.raises(TypeError, match="'k' must be an int"):
        compiled(np.float64(2.5))
    learned = torch.nn.Parameter(torch.tensor(3.0))
    with pytest.raises(TypeError, match="requires a gradient"):
        torch.compile(lambda: scale(x, learned), backend="aot_eager")()


def test_a_bool_and_a_default_need_no_variants():
    op = ow.op("first::f(float32[] x, bool A, int K = 4) -> ()", "template <bool A, int K> __global__ void f() {}")
    requests = op._definition.forward.builds.requests("cpu", {})
    assert [request.template for request in requests] == [
        ("0", "4"),
        ("1", "4"),
    ]


def test_help_shows_the_op_and_not_its_class(scale):
    text = pydoc.render_doc(scale, renderer=pydoc.plaintext)
    assert scale.signature in text
    assert "__reduce__" not in text


@pytest.mark.parametrize(
    ("body", "given", "remedy", "message"),
    [
        ("__shared__ float s[8];", {"block": 8}, {"grid": "N"}, "uses __shared__, but .* each element of 'y'"),
        ("int row = blockIdx.y;", {}, {"threads": "N"}, "uses blockIdx.y, but has the default launch"),
        ("extern __shared__ float s[];", {"grid": 1}, {"shared": 0}, "Set shared=, in bytes"),
    ],
)
def test_a_forgotten_launch_is_warned_of(body, given, remedy, message):
    definition = "first::f(float32[N] x) -> float32[N] y", f"__global__ void f() {{ {body} }}"
    with pytest.warns(UserWarning, match=message) as warned:
        ow.op(*definition, **given)
    assert [warning.filename for warning in warned] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ow.op(*definition, **given, **remedy)


def test_dynamic_shared_memory_is_told_from_static():
    signature = "first::f(float32[N] x) -> float32[N] y"
    with pytest.warns(UserWarning, match="Set shared="):
        ow.op(signature, "extern __shared__ float s[]; __global__ void f() { s[0] = 1; }", threads="N")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ow.op(signature, 'extern "C" __global__ void f() { __shared__ float s[4]; }', threads="N")
