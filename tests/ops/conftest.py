import contextlib

import pytest

import opweld as ow


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def where(request):
    """A device, with each implementation in turn."""
    with ow.emulate() if request.param == "emulated" else contextlib.nullcontext():
        yield "cuda" if request.param == "cuda" else "cpu"
