"""Whatever would change a fresh build changes the cached one, and nothing else does."""

import os
import subprocess

import pytest
import torch

import opweld as ow
from opweld.toolchain import cache, host, nvrtc

MODULE = '#include <pybind11/pybind11.h>\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("v", [] { return V; }); }'


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.mark.parametrize(
    "flags", [["-Iinc"], ["--system-include", "inc"], ["-include", "inc/v.h"], ["@flags"], ["-Xcompiler=-Iinc"], None]
)
def test_each_checkout_gets_its_own_header(value, write, monkeypatch, flags):
    if flags is None:
        monkeypatch.setenv("CPATH", "/nowhere:inc")
    for n in (1, 2):
        write(f"{n}/inc/v.h", f"#define V {n}")
        monkeypatch.chdir(write(f"{n}/flags", "-I inc").parent)
        assert value("#ifndef V\n#include <v.h>\n#endif", flags=flags or []) == n


def test_the_working_folder_is_not_searched(value, write, monkeypatch):
    write("v.h", "#define V 1")
    monkeypatch.chdir(write("elsewhere/v.h", "#define V 2").parent)
    assert value('#include "v.h"', in_file=True) == 1


@pytest.mark.parametrize(
    ("preamble", "first", "second"),
    [
        ('#include "sub/quoted.h"', "b/v.h", "sub/v.h"),
        ('#define NAME "v.h"\n#include "sub/computed.h"', "b/v.h", "sub/v.h"),
        ("#include <deep/er/v.h>", "b/deep/er/v.h", "a/deep/er/v.h"),
        ("#include <float.h>\n#ifndef V\n#define V 1\n#endif", "unused.h", "b/float.h"),
        ("#if __has_include(<x/v.h>)\n#define V 2\n#else\n#define V 1\n#endif", "unused.h", "b/x/v.h"),
        ('#define NAME "v.h"\n#include "sub/asks.h"', "unused.h", "sub/v.h"),
    ],
)
def test_a_header_that_appears(value, write, tmp_path, preamble, first, second):
    write("sub/quoted.h", '#include "v.h"')
    write("sub/computed.h", "#include NAME")
    write("sub/asks.h", "#if __has_include(NAME)\n#define V 2\n#else\n#define V 1\n#endif")
    for n, name in ((1, first), (2, second)):
        write(name, f"#define V {n}")
        assert value(preamble, in_file=True, include_dirs=[tmp_path / "a"], flags=[f"-I{tmp_path}/b"]) == n


def test_a_header_that_was_only_asked_about_goes(value, write):
    asks, header = '#if __has_include("v.h")\n#define V 1\n#else\n#define V 2\n#endif', write("v.h", "")
    assert value(asks, in_file=True) == 1
    header.unlink()
    assert value(asks, in_file=True) == 2


def test_a_link_that_leads_elsewhere(value, write, tmp_path):
    link = tmp_path / "the current version"
    for n in (1, 2):
        os.utime(write(f"{n}/v.h", f"#define V {n}"), (0, 0))
    for n in (1, 2):
        link.unlink(missing_ok=True)
        link.symlink_to(str(n))
        settings = {"cpu_flags" if value.compiler == "cpu" else "flags": ["-isystem", str(link)]}
        assert value("#include <v.h>", **settings) == n


def test_other_files_beside_the_source_rebuild_nothing(value, write, monkeypatch):
    write("v.h", "#define V 1")
    preamble = '#include <cstdint>\n#include "v.h"\n#define OUTPUT "results.txt"'
    assert value(preamble, in_file=True) == 1
    write("results.txt", ""), write("logs/today.h", ""), write("v.h", "#define V 1")
    monkeypatch.setattr(cache, "_build", None)
    monkeypatch.setattr(subprocess, "Popen", None)
    assert value(preamble, in_file=True) == 1


@pytest.fixture
def archive(write):
    def archive(name, n):
        path, source = write(name, ""), write("answer.cpp", f"int answer() {{ return {n}; }}")
        subprocess.run([*host.find().command, "-fPIC", "-c", source, "-o", source.with_suffix(".o")], check=True)
        path.unlink()
        subprocess.run(["ar", "rcs", path, source.with_suffix(".o")], check=True)

    return archive


@pytest.mark.parametrize(
    ("flags", "second"),
    [
        (["b/libanswer.a"], "b/libanswer.a"),
        (["-La", "-L", "b", "-lanswer"], "a/libanswer.a"),
        (["-Wl,@link"], "b/libanswer.a"),
        (["-l:libanswer.a"], "b/libanswer.a"),
    ],
)
def test_a_library_of_cpu_flags(archive, write, tmp_path, monkeypatch, flags, second):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIBRARY_PATH", "b")
    write("link", "-Lb -lanswer"), write("a/notes", "")
    for n, name in ((1, "b/libanswer.a"), (2, second)):
        archive(name, n)
        ow.Module(cpu="int answer(); void f(int* x) { *x = answer(); }", cpu_flags=flags).f(x := torch.zeros(1).int())
        assert x.item() == n


def test_an_extensions_library_and_its_working_folder(archive, write, tmp_path, monkeypatch):
    source = write("api.cpp", f"int answer();\n#define V answer()\n{MODULE}")
    for n, folder in ((1, "one"), (2, "one"), (3, "two")):
        archive(f"{folder}/libanswer.a", n)
        monkeypatch.chdir(tmp_path / folder)
        assert ow.load_extension("linked", source, extra_ldflags=["-Wl,-L.", "-lanswer"]).v() == n


def test_an_extension_that_stops_needing_torchs_headers(write, tmp_path):
    if torch.version.cuda:
        pytest.skip("needs a torch with no CUDA")
    source, flags = write("api.cpp", f"#include <v.h>\n{MODULE}"), ["-isystem", str(tmp_path / "inc")]
    write("inc/v.h", "#include <torch/library.h>")
    with pytest.raises(ow.CompileError, match="needs torch's own headers"):
        ow.load_extension("mended", source, flags, with_cuda=True)
    write("inc/v.h", "#define V 4")
    assert ow.load_extension("mended", source, flags, with_cuda=True).v() == 4


@pytest.mark.long
def test_jittors_flags(python, write):
    program = """import os, sys, opweld.jittor as jt
os.chdir(sys.argv[1])
with jt.flag_scope(compile_options={"FLAGS: -Iinc": 1}):
    print(jt.code([1], "int32", cpu_header="#include <v.h>", cpu_src="@out(0) = V;").item())
"""
    assert [python(program, write(f"{n}/inc/v.h", f"#define V {n}").parents[1]) for n in (1, 2)] == ["1\n", "2\n"]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2], None])
def test_a_bad_list_of_headers_from_nvrtc_is_an_error(monkeypatch, damage):
    nvrtc.find()
    run = nvrtc._run

    def damaging(api, unit, options, *rest):
        output = run(api, unit, options, *rest)
        (listing,) = ow.cache.folder().glob("*.tmp/new/listing")
        listing.write_bytes(damage(listing.read_bytes())) if damage else listing.unlink()
        return output

    monkeypatch.setattr(nvrtc, "_run", damaging)
    with pytest.raises(ow.ToolchainError, match="did not list the headers"):
        ow.Module("__global__ void k() {}").compile("k", arch="sm_80")
    assert not ow.cache.builds()
