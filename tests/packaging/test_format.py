"""Wheels of the first release go on running. format1/ holds the text of one, which is never edited."""

import hashlib
import importlib
import json
import platform
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import opweld as ow
from opweld import _native
from opweld.backends import prebuilt
from opweld.backends.cuda import CudaBackend
from opweld.cli.commands import app
from opweld.packaging import collect, project
from opweld.toolchain import bundle, machines
from opweld.toolchain.request import INCLUDE

FORMAT1 = Path(__file__).with_name("format1")
on_its_machine = pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample was built on x86-64")


@pytest.fixture
def site(tmp_path, monkeypatch):
    shutil.copytree(FORMAT1 / "frozen", tmp_path / "frozen")
    for ptx in tmp_path.rglob("*.ptx"):  # stored without its final NUL, as text
        ptx.write_bytes(ptx.read_bytes() + b"\0")
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path.resolve()
    for name in [name for name in sys.modules if name.partition(".")[0] == "frozen"]:
        del sys.modules[name]


@on_its_machine
def test_every_function_finds_its_code_and_is_called_as_it_was_built(site):
    found = set()
    for wanted in collect.collect(site, ()).wanted:
        held = bundle.read(Path(wanted.request.source.file + bundle.SUFFIX))
        assert held.obstacle is None
        item = prebuilt._find(wanted.request, held)
        found.add(item.identity["function"])
        if wanted.on_gpu:
            (code,) = machines.for_gpus(item.code, ["sm_90"], 13000)
            assert code.image["symbol"].encode() in held.data(code)
            assert code.image["parameters"] == list(CudaBackend("sm_90").build(wanted.request).facts["parameters"])
        else:
            assert machines.for_cpu(item.code)
    assert found == {"weigh<__half, 2>", "fill<int64_t, 1>", "clear", "put<float>"}


@on_its_machine
@pytest.mark.gpu
def test_its_ptx_runs(site, monkeypatch):
    if torch.cuda.get_device_capability() < (8, 0) or machines.driver_version() < 13000:
        pytest.skip("the sample's PTX needs CUDA 13, and its machine code for sm_75 is left out")
    monkeypatch.setattr(CudaBackend, "build", lambda *_: pytest.fail("it was built from source"))
    frozen, listed = map(importlib.import_module, ("frozen", "frozen.listed"))
    weights = torch.tensor([[1, 2], [3, 4]], dtype=torch.float16, device="cuda").t()
    rows = ow.Ragged.from_list([torch.tensor([9.0, 5.0]), torch.tensor([7.0])]).to("cuda")
    assert frozen.weigh(weights, rows, 0.5, True).tolist() == [151.5, 281.5]
    assert listed.put(torch.zeros(1, device="cuda"), 4).item() == 4
    out = torch.zeros(1, dtype=torch.int64, device="cuda")
    frozen.fill[1, 1](out)
    assert out.item() == 1


def test_its_extension_is_imported_and_built_from_its_sources(site, monkeypatch):
    monkeypatch.setattr(machines, "for_cpu", lambda code: [])
    assert importlib.import_module("frozen.extension").stepped(torch.ones(5)) == 16


def members(header, name):
    """The data members of a struct, the values of an enum, or what an alias or a constant stands for."""
    text = re.sub(r"//.*|^#.*", "", (INCLUDE / header).read_text(), flags=re.MULTILINE)
    if alias := re.search(rf"(?:using|constexpr int) {name} = (.*?);", text, re.DOTALL):
        return [" ".join(alias[1].split())]
    opening = re.search(rf"\b(struct|enum class) {name}\b[^;{{]*{{", text)
    text, bodies = text[opening.end() :], 1
    while bodies:  # of member functions, innermost first
        closing = text.index("}")
        text, bodies = re.subn(r"\{[^{}]*\}", "@;", text, count=1) if "{" in text[:closing] else (text[:closing], 0)
    parts = text.split(";" if opening[1] == "struct" else ",")
    return [" ".join(part.split()) for part in parts if part.strip() and "@" not in part]


def test_what_built_code_shares_with_the_runtime_only_grows():
    for header, declarations in json.loads((FORMAT1 / "interface.json").read_text()).items():
        for name, first in declarations.items():
            now = members(header, name)
            grows = name in ("Runtime", "Host") or f"enum class {name}" in (INCLUDE / header).read_text()
            kept = now[: len(first)] if grows and _native.ABI_VERSION > 1 else now
            assert kept == first, (
                f"wheels were built against {name} of {header} as format1/interface.json has it. Only a table of "
                "functions or an enum may change, by growing at its end, and abi.h's version must rise with that"
            )
    assert bundle.OLDEST_ABI == 1


def test_fields_that_a_later_release_adds_are_ignored(tmp_path):
    contents = (
        '{"abi":1,"items":[{"code":[{"cuda":0,"file":"a.so","image":null,"later":1,"sha256":"0","targets":["cpu"]}],'
        '"headers":{},"identity":{},"include_dirs":[null],"later":1}],"later":1,"machine":"vax"}'
    )
    seal = hashlib.sha256(contents.encode()).hexdigest()
    (tmp_path / "manifest.json").write_text(f'{{"format": 1, "sha256": "{seal}", "contents": {contents}}}')
    held = bundle.read(tmp_path)
    assert held.items == [bundle.Item({}, [bundle.Binary("a.so", "0", ["cpu"])], [None])]
    assert "for vax machines" in held.obstacle


def test_template_arguments_keep_their_spelling():
    module = ow.Module("template <typename... A> __global__ void k() {}")
    names = "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
    entry = module[("k", *(getattr(torch, name) for name in names))]
    assert prebuilt.identity(module._builds.request(entry._instance, True, True))["function"] == (
        "k<bool, uint8_t, int8_t, int16_t, int32_t, int64_t, uint16_t, uint32_t, uint64_t, __half, __nv_bfloat16, "
        "float, double>"
    )


@pytest.mark.parametrize("option, kind", [([], "wheel"), (["--sdist"], "sdist"), (["--editable"], "editable")])
def test_the_commands_that_a_projects_build_backend_gives(monkeypatch, option, kind):
    calls = []
    monkeypatch.setattr(project, "build", lambda *arguments: calls.append(arguments))
    CliRunner().invoke(app, ["build", "--output", "there", *option, "--arch=8.0", "--arch=9.0"])
    assert calls == [(Path("."), Path("there"), ["8.0", "9.0"], kind)]
