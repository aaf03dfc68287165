import errno
import os
import shutil
import tempfile
import time

import pytest
import torch

import opweld as ow
from opweld.toolchain import cache, cache_folder

FILL = "__global__ void fill(int* out) { out[0] = VALUE; }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    root = tmp_path / "ca che'\"缓存"
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(root))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return root


class Builder:
    def __init__(self, *read, search_path=()):
        self.count, self.read, self.search_path = 0, read, search_path

    def __call__(self, aside):
        self.count += 1
        (aside / "artefact").write_text("built")
        return cache.Built(self.read, {"count": self.count}, self.search_path)

    def get(self):
        return cache.cached("test", {"key": 1}, self)


def run_fill(device, source, **settings):
    out = torch.zeros(1, dtype=torch.int32, device=device)
    ow.Module(source, **settings).fill[1, 1](out)
    return out.item()


@pytest.mark.parametrize("target", ["cpu", "sm_80", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_header_two_includes_deep_rebuilds_and_nothing_else_does(tmp_path, target):
    sources, headers = tmp_path / "my src'\"源", tmp_path / "my inc'\"头"
    sources.mkdir(), headers.mkdir()
    (sources / "fill.cu").write_text(f'#include "a.h"\n{FILL}')
    (sources / "a.h").write_text("#define NEXT <b.h>\n#include NEXT\n")
    seen = []
    for value in (1, 1, 2):
        (headers / "b.h").write_text(f"#define VALUE {value}\n")
        time.sleep(0.02)
        if target == "sm_80":
            ow.Module(sources / "fill.cu", include_dirs=[headers]).compile("fill", arch=target)
        else:
            assert run_fill(target, sources / "fill.cu", include_dirs=[headers]) == value
        (entry,) = cache.entries()
        seen.append((entry.folder.stat().st_mtime_ns, entry.digests))
    assert seen[0] == seen[1]
    assert seen[1][1] != seen[2][1]


def test_a_new_header_that_hides_another_rebuilds(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir(), second.mkdir()
    (second / "a.h").write_text("")
    time.sleep(0.02)
    builder = Builder(second / "a.h", search_path=(first, second))
    assert [builder.get().facts["count"], builder.get().facts["count"]] == [1, 1]
    (first / "a.h").write_text("")
    assert builder.get().facts["count"] == 2


def test_a_header_edited_during_the_build_is_not_trusted(tmp_path):
    builder = Builder(tmp_path / "a.h")

    def editing(aside):
        (tmp_path / "a.h").write_text("edited after the compiler read it")
        return builder(aside)

    cache.cached("test", {"key": 1}, editing)
    assert builder.get().facts["count"] == 2


@pytest.mark.parametrize("name", ["artefact", "manifest.json"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:3], lambda data: b"[]", lambda data: b"[" * 10**6, lambda data: data.replace(b"t", b"T"), None],
)
def test_a_damaged_entry_is_rebuilt(name, damage):
    builder = Builder()
    path = builder.get().folder / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert (builder.get().folder / "artefact").read_text() == "built"
    assert builder.count == 2


def test_an_entry_that_became_a_file_is_rebuilt():
    builder = Builder()
    shutil.rmtree(path := builder.get().folder)
    path.write_text("")
    assert (builder.get().folder / "artefact").read_text() == "built"


def test_a_build_leaves_only_its_entry_and_removes_old_leftovers(folder):
    folder.mkdir(mode=0o700)
    key, two_days_ago = "0" * 32, time.time() - 2 * 24 * 3600
    old, kept = [f"{key}.abc.tmp", f"{key}.lock", f"{key}.log"], [key, f"{key}.txt", "notes.log"]
    for name in (*old, *kept):
        (folder / name).mkdir() if name.endswith(("tmp", key)) else (folder / name).touch()
        os.utime(folder / name, (two_days_ago, two_days_ago))
    (folder / f"{key}.running.tmp").mkdir()
    entry = Builder().get()
    assert set(os.listdir(folder)) == {*kept, f"{key}.running.tmp", entry.folder.name}


def test_the_default_folder_follows_the_platform(monkeypatch, tmp_path):
    monkeypatch.delenv("OPWELD_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert ow.cache.folder() == tmp_path / ".cache" / "opweld"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    assert ow.cache.folder() == tmp_path / "elsewhere" / "opweld"


def test_the_folder_is_private(folder):
    Builder().get()
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("fault", ["shared", "unwritable"])
def test_an_unusable_folder_gets_a_fallback(folder, tmp_path, fault):
    builder = Builder()
    if fault == "shared":
        builder.get()
        folder.chmod(0o777)
    else:
        folder.write_text("a file, which stops root too")
    with pytest.warns(RuntimeWarning, match="OPWELD_CACHE_DIR"):
        assert builder.get().folder.parent == tmp_path / f"opweld-cache-{os.getuid()}"


def test_a_full_disk_is_a_clear_error(monkeypatch, folder):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ow.ToolchainError, match=r"No space left.*OPWELD_CACHE_DIR"):
        cache.cached("test", {}, full)
    assert not list(folder.glob("*.tmp"))
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(ow.ToolchainError, match=r"no usable cache folder.*No space left"):
        cache_folder.writable_folder()


def test_clear_leaves_other_files(folder):
    Builder().get()
    (folder / "notes.txt").write_text("mine")
    cache.clear()
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
