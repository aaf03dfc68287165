import threading
from types import SimpleNamespace

import pytest
import torch

import opweld as ow
from opweld.compat import _boxes, _prebuild
from opweld.compat.pointnet2_batch import pointnet2_utils
from opweld.pytorch.devices import DeviceInfo
from opweld.pytorch.module import Entry

H100 = DeviceInfo(132, (9, 0), 227 * 1024)


def pointrcnn(clouds):
    """Its calls of the stand-ins, with their sizes."""
    backbone = [(clouds, 16384 >> 2 * level, 4096 >> 2 * level, c) for level, c in enumerate((1, 96, 256, 512))]
    for b, n, m, channels in [*backbone, (100 * clouds, 512, 128, 128), (100 * clouds, 128, 32, 128)]:
        points, centres, idx = torch.empty(b, n, 3), torch.empty(b, m, 3), torch.empty(b, n, 3, dtype=torch.int32)
        pointnet2_utils.gather_operation(torch.empty(b, 3, n), pointnet2_utils.farthest_point_sample(points, m))
        for k in (16, 32):
            pointnet2_utils.QueryAndGroup(0.5, k)(points, centres, torch.empty(b, channels, n))
        if b == clouds:
            pointnet2_utils.three_nn(points, centres)
            pointnet2_utils.three_interpolate(torch.empty(b, 512, m), idx, points)
    _boxes.nms_padded(torch.empty(9000, 7), torch.empty(9000), 0.85, False)


def test_the_list_is_what_pointrcnn_launches_after_its_first_kernel(monkeypatch):
    launched = []

    def note(entry, geometry):
        ow.skip_replay()
        launched.append((id(entry._module), entry._instance))
        return lambda *_: None

    monkeypatch.setattr(ow, "device_info", lambda _: H100)
    monkeypatch.setattr(ow, "uses_cuda_source", lambda _: True)
    monkeypatch.setattr(Entry, "__getitem__", note)
    with ow.emulate(arch="sm_90"):  # whose records no other test shares
        pointrcnn(1)
        pointrcnn(2)
    listed = {(id(module), module[instance]._instance) for module, instance in _prebuild.pointrcnn_kernels(False)}
    assert listed == set(launched) - {launched[0]}


@pytest.mark.parametrize(("is_slow", "jobs", "count"), [(True, "3", 2), (False, "3", 0), (True, "1", 0)])
def test_only_a_slow_first_sampling_starts_builds(monkeypatch, is_slow, jobs, count):
    built = []

    def compile(name, arch):
        built.append((name, arch))
        raise ow.CompileError("which must not reach the caller")

    module = SimpleNamespace(compile=compile)
    monkeypatch.setattr(_prebuild, "pointrcnn_kernels", lambda _: [(module, ("a",)), (module, ("b",))])
    monkeypatch.setattr(_prebuild, "_started", set())
    monkeypatch.setattr(_prebuild, "_COLD_AFTER", 0 if is_slow else 60)
    monkeypatch.setattr(ow, "device_info", lambda _: H100)
    monkeypatch.setenv("MAX_JOBS", jobs)
    before = set(threading.enumerate())

    def join():
        for thread in set(threading.enumerate()) - before:
            if isinstance(thread, threading.Timer):  # which waits for its builds
                thread.join()

    for _ in range(2):
        with _prebuild.prebuilding(SimpleNamespace(is_cuda=True), with_temp=False):
            if is_slow:
                join()
    join()
    assert sorted(built) == [("a", "sm_90"), ("b", "sm_90")][:count]
