"""Entries with kernels, on the CPU and the GPU."""

import pickle
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import opweld as ow

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "registry" / "ops.yaml"
SOURCE = (HERE / "kernels.cu").read_text()


@pytest.fixture(scope="module")
def ops():
    return ow.load_registry(HERE / "kernels.yaml", strict=True, namespace="entries")


def test_example(device):
    example = ow.load_registry(EXAMPLE, strict=True)
    x, y = torch.rand(2, 8, 2048, dtype=torch.float16, device=device)
    assert isinstance(example.npu_add_custom, ow.Op)
    for call in (example.npu_add_custom, torch.ops.npu.npu_add_custom, torch.Tensor.npu_add_custom):
        assert torch.equal(call(x, y), x + y)
    with ow.checked():
        assert torch.equal(example.npu_add_custom(x[0], y[0]), x[0] + y[0])
    with pytest.raises(ValueError, match=r"npu::npu_add_custom: argument 'y'.*\[8, 2048\].*got \[2048\]"):
        example.npu_add_custom(x, y[0])


def test_example_builds_for_gpus():
    example = ow.load_registry(EXAMPLE, strict=True)
    for arch in ("sm_80", "sm_90"):
        example.npu_add_custom.compile(arch, T=torch.float16)


def test_overloads_defaults_and_keywords(ops, device):
    x, y = torch.randn(2, 5, 3, device=device)
    assert_close(ops.axpy(x), x + 1)
    assert_close(ops.axpy(x, y, alpha=3), x + 3 * y)
    assert_close(x.axpy(other=y, alpha=0.5), x + 0.5 * y)
    assert_close(torch.ops.entries.axpy.default(x.t(), y.t()), (x + y).t())
    for out in (torch.empty(0, device=device), torch.empty(3, 5, device=device).t()):
        assert ops.axpy(x, y, out=out) is out
        assert_close(out, x + y)
    with pytest.raises(ValueError, match="argument 'out'"):
        ops.axpy(x, y, out=torch.empty(4, device=device))


@pytest.mark.parametrize("alpha", [1j, 2**53 + 1])
def test_a_scalar_that_the_kernel_cannot_hold_is_refused(ops, alpha):
    with pytest.raises(ValueError, match="'alpha' must be exact as a float"):
        ops.axpy(torch.ones(2), alpha=alpha)


def test_in_place(ops, device):
    x, y = torch.randn(2, 6, device=device).clone().unbind()
    expected, version = x + 2 * y, x._version
    assert ops.axpy_(x, y, 2) is x
    assert_close(x, expected)
    assert x._version > version
    with pytest.raises(ow.Error, match="writes in place"):
        ops.axpy_(x, torch.ones_like(y, requires_grad=True))


def test_lists_and_optional_numbers(ops, device):
    x = torch.randn(9, device=device)
    assert_close(ops.polynomial(x), x)
    assert_close(ops.polynomial(x, [2, 0, -1]), 2 * x * x - 1)
    assert_close(ops.polynomial(x, [2, 0, -1], 0.25), (2 * x * x - 1).clamp(max=0.25))
    assert_close(ops.polynomial(x, []), torch.zeros_like(x))


def test_a_scalar_type_chooses_a_template(ops, device):
    x = 10 * torch.randn(7, device=device)
    assert_close(ops.cast(x, torch.int32), x.int())
    with pytest.raises(TypeError, match="'dtype' must be one of int32, float64, got int8"):
        ops.cast(x, torch.int8)


@pytest.mark.parametrize("name", ["add_bias", "add_bias_schema"])
def test_the_keywords_of_an_op(ops, device, name):
    x, bias = torch.randint(99, (3, 4), device=device).int(), torch.arange(4, device=device).int()
    assert_close(ops[name](x, bias), x + 10 * bias)
    with pytest.raises(ValueError, match="requires C <= 1024"):
        ops[name](x.new_zeros(1, 2000), x.new_zeros(2000))


def test_ragged_and_prefilled(ops, device):
    rows = [torch.randn(n, device=device) for n in (3, 0, 5)]
    assert_close(ops.row_sums(ow.Ragged.from_list(rows)), torch.stack([row.sum() for row in rows]))


def test_backward(ops, device):
    x, y = (torch.randn(2, 3, device=device, requires_grad=True) for _ in range(2))
    grad = torch.randn(2, 3, device=device)
    got = torch.autograd.grad(ops.scale(ops.product(x, y), 3), (x, y), grad)
    assert_close(got, (3 * grad * y, 3 * grad * x))
    with pytest.raises(ow.Error, match="has no backward"):
        ops.axpy(x).sum().backward()


def test_transforms_and_fake_tensors(ops):
    x = torch.randn(4, 3)
    assert_close(torch.vmap(lambda row: ops.axpy(row, alpha=2))(x), x + 2)
    with torch.autocast("cpu"):
        assert_close(ops.axpy(x, x.bfloat16()), x + x.bfloat16())
    assert_close(torch.vmap(torch.func.grad(lambda row: ops.scale(ops.product(row, row), 2).sum()))(x), 4 * x)
    meta = ops.cast(x.to("meta"), torch.int32)
    assert (meta.shape, meta.dtype) == (x.shape, torch.int32)


@pytest.mark.parametrize("batch", [2, 0])
def test_vmap_with_lists_and_dtypes(ops, batch):
    x = 9 * torch.randn(3, batch)
    assert_close(torch.vmap(lambda column: ops.polynomial(column, [2, 1]), 1)(x), 2 * x.t() + 1)
    assert_close(torch.vmap(lambda column: ops.cast(column, torch.int32), 1)(x), x.t().int())


def test_autocast_and_a_backward_reach_kernels_that_take_only_some_arguments(load):
    text = """
        custom:
          - func: product(Tensor rows, Tensor x, Tensor y, str note="") -> Tensor
            signature: (int64[M] rows, T[...] x, T[...] y) -> T[...] out
            source: k.cu
            backward: product_backward
          - {func: "product_backward(Tensor grad, Tensor x, Tensor y) -> (Tensor a, Tensor b)", source: k.cu}
    """
    product = load(text, k_cu=SOURCE.replace("grad_x", "a").replace("grad_y", "b")).product
    x, y = torch.randn(5, requires_grad=True), torch.randn(5, dtype=torch.bfloat16, requires_grad=True)
    with torch.autocast("cpu"):
        out = product(torch.arange(2), x, y)
    assert_close(out, x * y)
    assert_close(torch.autograd.grad(out.sum(), (x, y)), (y.float(), x.bfloat16()))


def test_numbers_in_lists_never_change_on_the_way(load):
    text = """
        custom:
          - func: f(Tensor x, int[] small, Scalar? limit) -> Tensor
            signature: (T[N] x, uint8[K] small, float64[]? limit) -> T[N] out
            cpu: k.cpp
    """
    f = load(text, k_cpp="void f() {}").f
    with pytest.raises(ValueError, match="'small' must fit in uint8, got -1"):
        f(torch.ones(1), [0, -1], None)
    with pytest.raises(ValueError, match="'limit' must be exact as a float"):
        f(torch.ones(1), [255], 2**53 + 1)


def test_an_overload_and_a_name_spelt_like_it_keep_their_own_kernels(load):
    text = """
        custom:
          - {func: "f.a(Tensor x, Scalar factor) -> Tensor", source: k.cu, entry: scale}
          - {func: "f__a(Tensor self, Scalar alpha) -> Tensor", cpu: k.cpp, entry: zero}
    """
    ops = load(text, k_cu=SOURCE, k_cpp="void zero(float* out) { *out = 0; }")
    assert (ops.f(torch.ones(1), 3).item(), ops.f__a(torch.ones(1), 3).item()) == (3, 0)


def test_compile(ops, device):
    def model(x, y):
        total = ops.axpy_(y.clone(), y, 2.0)
        return ops.scale(ops.product(x, ops.polynomial(total.axpy(alpha=2), [1, 1])), 5)

    x, y = torch.randn(6, device=device, requires_grad=True), torch.randn(6, device=device)
    result = torch.compile(model, backend="aot_eager", fullgraph=True)(x, y)
    assert_close(result, 5 * x * (3 * y + 3))
    assert_close(torch.autograd.grad(result.sum(), x)[0], 5 * (3 * y + 3))


def test_an_op_travels_to_another_process_with_its_backward(ops, python, tmp_path):
    (tmp_path / "op.pickle").write_bytes(pickle.dumps(ops.product))
    script = """
import pickle, torch
x = torch.tensor([3.0], requires_grad=True)
print(torch.autograd.grad(pickle.load(open("op.pickle", "rb"))(x, x), x)[0].item())
"""
    assert python(script).strip() == "6.0"


def test_loading_again_moves_old_handles_to_the_new_op(load, space):
    declared = "custom:\n- func: scale(Tensor x, float factor) -> Tensor\n"
    x = torch.randn(3)
    first = load(declared).scale
    overload = first.default
    with pytest.raises(ow.Error, match=r"scale has no implementation.*ops.yaml:2, add npu:.*source:.*cpu:"):
        first(x, 2)
    second = load(declared + "  source: k.cu", k_cu=SOURCE).scale
    load("custom:\n- func: scale(Tensor x, Scalar factor=4) -> Tensor\n  source: k.cu")
    for handle in (first, overload, getattr(torch.ops, space).scale):
        assert_close(handle(x), 4 * x)
    load("custom:\n- func: scale.other(Tensor x) -> Tensor")
    with pytest.raises(ow.Error, match="no longer defined"):
        overload(x)
    load(declared + "  source: k.cu")
    assert_close(second(x, 2), 2 * x)
    assert_close(first(x, 2), 2 * x)


def test_a_failed_strict_load_changes_nothing(load):
    text = "custom:\n- func: scale(Tensor x, float factor=2) -> Tensor\n  source: k.cu\n"
    scale = load(text, k_cu=SOURCE).scale
    with pytest.raises(ow.SignatureError, match="unknown key 'sorce'"):
        load(text.replace("=2", "=3") + "- func: other(Tensor x) -> Tensor\n  sorce: k.cu")
    assert scale(torch.ones(1)).item() == 2


def test_a_method_never_replaces_one_of_torchs(load):
    own = torch.Tensor.abs
    text = "custom:\n- func: abs(Tensor x) -> Tensor\n  variants: method\n- func: r_mine(Tensor x) -> Tensor\n"
    registry = load(text + "  variants: function, method", strict=False)
    assert torch.Tensor.abs is own
    assert [(problem.line, problem.name) for problem in registry.problems] == [(3, "abs")]
    with pytest.raises(ow.Error, match="r_mine has no implementation"):
        torch.ones(1).r_mine()
    load(text, strict=False)
    assert not hasattr(torch.Tensor, "r_mine")


def test_aten_ops_on_a_backend(python, tmp_path, device):
    """In a process of its own, since it replaces torch's kernels: with wrong ones, to tell them apart."""
    (tmp_path / "ops.yaml").write_text(f"""
backend: {device.upper()}
supported:
  - cos
  - {{func: hypot, source: k.cu, entry: difference, block: 1}}
autograd:
  - {{func: erf, source: k.cu, entry: twice, block: 1, backward: thrice}}
custom:
  - {{func: thrice(Tensor grad) -> Tensor, source: k.cu, block: 1}}
""")
    (tmp_path / "k.cu").write_text("""
__global__ void difference(const float* self, const float* other, float* out) { *out = *self - *other; }
__global__ void twice(const float* self, float* out) { *out = 2 * *self; }
__global__ void thrice(const float* grad, float* out) { *out = 3 * *grad; }
""")
    script = """
import sys, torch, opweld as ow
ow.load_registry("ops.yaml", strict=True)
x, y = (torch.tensor(value, device=sys.argv[1], requires_grad=True) for value in (5.0, 1.0))
results = [torch.hypot(x, y), x.erf(), (0 * x).cos()]
results += [torch.autograd.grad(result, x)[0] for result in results[:2]]
with torch.inference_mode():
    print([result.item() for result in [*results, x.erf()]])
try:
    torch.hypot(x, y.expand(2))
except ValueError as error:
    print(error)
"""
    # hypot keeps torch's own derivative, x / result.
    values, _, blame = python(script, device).splitlines()
    assert values == "[4.0, 10.0, 1.0, 1.25, 3.0, 10.0]"
    assert blame.endswith(f"ops.yaml:5 has replaced the {device.upper()} kernel of aten::hypot in this process")
