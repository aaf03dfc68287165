"""A build leaves the limit on the stack as it was."""

import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

import opweld as ow


@pytest.fixture
def limit():
    before = resource.getrlimit(resource.RLIMIT_STACK)
    lowered = (6 << 20, before[1])
    resource.setrlimit(resource.RLIMIT_STACK, lowered)
    yield lowered
    resource.setrlimit(resource.RLIMIT_STACK, before)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("line", ["#include <missing.h>", "#error missing"])
def test_after_a_fatal_error(limit, line, threads):
    def build(number):
        with pytest.raises(ow.CompileError, match="missing"):
            ow.Module(f"{line}\n__global__ void fill(int* x) {{ *x = {number}; }}").compile("fill", arch="sm_90")

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(build, range(threads)))
    assert resource.getrlimit(resource.RLIMIT_STACK) == limit
