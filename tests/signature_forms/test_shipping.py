"""The forms in a registry, a pickle and a wheel."""

import os
import pickle
import zipfile

import pytest
import torch

import opweld as ow
from opweld.pytorch import handles

FILES = {
    "settings.h": "struct Settings { ow::Optional<float> more; int xs_len; };\n",
    "kernels.cu": r"""
        #include "settings.h"
        template <typename O>
        __global__ void firsts(ow::TensorList<const float> xs, Settings s, ow::Random generator, O* out) {
            for (int i = 0; i < s.xs_len; ++i) out[i] = O(*xs.data(i) + s.more.value_or(generator.uniform(i)));
        }
        template <typename P>
        __global__ void count(P settings, int* out) { *out = settings.xs_len; }""",
    "ops.yaml": """
custom:
  - func: >-
      firsts(List[float32[N]] xs, float? more = None, dtype O = float16, Generator? generator = None) -> O[xs_len] out
    types: {O: [float16]}
    source: kernels.cu
    grid: 1
    block: 1
  - func: by_schema(Tensor[] xs, *, float? more=None, ScalarType O=half, Generator? generator=None) -> Tensor
    signature: (List[float32[N]] xs, float? more, dtype O, Generator? generator) -> O[xs_len] out
    tags: nondeterministic_seeded
    types: {O: [float16]}
    source: kernels.cu
    entry: firsts
    grid: 1
    block: 1
""",
}
XS = [torch.ones(2), torch.full((2,), 3.0)]


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def test_a_registry_by_signature_and_by_schema(tmp_path):
    write(tmp_path, FILES)
    ops = ow.load_registry(tmp_path / "ops.yaml", strict=True, namespace="forms_listed")
    assert ops.firsts(XS, 0.5).tolist() == ops.by_schema(XS, more=0.5).tolist() == [1.5, 3.5]
    drawn = [op(XS, generator=torch.Generator().manual_seed(1)) for op in (ops.firsts, ops.by_schema)]
    assert torch.equal(*drawn) and drawn[0].dtype == torch.float16 and not torch.equal(drawn[0], ops.firsts(XS))
    twice = torch.compile(lambda xs: (ops.by_schema(xs), ops.by_schema(xs)), backend="aot_eager", fullgraph=True)
    assert not torch.equal(*twice(XS))


def test_a_registry_takes_batch(tmp_path):
    entry = 'custom:\n  - func: k(float32[B] x) -> float32[B] out\n    cpu: k.cpp\n    batch: "{}"\n'
    write(tmp_path, {"k.cpp": "void k(float* out, int B) { for (int i = 0; i < B; ++i) out[i] = B; }"})
    write(tmp_path, {"good.yaml": entry.format("B"), "bad.yaml": entry.format("N")})
    ops = ow.load_registry(tmp_path / "good.yaml", strict=True, namespace="forms_batched")
    assert torch.vmap(ops.k)(torch.ones(2, 3)).tolist() == [[6] * 3] * 2
    with pytest.raises(ow.Error, match="names 'N', which no argument has"):
        ow.load_registry(tmp_path / "bad.yaml", strict=True, namespace="forms_unbatched")


def test_a_registry_takes_a_backward_through_a_write(tmp_path):
    entries = """
custom:
  - {func: "triple_(Tensor(a!) x) -> Tensor(a!)", cpu: k.cpp, backward: triple_backward}
  - {func: "triple_backward(Tensor grad) -> Tensor", cpu: k.cpp}
"""
    source = (
        "void triple_(float* x) { *x *= 3; } void triple_backward(const float* grad, float* out) { *out = 3 * *grad; }"
    )
    write(tmp_path, {"ops.yaml": entries, "k.cpp": source})
    ops = ow.load_registry(tmp_path / "ops.yaml", strict=True, namespace="forms_written")
    leaf = torch.ones(1, requires_grad=True)
    ops.triple_(hidden := 2 * leaf)
    assert (hidden.item(), torch.autograd.grad(hidden, leaf)[0].item()) == (6, 6)


def test_an_op_travels_whole():
    op = ow.op(
        "forms::sent(T[B] x, dtype O = float64) -> O[B] out", batch="B", jvp=lambda tangent_x: {"out": 2 * tangent_x}
    )(lambda x, O: 2 * x.to(O))  # noqa: E741
    sent = pickle.dumps(op)
    handles.undefine(op.name)
    out, tangent = torch.func.jvp(pickle.loads(sent), (XS[0],), (XS[1],))
    assert (out.dtype, out.tolist(), tangent.tolist()) == (torch.float64, [2, 2], [6, 6])


@pytest.mark.long
def test_a_wheel_runs_them_with_no_compiler(tmp_path, python):
    package = """
from pathlib import Path
import opweld as ow
ops = ow.load_registry(Path(__file__).with_name("ops.yaml"), strict=True, namespace="shipped")
count = ow.Module(Path("kernels.cu"))["count", ow.cxx("Settings")]
"""
    write(tmp_path / "project", {"pyproject.toml": '[project]\nname = "shipped"\nversion = "1.0"\n'})
    write(tmp_path / "project" / "shipped", FILES | {"__init__.py": package})
    python("from opweld.cli import main; main()", "build", tmp_path / "project", TORCH_CUDA_ARCH_LIST="9.0")
    (wheel,) = (tmp_path / "project" / "dist").iterdir()
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = """
import shipped, torch
shipped.count[1, 1]({"more": None, "xs_len": 7}, out := torch.zeros(1, dtype=torch.int32))
print(shipped.ops.firsts([torch.ones(2)], 0.5).item(), out.item())
"""
    path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    assert python(script, PYTHONPATH=path, CXX="/no/compiler", OPWELD_CACHE_DIR=tmp_path / "unused") == "1.5 7\n"
    assert not (tmp_path / "unused").exists()
