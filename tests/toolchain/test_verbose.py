"""OPWELD_VERBOSE."""

import io
import os
import re
import shlex
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

import opweld as ow
import opweld.jittor as jt
from opweld.cli import new_project
from opweld.toolchain import cache, host, process

KERNEL = "__global__ void fill(int* out) { *out = 1; }"


@pytest.fixture(autouse=True)
def verbose(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWELD_VERBOSE", "1")
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(tmp_path / "it's a cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def builds(text):
    """The folder and the commands of each finished build, by its label."""
    found = re.findall(r"^opweld: built (.*) in \d+\.\d\d s: (.*)\n((?:  .*\n)*)", text, re.MULTILINE)
    return {label: (Path(folder), [line[2:] for line in lines.splitlines()]) for label, folder, lines in found}


def running(label, *steps):
    def build(folder):
        for step in steps:
            step() if callable(step) else process.run(step, folder)
        return cache.Built([])

    return cache.cached(label, {"label": label}, build)


def test_a_build_for_the_cpu_then_the_cache(capsys):
    ow.Module(KERNEL).compile("fill", arch="cpu")
    out, said = capsys.readouterr()
    folder, lines = builds(said)["fill for the CPU"]
    assert not out and [folder] == [build.path for build in ow.cache.builds()]
    steps = [word for line in lines for word in shlex.split(line) if word in ("-E", "-c", "-shared")]
    assert steps == ["-E", "-c", "-shared"]
    assert {shlex.split(line)[0] for line in lines} == {host.find().command[0]}
    ow.Module(KERNEL).compile("fill", arch="cpu")
    cached, engine = capsys.readouterr().err.splitlines()
    assert cached == f"opweld: fill for the CPU is in the cache: {folder}"
    assert engine.startswith("opweld: fill runs as plain loops, as ")


def test_nvrtc_shows_its_options(capsys):
    ow.Module(KERNEL).compile("fill", arch="sm_80")
    _, lines = builds(capsys.readouterr().err)["fill for sm_80"]
    assert lines[-1].startswith("# NVRTC's options: --gpu-architecture=sm_80 ")


@pytest.mark.long
def test_nvcc_shows_its_file_of_options(needs_nvcc, capsys):
    ow.Module(KERNEL + "\nvoid launch(int* out) { fill<<<1, 1>>>(out); }").compile("fill", arch="sm_80")
    text = "\n".join(builds(capsys.readouterr().err)["fill for sm_80"][1])
    assert re.search(r"options holds: .*-fPIC.*\n.*nvcc .*-gencode=arch=compute_80", text) and "-lcudart_static" in text


@pytest.mark.parametrize(("arch", "shown"), [("cpu", " -c "), ("sm_80", "--gpu-architecture=sm_80")])
def test_a_failed_build_shows_its_commands(capsys, arch, shown):
    with pytest.raises(ow.CompileError):
        ow.Module("__global__ void fill(int* out) { *out = unknown; }").compile("fill", arch=arch)
    said = capsys.readouterr().err
    assert shown in said.partition("opweld: failed to build fill")[2] and not builds(said)


def test_a_command_can_be_pasted(script, capsys):
    tool = script("my tools/show", 'printf "%s|" "$@"')
    running("one", lambda: process.run(["show", "a b", "it's", "$HOME", "*", ""], None, tool.parent))
    (line,) = builds(capsys.readouterr().err)["one"][1]
    assert subprocess.check_output(line, shell=True, text=True) == "a b|it's|$HOME|*||"


def test_parallel_and_nested_builds_keep_their_own_commands(capsys):
    meet = threading.Barrier(2, timeout=60).wait

    def build(name):
        running(name, ["true", name, "1"], meet, lambda: running(f"in {name}", ["true"]), meet, ["true", name, "2"])

    with process.build_pool(2) as pool:
        list(pool.map(build, "ab"))
    commands = {label: lines for label, (_, lines) in builds(capsys.readouterr().err).items()}
    assert commands == {
        "a": ["true a 1", "true a 2"],
        "b": ["true b 1", "true b 2"],
        "in a": ["true"],
        "in b": ["true"],
    }


@pytest.mark.parametrize("off", ["", "0", "false", "False", "no", "off"])
def test_it_is_read_at_each_build_and_is_in_no_key(monkeypatch, capsys, off):
    monkeypatch.setenv("OPWELD_VERBOSE", off)
    ow.Module(KERNEL).compile("fill", arch="sm_80")
    ow.Module(KERNEL).compile("fill", arch="sm_80")
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("OPWELD_VERBOSE", "1")
    ow.Module(KERNEL).compile("fill", arch="sm_80")
    assert capsys.readouterr().err.startswith("opweld: fill for sm_80 is in the cache: ")


def test_a_closed_stderr_fails_no_build(monkeypatch):
    (closed := io.StringIO()).close()
    monkeypatch.setattr(sys, "stderr", closed)
    assert running("one", ["true"]).folder.is_dir()


def test_an_extension(write, capsys):
    text = '#include <torch/extension.h>\nint one() { return 1; }\nPYBIND11_MODULE(loud, m) { m.def("one", one); }'
    assert ow.load_extension("loud", [write("loud.cpp", text)], verbose=True).one() == 1
    out, said = capsys.readouterr()
    assert out == "opweld: building loud.cpp of loud for the CPU\n"
    assert " -c " in builds(said)["loud.cpp of loud for the CPU"][1][-1]
    assert " -shared " in builds(said)["loud for the CPU"][1][-1]


def test_a_jittor_op(capsys):
    x = jt.array([1.0])
    assert jt.code(x.shape, x.dtype, [x], cpu_src="@out(0) = @in0(0) + 41.5;").numpy().tolist() == [42.5]
    ((_, lines),) = builds(capsys.readouterr().err).values()
    assert " -shared " in lines[-1]


@pytest.mark.long
def test_a_wheel_is_built_and_loaded(tmp_path):
    def python(*arguments, cwd):
        done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr

    new_project.create(project := tmp_path / "loud_ops")
    built = builds(python("-m", "opweld", "build", "--arch", "8.0", cwd=project))
    assert {label.rpartition(" for ")[2] for label in built} >= {"the CPU", "sm_80"}
    with zipfile.ZipFile(next(project.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    call = (
        "import torch, opweld\nfrom loud_ops import leaky\nleaky(x := torch.ones(1))\nwith opweld.checked(): leaky(x)"
    )
    said = python("-c", call, cwd=site)
    assert os.path.isfile(re.search(r"^opweld: loading code for \S+ from a wheel: (.*)", said, re.MULTILINE)[1])
    assert "cannot run from its wheel: a wheel has no code for checked mode" in said
