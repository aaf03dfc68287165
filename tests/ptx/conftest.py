import contextlib

import pytest

import opweld as ow


@pytest.fixture(params=["fibers", "warps", "checked"])
def engine(request, monkeypatch):
    """Each way in which the CPU runs a kernel."""
    monkeypatch.setenv("OPWELD_CPU_ENGINE", "fibers" if request.param == "checked" else request.param)
    with ow.checked() if request.param == "checked" else contextlib.nullcontext():
        yield request.param
