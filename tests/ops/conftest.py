import pytest

from .neighbour_cases import TARGETS, device_of, running_on


@pytest.fixture(params=TARGETS)
def where(request):
    """A device, with each implementation in turn."""
    with running_on(request.param):
        yield device_of(request.param)
