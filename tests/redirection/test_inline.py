"""`ow.load_inline`, and torch's ways to build at run time when they are redirected."""

import importlib
import inspect
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension
from torch.utils.cpp_extension import load as imported_earlier

import opweld as ow

CUDA = r"""
__global__ void twice_kernel(const float* x, float* out, int n) {
    if (threadIdx.x < n) out[threadIdx.x] = 2 * x[threadIdx.x];
}
torch::Tensor twice(torch::Tensor x) {
    TORCH_CHECK(x.is_cuda() && x.dim() == 1, "a vector, please");
    auto out = torch::empty_like(x);
    twice_kernel<<<1, 32>>>(x.data_ptr<float>(), out.data_ptr<float>(), x.size(0));
    return out;
}"""
CPP = "torch::Tensor twice(torch::Tensor x);"
MISSPELT = """
int one() { return 1; }
int two() { return one() + uno(); }
"""


def line_of(words):
    return next(i for i, line in enumerate(Path(__file__).read_text().split("\n"), 1) if words in line)


def load(function=ow.load_inline, **more):
    return function("inline_twice", [CPP], CUDA, functions={"twice": 'Doubles "x".'}, **more)


def test_it_has_torchs_parameters():
    ours, theirs = (inspect.signature(each).parameters.values() for each in (ow.load_inline, cpp_extension.load_inline))
    assert {(p.name, p.default) for p in theirs} <= {(p.name, p.default) for p in ours}
    assert [p.name for p in ours][:15] == [p.name for p in theirs][:15]


def test_it_runs_and_a_second_load_builds_nothing(device, capsys):
    module = load()
    assert module.twice(torch.arange(3.0, device=device)).tolist() == [0, 2, 4]
    assert 'Doubles "x".' in module.twice.__doc__
    with pytest.raises(RuntimeError, match="a vector, please"):
        module.twice(torch.ones(1, 1, device=device))
    builds = ow.cache.builds()
    with ow.redirect():
        again = load(cpp_extension.load_inline, verbose=True)
        assert again.twice(torch.ones(1).cuda()).item() == 2
    assert "building" not in capsys.readouterr().out
    assert [b for b in ow.cache.builds() if "inline_twice" in b.label and b not in builds] == []


def test_an_error_names_the_line_of_python():
    with pytest.raises(ow.CompileError, match=rf"^{__file__}:{line_of('uno()')}\b.*uno"):
        ow.load_inline("inline_misspelt", MISSPELT, functions="two")


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"cpp_sources": Path("a.cpp")}, TypeError, "cpp_sources is a string or a list of strings"),
        ({"cpp_sources": "", "functions": 3}, ValueError, "functions is a name"),
        ({"cpp_sources": "", "functions": [], "sycl_sources": "x"}, ValueError, "does not build SYCL"),
    ],
)
def test_bad_arguments(given, error, words):
    with pytest.raises(error, match=words):
        ow.load_inline("inline_bad", **given)


def test_torchs_load_and_its_private_kin(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    binding = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }'
    (source := tmp_path / "twice.cu").write_text(f"#include <torch/extension.h>\n{CUDA}\n{binding}")
    with ow.redirect():
        folder = cpp_extension._get_build_directory("jit_twice", verbose=False)
        with pytest.raises(ImportError):
            cpp_extension._import_module_from_library("jit_twice", folder, True)
        modules = [
            imported_earlier("jit_twice", [str(source)]),
            importlib.import_module("jit_twice"),
            cpp_extension._jit_compile("jit_twice", [source], *[None] * 5, folder, False, None, None, True, False),
            cpp_extension._import_module_from_library("jit_twice", folder, True),
        ]
        assert [each.twice(torch.ones(1, device="cuda")).item() for each in modules] == [2] * 4
    assert list(tmp_path.rglob("*.so")) == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, tensors say where they are")
def test_python_that_branches_on_the_device_afterwards_gets_the_kernels_results():
    text = """
    #include <torch/extension.h>
    __global__ void two(float* x) { *x = 2; }
    torch::Tensor made(torch::Tensor x) {
        auto out = x.clone();
        if (x.is_cuda()) two<<<1, 1>>>(out.data_ptr<float>());
        else *out.data_ptr<float>() = 1;
        return out;
    }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("first", &made), m.def("second", &made); }"""
    module = ow.load_inline("branching", "", text)

    def demanding(x):
        y = module.first(x)
        if not y.is_cuda:
            raise ValueError
        return y.item()

    def branching(x):
        y = module.second(x)
        return (y / 2 if x.is_cuda else y).item()

    with ow.redirect():
        x = torch.zeros(1, device="cuda")
        assert (demanding(x), branching(x)) == (1, 1)
