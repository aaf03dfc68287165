import contextlib

import pytest

import opweld as ow


@pytest.fixture(params=["plain", "checked"])
def mode(request, device):
    """Runs the test as it is, and again in checked mode, which must find nothing."""
    if request.param == "checked" and device != "cpu":
        pytest.skip("checked mode runs on the CPU")
    with ow.checked() if request.param == "checked" else contextlib.nullcontext():
        yield
