import contextlib

import pytest
import torch

import opweld as ow


@pytest.fixture(params=["fibers", "warps", "checked"])
def engine(request, monkeypatch):
    """Each way in which the CPU runs a kernel."""
    monkeypatch.setenv("OPWELD_CPU_ENGINE", "fibers" if request.param == "checked" else request.param)
    with ow.checked() if request.param == "checked" else contextlib.nullcontext():
        yield request.param


@pytest.fixture(params=["fibers", "warps", "checked", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request, monkeypatch):
    """The device, for each of those and for a GPU."""
    if request.param == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("some of these instructions need sm_90")
    monkeypatch.setenv("OPWELD_CPU_ENGINE", "warps" if request.param == "warps" else "fibers")
    with ow.checked() if request.param == "checked" else ow.emulate():
        yield "cuda" if request.param == "cuda" else "cpu"
