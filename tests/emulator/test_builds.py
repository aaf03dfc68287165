"""The host compiler, the cache, and the process around a kernel."""

import concurrent.futures
import os
import shutil
import signal

import pytest
import torch

import opweld as ow
from opweld.toolchain import host

SUM = r"""
__global__ void sum(const int* x, int* out) {
    __shared__ int total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, __reduce_add_sync(~0u, x[blockIdx.x * blockDim.x + threadIdx.x]) * (threadIdx.x % 32 == 0));
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(out, total);
}"""
sums = ow.Module(SUM)


def total(value, module=sums):
    out = torch.zeros(1, dtype=torch.int32)
    module.sum[64, 64](torch.full((4096,), value, dtype=torch.int32), out)
    return out.item()


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


def test_a_header_is_watched_and_rewritten_in_a_folder_with_an_odd_name(tmp_path, monkeypatch):
    folder = tmp_path / "a \"b\" 'c' 中文"
    folder.mkdir()
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(folder / "cache"))
    (folder / "outer.h").write_text('#include "inner.h"\n')
    (folder / "k.cu").write_text('#include "outer.h"\n__global__ void k(int* x, int i) { x[i] = value(); }')
    x = torch.zeros(1, dtype=torch.int32)
    for value in (1, 2):  # the second build has the same key, and so the same folder
        (folder / "inner.h").write_text(f"__device__ int value() {{ __shared__ int v; return v = {value}; }}")
        ow.Module(folder / "k.cu").k[1, 1](x, 0)
        assert x == value
    with ow.checked(), pytest.raises(ow.KernelError) as caught:
        ow.Module(folder / "k.cu").k[1, 1](x, 1)
    assert str(caught.value).startswith(f"{folder / 'k.cu'}:2: ")


def test_a_warm_start_runs_no_compiler_and_a_changed_compiler_rebuilds(tmp_path, monkeypatch):
    log, real = tmp_path / "log", host.find().command[0]
    wrapper = script(tmp_path / "wrapper", f'echo run >> "{log}"; exec "$@"')
    monkeypatch.setenv("CXX", f"{wrapper} {real} -DVALUE=3")
    x = torch.zeros(1, dtype=torch.int32)

    def runs_the_compiler():
        log.unlink(missing_ok=True)
        ow.Module(cpu="void f(int* x) { *x += VALUE; }").f(x)
        return log.exists()

    assert runs_the_compiler() and not runs_the_compiler()
    wrapper.write_text(wrapper.read_text() + "# a new version\n")
    assert runs_the_compiler() and x == 9


@pytest.mark.parametrize(("variable", "value"), [("CXX", "no-such-compiler"), ("PATH", "/nowhere"), ("CXX", "false")])
def test_a_missing_compiler_says_what_to_install(monkeypatch, variable, value):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(ow.ToolchainError, match=r"apt install g\+\+"):
        total(1, ow.Module(SUM))


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
@pytest.mark.parametrize("mode", [torch.no_grad, ow.checked], ids=["plain", "checked"])
def test_clang(monkeypatch, mode):
    monkeypatch.setenv("CXX", "clang++")
    with mode():
        assert total(3, ow.Module(SUM)) == 3 * 4096


def test_cuda_flags_that_change_the_meaning_reach_the_cpu():
    module = ow.Module("__global__ void k(int* x) { *x = A + B; }", flags=["-DA=1", "-D", "B=2", "--use_fast_math"])
    x = torch.zeros(1, dtype=torch.int32)
    module.k[1, 1](x)
    assert x == 3


@pytest.mark.parametrize("mode", [torch.no_grad, ow.checked], ids=["plain", "checked"])
def test_many_python_threads(mode):
    with mode(), concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(total, range(30))) == [4096 * value for value in range(30)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_without_the_parents_threads():
    assert total(1) == total(1) == 4096
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(60)
            status = int(total(2) != 8192)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
