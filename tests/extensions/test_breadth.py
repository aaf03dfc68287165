"""The light headers that are made by rule from what torch ships."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import opweld as ow
from opweld.frontends.extension import schemas, torch_headers
from opweld.frontends.extension.build import NeedsTorchHeaders, build
from opweld.frontends.extension.sources import Extension
from opweld.frontends.extension.targets import LIGHT, Cpu, Gpu
from opweld.toolchain import host

pytestmark = pytest.mark.filterwarnings("error:.*is built on torch's own headers")

FOLDER = Path(__file__).with_name("breadth")
MODULE = "#include <torch/extension.h>\nPYBIND11_MODULE(any, m) {}\n"


@pytest.fixture(scope="module")
def host_side():
    return ow.load_extension("operations", FOLDER / "operations.cpp", ["-O0"])


@pytest.fixture(scope="module")
def kernels():
    return ow.load_extension("kernels", FOLDER / "kernels.cu")


@pytest.fixture(params=[contextlib.nullcontext, pytest.param(ow.checked, marks=pytest.mark.long)])
def mode(request):
    return request.param


def test_operations_are_torchs(host_side, mode):
    x = torch.rand(3, 4)
    image = x.view(1, 1, 3, 4)
    expected = [
        x.div(0.25, rounding_mode="floor"),
        x.std(unbiased=False),
        x.norm(3, 1, True),
        x.sum(0),
        x.cummax(1).indices,
        x @ x.t(),
        F.conv2d(image, torch.ones(2, 1, 2, 2), padding=(1, 0)),
        F.avg_pool2d(image, 2),
        x.where(x > 0.5, 3),
        x.index_put((torch.tensor([2, 0]),), x[1], True),
        x[:, 1:],
        (x * x).mean(),
        image.repeat_interleave(2, 2),
        torch.fft.rfft(x),
        x.norm(),
        (x + 2).clamp(max=2.5),
        (x + 1).digamma(),
        torch.eye(2, 3, dtype=torch.float64),
        torch.tensor([0]),
        torch.zeros(2),
        torch.tensor([[1.5, 2], [3, 4]]),
        x * (1 + 2j),
    ]
    with mode():
        torch.testing.assert_close(host_side.operations(x), expected)


def test_out_forms_write_and_return_their_arguments(host_side):
    x, product, values, where = torch.rand(3, 4), torch.empty(0), torch.empty(3), torch.empty(3, dtype=torch.int64)
    assert host_side.into(x, product, values, where) is product
    torch.testing.assert_close([product, -values, where], [x @ x.t() * x[0, 0], *x.max(1)])


def test_a_result_may_be_undefined(host_side):
    x = torch.rand(3, 4, requires_grad=True)
    expected = torch.autograd.grad(F.layer_norm(x, [4]), x, x)[0]
    torch.testing.assert_close(host_side.partial_gradients(x.detach()), (expected, None, None), rtol=1e-3, atol=1e-3)


def test_functional(host_side):
    x = torch.rand(1, 2, 3, 4)
    expected = [
        F.pad(x, (1, 2, 0, 1), "reflect"),
        F.pad(x, (1, 1), value=5),
        F.interpolate(x, (5, 7), mode="bilinear", align_corners=True),
        F.normalize(x, 1, -1),
        x.softmax(2),
        F.conv2d(x, x[:, :, :2], None, 2, (1, 2)),
        F.max_pool2d(x, 2, 1),
        F.unfold(x, (2, 3)),
        (x - F.gelu(x)).square().sum(),
    ]
    torch.testing.assert_close(host_side.functional(x), expected)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (torch.ones(1), torch.ones(1).int(), "argument #1 'a' to have the same type as tensor for argument #2 'b'"),
        (torch.ones(1), torch.ones(4)[::2], r"non-contiguous tensor for argument #2 'b' \(while .* for check\)"),
        (torch.ones(1, 1), torch.ones(1), "Expected 1-dimensional tensor, but got 2-dimensional"),
        (torch.ones(3), torch.ones(1), r"Check failed: a.numel\(\) < 3 \(3 vs. 3\) too many"),
        (torch.ones(1), torch.ones(0), r"Check failed: b.numel\(\) empty: \[0\]"),
    ],
)
def test_checks(host_side, a, b, message):
    with pytest.raises(RuntimeError, match=message):
        host_side.check(a, b)


def test_logging_and_determinism(host_side, capfd, monkeypatch):
    host_side.check(torch.ones(2), torch.ones(1))
    assert re.fullmatch(r"\[W \S*operations.cpp:\d+\] two of Float\n", capfd.readouterr().err)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    with pytest.raises(RuntimeError, match="check does not have a deterministic implementation"):
        host_side.check(torch.ones(1), torch.ones(1))


def test_a_blob_is_freed_with_its_last_view(host_side):
    before = host_side.freed()
    view = host_side.counted(3)[1:]
    assert (view.tolist(), host_side.freed()) == ([2, 4], before)
    del view
    assert host_side.freed() == before + 1
    with pytest.raises(ValueError, match="null pointer"):
        host_side.null()


@pytest.mark.parametrize("name", ["e5m2", "e4m3fn", "e5m2fnuz", "e4m3fnuz"])
def test_8_bit_floats_round_as_in_torch(host_side, name):
    dtype = getattr(torch, f"float8_{name}")
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16).float()
    if name == "e4m3fn":  # versions of torch differ on whether it saturates
        x = x[~(x.abs() > 464)]
    expected = x.to(dtype).float().expand(2, -1)
    torch.testing.assert_close(host_side.converted(x, dtype), expected, rtol=0, atol=0, equal_nan=True)


def test_small_values_pass_both_ways(host_side):
    expected = torch.randn(3, generator=torch.Generator().manual_seed(3))
    assert host_side.noise(torch.Generator().manual_seed(3)).equal(expected)
    with pytest.raises(TypeError, match=r"expected torch\.Generator"):
        host_side.noise(3)
    assert host_side.twice(torch.tensor(1 + 2j)) == 2 + 4j
    assert host_side.placed(expected, torch.device("cpu")) == torch.device("cpu")
    options = "TensorOptions(dtype=Float, device=cpu, requires_grad=false)"
    assert host_side.printed(torch.tensor([1.5])) == f"tensor([1.5000]) {options} 1.5 Contiguous CPU"


def test_torchs_aids_for_kernels(kernels, device, mode):
    x = torch.randn(9, 12, device=device).t()[::2]
    with mode():
        torch.testing.assert_close(kernels.summary(x), torch.stack([x.sum(), x.max(), x.min()]))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_numbers_and_the_allocator(kernels, device, mode, dtype):
    z = torch.rand(20, dtype=dtype, device=device) - (0.5 + 0.5j)
    a = z * (z.conj() + (1 + 2j))
    with mode():
        got = kernels.formula(z)
    torch.testing.assert_close(got, (-a).exp() / z + a.sqrt() * a.abs() - a**2 + a.sin() * a.cos())


def test_philox_state_follows_the_seed_and_moves_on(kernels, device):
    x = torch.ones(1, device=device)
    torch.manual_seed(5)
    first, second = kernels.state(x, None).tolist(), kernels.state(x, None).tolist()
    assert first != second
    assert kernels.state(x, torch.Generator(device).manual_seed(5)).tolist() == first
    assert kernels.state(x, torch.Generator(device).manual_seed(6)).tolist() != first


def test_blas(kernels, device, mode):
    a, b = torch.rand(3, 5, device=device), torch.rand(4, 5, device=device)
    with mode():
        torch.testing.assert_close(kernels.products(a, b), [2 * a @ b.t(), a.t() @ a[:, 0]])


def test_only_what_is_named_is_generated():
    assert schemas.code(["nothing_of_torchs"]) == schemas.Code("", "")
    assert set(re.findall(r"(\w+)\(const Tensor& ow_self", schemas.code(["cumsum"]).functions)) == {"cumsum"}


def test_a_header_that_only_the_compiler_finds(tmp_path):
    (tmp_path / "hidden.h").write_text("""#include <ATen/Dispatch.h>
    int width(at::Tensor x) {
        return AT_DISPATCH_ALL_TYPES_AND(at::kHalf, x.exp().scalar_type(), "width", [] { return sizeof(scalar_t); });
    }""")
    (tmp_path / "a.cpp").write_text("#include HIDDEN\n" + MODULE.replace("{}", '{ m.def("width", width); }'))
    module = ow.load_extension("hidden", tmp_path / "a.cpp", ["-O0", '-DHIDDEN="hidden.h"'])
    assert module.width(torch.ones(1).half()) == 2


def test_torchs_inline_helpers_serve_wherever_this_torch_keeps_them(tmp_path):
    (tmp_path / "a.cpp").write_text("""
        #include <torch/extension.h>
        #include <ATen/NumericUtils.h>
        #include <ATen/cuda/detail/IntegerDivider.cuh>
        #include <c10/util/MathConstants.h>
        double all(double x) {
            for (const int i : c10::irange(3)) x += i;
            return x + at::_isnan(x) + c10::is_negative(-1) + c10::pi<double> +
                   at::cuda::detail::IntDivider<unsigned>(3).div(7);
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("all", all); }""")
    assert ow.load_extension("inline_helpers", tmp_path / "a.cpp").all(0.5) == pytest.approx(6.5 + torch.pi)


def test_a_name_that_the_real_header_has_is_a_gap(tmp_path):
    (tmp_path / "a.cpp").write_text("#include <ATen/cudnn/Handle.h>\n" + MODULE + "cudnnHandle_t handle;")
    with pytest.raises(NeedsTorchHeaders, match="cudnnHandle_t"):
        build(Extension.of("gap", tmp_path / "a.cpp"), Cpu())


@pytest.mark.long
@pytest.mark.long
def test_a_device_lambda_and_functional_need_no_flag_or_include(tmp_path, needs_nvcc):
    (tmp_path / "each.cu").write_text("""
        #include <torch/extension.h>
        template <class F> __global__ void each(F f) { f(); }
        void one(at::Tensor x) {
            float* data = std::invoke([&] { return x.data_ptr<float>(); });
            each<<<1, 1>>>([=] __device__() { *data = 1; });
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("one", one); }""")
    assert build(Extension.of("each", tmp_path / "each.cu"), Gpu(("sm_80",))).is_file()


def test_the_kernels_build_for_a_gpu(needs_nvcc):
    assert build(Extension.of("kernels", FOLDER / "kernels.cu"), Gpu(("sm_80",))).is_file()


@pytest.mark.long
@pytest.mark.parametrize("suffix", [".cpp", ".cu"])
def test_every_header_can_be_included(tmp_path, suffix):
    names = {str(path.relative_to(folder)) for folder in torch_headers.FOLDERS for path in folder.rglob("*.*h")}
    wanted = [
        name for name in names if re.fullmatch(torch_headers.HEADER, name) and (suffix == ".cu" or name.endswith(".h"))
    ]
    wanted = [name for name in wanted if not re.match(r"ATen/ops/(?!sum)", name)]  # those are all alike
    assert len(wanted) > 1000
    (source := tmp_path / f"all{suffix}").write_text(
        "".join(f"#include <{name}>\n" for name in sorted(wanted)) + MODULE
    )
    assert build(Extension.of("all_headers", source), Cpu()).is_file()


@pytest.mark.long
def test_every_operation_compiles(tmp_path):
    names = set(re.findall(r"^- func: (\w+)", schemas.FILE.read_text(), re.MULTILINE))
    calls = " ".join(f"{name}() {name}_out() {name}_outf()" for name in names)
    (source := tmp_path / "all.cpp").write_text(MODULE + f"#if 0\n{calls}\n#endif\n")
    ow.load_extension("all_operations", source, ["-O0"])


@pytest.mark.long
def test_the_standard_headers_are_those_that_torch_brings():
    def reached(header, *folders):
        command = [*host.find().command, "-std=c++20", "-M", "-x", "c++", *(f"-I{each}" for each in folders), header]
        return set(re.findall(r"/c\+\+/[\w.]+/(\w+)\s", subprocess.check_output(command, text=True)))

    real = reached(torch_headers.find("torch/all.h"), *torch_headers.FOLDERS)
    assert "vector" in real
    assert real - reached(LIGHT / "opweld/light/standard.h") == set()
