import errno
import fcntl
import os
import random
import time

import pytest
import torch

import opweld as ow
from opweld.backends.cpu import CpuBackend
from opweld.frontends.extension import targets
from opweld.toolchain import cache, cache_folder

SIZE = 10_000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path / "cache"


def get(number):
    def build(aside):
        (aside / "artefact").write_bytes(b"%*d" % (SIZE, number))
        return cache.Built([])

    return cache.cached(str(number), {"number": number}, build)


def held():
    return sorted(int(build.label) for build in ow.cache.builds())


@pytest.mark.parametrize(
    ("text", "size"),
    [("500M", 5e8), ("10G", 1e10), (" 1.5 gb ", 1.5e9), ("2GiB", 2**31), ("64k", 64e3), ("123", 123), ("", 5e9)],
)
def test_sizes(monkeypatch, text, size):
    monkeypatch.setenv("OPWELD_CACHE_SIZE", text)
    assert cache_folder.size_limit() == size


@pytest.mark.parametrize("text", ["lots", "-1G", "0", "G", "1,5G", "10X", "inf", "1e9", "９G", "9" * 5000])
def test_nonsense_is_an_error(monkeypatch, text):
    get(0)
    monkeypatch.setenv("OPWELD_CACHE_SIZE", text)
    with pytest.raises(ow.ToolchainError, match="OPWELD_CACHE_SIZE is a size above zero, such as 500M or 10G"):
        get(0)


def test_the_doctor_shows_the_limit(monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE_SIZE", "750M")
    assert "limit 750 MB" in ow.diagnose.findings()[0].text


def test_the_least_recently_used_goes_and_other_files_stay(monkeypatch, folder):
    monkeypatch.setenv("OPWELD_CACHE_SIZE", "35K")
    for number in (1, 2, 3, 1):
        get(number)
    (folder / "notes.txt").write_bytes(bytes(10 * SIZE))
    held()  # listing is no use
    get(4)
    assert held() == [1, 3, 4]
    assert len(list(folder.iterdir())) == 4


def test_an_entry_in_use_stays(monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE_SIZE", "1")
    first = get(1)
    get(2), get(3)
    assert held() == [1, 2, 3]
    get(4)
    assert held() == [1, 4]
    del first
    get(5)
    assert held() == [5]


def test_without_locks_only_old_entries_go(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setenv("OPWELD_CACHE_SIZE", "1")
    os.utime(get(1).folder / "manifest.json", (0, time.time() - 7200))
    get(2)
    get(3)
    assert held() == [2, 3]


def test_a_large_cache_is_seldom_counted_and_keeps_to_its_limit(monkeypatch, folder):
    monkeypatch.setenv("OPWELD_CACHE_SIZE", "1M")
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for number in range(100):
        get(number)
    listdir, listed = os.listdir, []
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    for number in range(100, 200):
        get(number), get(50)
    assert 5 < listed.count(folder) < 15
    assert 0.85e6 < sum(build.bytes for build in ow.cache.builds()) <= 1e6
    assert 50 in held()
    (folder / cache_folder.TOTAL).write_bytes(b"\xff damaged")
    monkeypatch.setenv("OPWELD_CACHE_SIZE", "25K")
    get(200)
    assert held() == [50, 200]


def test_processes_evict_while_others_read(monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE_SIZE", "25K")
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def start(seed):
        if child := os.fork():
            return child
        status = 1
        try:
            for number in random.Random(seed).choices(range(6), k=150):
                entry = get(number)
                time.sleep(0.001)
                assert int((entry.folder / "artefact").read_bytes()) == number
            status = 0
        finally:
            os._exit(status)

    assert [os.waitpid(child, 0)[1] for child in [start(seed) for seed in range(4)]] == [0] * 4


def test_an_entry_cleared_before_it_is_loaded(monkeypatch):
    load = CpuBackend.load
    monkeypatch.setattr(CpuBackend, "load", lambda *given: cache.clear() or load(*given))
    ow.Module("__global__ void k(int* x) { *x = 7; }").k[1, 1](x := torch.zeros(1, dtype=torch.int32))
    assert x.item() == 7


def test_a_checked_kernel_names_lines_after_its_eviction(write):
    module = ow.Module(write("k.cu", "__global__ void k(int* x, int i) {\n\n x[i] = 1; }"))
    with ow.checked():
        module.k[1, 1](x := torch.zeros(1, dtype=torch.int32), 0)
        cache.clear()
        with pytest.raises(ow.KernelError, match=r"k\.cu:3"):
            module.k[1, 1](x, 1)


def test_an_extension_links_in_a_cache_with_no_room_that_is_cleared_too(write, monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE_SIZE", "1")
    link_recipe, clearings = targets.Cpu.link_recipe, [cache.clear]
    monkeypatch.setattr(targets.Cpu, "link_recipe", lambda *a: (clearings and clearings.pop()()) or link_recipe(*a))
    api = '#include <pybind11/pybind11.h>\nint v(); PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("v", v); }'
    assert ow.load_extension("tight", [write("api.cpp", api), write("v.cpp", "int v() { return 3; }")]).v() == 3
    assert not clearings


def test_an_extension_cleared_before_it_is_loaded(write, monkeypatch):
    load, clearings = ow._native.load_extension, [cache.clear]
    monkeypatch.setattr(ow._native, "load_extension", lambda *a: (clearings and clearings.pop()()) or load(*a))
    api = '#include <pybind11/pybind11.h>\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.attr("v") = 3; }'
    assert ow.load_extension("cleared", write("api.cpp", api)).v == 3
    assert not clearings
