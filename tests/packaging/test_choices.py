"""What a wheel is built for, and the choice of its code for a machine."""

import random
import re

import pytest
import torch

import opweld as ow
from opweld.packaging import architectures, settings
from opweld.toolchain import bundle, machines


@pytest.mark.parametrize(
    "gpus, driver, expected",
    [
        (["sm_75"], 13000, []),
        (["sm_80"], 13000, ["sm_80", "compute_80"]),
        (["sm_89"], 13000, ["sm_86", "sm_80", "compute_80"]),
        (["sm_90"], 13000, ["sm_90a", "compute_90a", "compute_80"]),
        (["sm_103"], 13000, ["sm_100f", "compute_80"]),
        (["sm_120"], 13000, ["compute_80"]),
        (["sm_86", "sm_90"], 13000, ["compute_80"]),
        (["sm_80"], 12040, ["sm_80"]),
        (["sm_80"], 11080, []),
    ],
)
def test_code_for_a_gpu(gpus, driver, expected):
    targets = ["compute_80", "sm_80", "sm_86", "sm_90a", "compute_90a", "sm_100f"]
    code = [bundle.Binary("", "", ["cpu"]), *(bundle.Binary("", "", [target], 12080) for target in targets)]
    assert [each.targets[0] for each in machines.for_gpus(code, gpus, driver)] == expected


def test_flags_that_choose_instructions_are_dropped():
    given = ["-march=native", "-mavx512f", "-Xcompiler=-O2,-mfma", "-DA-mavx", "-maxrregcount=64", "-O3"]
    assert machines.portable(given) == ("-fPIC", "-fPIC", "-Xcompiler=-O2,-fPIC", *given[3:])


def test_the_flag_beats_the_setting_which_beats_the_environment(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "12.0 7.5+PTX;8.6")
    assert architectures.choose().names == ("sm_75", "compute_75", "sm_86", "sm_120", "compute_120")
    assert architectures.choose([], ["8.0"]).names == ("sm_80", "compute_80")
    assert architectures.choose(["sm_90a"], ["8.0"]).names == ("sm_90a", "compute_90a")
    assert architectures.choose(["cpu"]).names == ()
    with pytest.raises(ow.Error, match="'90' in --arch"):
        architectures.choose(["90"])
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert architectures.choose() == architectures.Architectures(("sm_80", "sm_90", "compute_90"), False)


@pytest.mark.parametrize(
    "text, message",
    [
        ("[tool.opweld]\narchitecture = []", "Did you mean 'architectures'"),
        ("[tool.opweld]\nlater = []", "this opweld has architectures and modules"),
        ("[tool.opweld]\narchitectures = [8.0]", "list of strings"),
        ("[tool.opweld]\narchitectures = ['９.０']", "unknown architecture '９.０' in"),
        ("[tool.opweld]\nmodules = ['my_ops/kernels.py']", "dotted module names"),
        ("[[tool.opweld]]\narchitectures = []\nmodules = []", "in one table"),
        ("\ufeff[tool.opweld]", "no byte-order mark"),
        pytest.param("a = " + "[" * 5000, "cannot read", id="deep"),
    ],
)
def test_a_bad_setting(tmp_path, text, message):
    (tmp_path / "pyproject.toml").write_text(text, encoding="utf-8")
    with pytest.raises(ow.Error, match=message):
        architectures.choose(setting=settings.read(tmp_path).architectures)


SETTINGS = '[project]\nname = "a"\n[tool.opweld]\narchitectures = ["8.0", "sm_90a+PTX"]\nmodules = ["a.b"]\n'
WORDS = [*"[]{}.,=#'\"\\ \n\0é²９", "[[", "]]", "true", "inf", "1979-05-27", "{a = 1}", "[[]]", '"\\ud800"', "cpu"]
WORDS += ["native", "tool = 1\n", "opweld", "9" * 5000, "0x" + "f" * 5000, "[" * 2000, "{a=" * 2000, "a." * 300]


@pytest.mark.parametrize("count", [1000, pytest.param(100_000, marks=pytest.mark.long)])
def test_fuzzed_settings_give_architectures_or_our_own_error(tmp_path, count):
    rng = random.Random(count)
    accepted = 0
    for _ in range(count):
        parts = re.findall(rng.choice((r"(?s)\w+|.", r'(?s)".*?"|\[".*?\]|\w+|.')), SETTINGS)
        for _ in range(rng.choice((1, 1, 2, 4))):
            at = rng.randrange(len(parts))
            parts[at : at + rng.choice((0, 1))] = rng.choice(([], [rng.choice(WORDS)], rng.choices(parts)))
        (tmp_path / "pyproject.toml").write_bytes("".join(parts).encode(rng.choice(["utf-8"] * 30 + ["utf-16"])))
        try:
            names = architectures.choose(setting=settings.read(tmp_path).architectures).names
        except ow.Error:
            continue
        assert all(re.fullmatch(r"(sm|compute)_[1-9][0-9]{1,2}[af]?", name) for name in names)
        accepted += 1
    assert count / 10 < accepted < count * 0.9


@pytest.mark.parametrize("variants", [[1], {"N": 4}, {"N": ()}, {"T": "float32"}, {"N": (0.5,)}])
def test_bad_variants_of_a_module(variants):
    with pytest.raises(TypeError, match="variants"):
        ow.Module("void f() {}", variants=variants)
