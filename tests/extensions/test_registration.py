import contextlib
from pathlib import Path

import pytest
import torch

import opweld as ow

SOURCES = sorted(Path(__file__).with_name("registered").iterdir())


@pytest.fixture(scope="module")
def ops():
    assert Path(ow.load_extension("registered", SOURCES, ["-O0"], is_python_module=False)).is_file()
    return torch.ops.registered


@pytest.fixture(params=[contextlib.nullcontext, ow.checked])
def mode(request):
    with request.param():
        yield


def test_an_op_with_only_a_cuda_kernel_takes_cpu_tensors(ops, device, mode):
    x = torch.tensor([3.0, 1], device=device)
    assert ops.gpu_only(x, 2).tolist() == ops.scale(x).tolist() == [6, 2]
    assert ops.sorted_scale(x, 2).tolist() == ops.boxed(x, 2).tolist() == [2, 6]


def test_its_own_cpu_kernel_wins_unless_the_kernels_are_forced(ops):
    assert ops.either(torch.ones(1), 2).item() == 1002
    for forced in (ow.emulate, ow.checked):
        with forced():
            assert ops.either(torch.ones(1), 2).item() == 2


def test_checked_mode_sees_an_ops_kernel(ops):
    with ow.checked(), pytest.raises(ow.KernelError, match=r"kernels\.cu:\d+.*write of element 2"):
        ops.sorted_scale(torch.ones(3), 2, 1)


def test_an_autograd_kernel_that_calls_its_op(ops, device, mode):
    x = torch.rand(3, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: ops.scale(x, a=3), x)
    assert torch.autograd.gradgradcheck(lambda x: ops.scale(x, a=3), x)


def test_an_autograd_function_inside_an_op(ops, device, mode):
    x, y = (torch.rand(4, dtype=torch.float64, device=device, requires_grad=True) for _ in "xy")
    product, signs = ops.product(x, y, [2, 2])
    assert torch.equal(product, (x * y).view(2, 2))
    assert not signs.requires_grad
    for other in (y, y.detach(), None):
        assert torch.autograd.gradcheck(lambda x, y: ops.product(x, y, [2, 2])[0], (x, other))


def test_schemas_are_taken_from_functions(ops):
    expected = "registered::product(Tensor _0, Tensor? _1, int[] _2) -> (Tensor, Tensor)"
    assert str(ops.product.default._schema) == expected
    assert ops.rank(torch.ones(1, 1), "rank ") == "rank 2"
    assert ops.first([torch.ones(1), torch.zeros(1)]).item() == 1
    assert torch.Tag.pt2_compliant_tag in ops.scale.default.tags


def test_meta_and_autocast_kernels(ops):
    made = ops.scale(torch.ones(2, 3, device="meta"))
    assert (made.shape, made.is_meta) == ((2, 3), True)
    with pytest.raises(NotImplementedError, match="register_fake"):
        ops.gpu_only(torch.ones(1, device="meta"), 2)
    with torch.autocast("cpu"):
        assert ops.scale(torch.ones(1, dtype=torch.bfloat16)).dtype == torch.float32


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles(ops, dynamic):
    x = torch.ones(3, requires_grad=True)
    compiled = torch.compile(lambda x: ops.scale(x.sin(), a=3), backend="aot_eager", fullgraph=True, dynamic=dynamic)
    torch.testing.assert_close(torch.autograd.grad(compiled(x).sum(), x)[0], 3 * x.cos())


def test_a_custom_class(ops):
    counter = torch.classes.registered.Counter(4)
    assert (counter.step(), ops.count_of(counter)) == (5, 5)


def test_loading_again_replaces_an_op_and_another_extension_may_not(tmp_path):
    source = tmp_path / "again.cpp"

    def load(name, function):
        source.write_text(f'#include <torch/library.h>\nTORCH_LIBRARY(again, m) {{ m.def("f", {function}); }}')
        ow.load_extension(name, source, ["-O0"], is_python_module=False)

    load("again", "[] { return 1.5; }")
    old = torch.ops.again.f
    assert old() == 1.5
    load("again", "[](int64_t n) { return n + 1; }")
    assert torch.ops.again.f(1) == old(1) == 2
    with pytest.raises(ow.Error, match="again::f, which is already defined by the extension again"):
        load("other", "[] { return 1.5; }")
    assert old(1) == 2
