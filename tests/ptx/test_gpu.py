"""The CPU against a real GPU. Each test lists all the instructions that differ."""

import numpy as np
import pytest
import torch

from . import matrix_cases
from . import scalar_cases as scalar

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("some of these instructions need sm_90")
    monkeypatch.setenv("OPWELD_CPU_ENGINE", "fibers")  # the quickest to build


def compare(groups, differ):
    cases = scalar.expanded(*groups)
    rows = zip(cases, scalar.results(cases), scalar.results(cases, "cuda"), strict=True)
    wrong = [
        scalar.report(case, mask, cpu, gpu, ("CPU", "GPU"))
        for case, cpu, gpu in rows
        if (mask := differ(case, cpu, gpu)).any()
    ]
    if wrong:
        pytest.fail("\n".join(wrong), pytrace=False)


@pytest.mark.parametrize("group", ["INTEGERS", "VIDEOS", "CONVERSIONS", "TESTS_OF_REALS", "MEMORY", "WARPS"])
def test_the_same_bits(group):
    compare([getattr(scalar, group)], lambda case, cpu, gpu: cpu != gpu)


def test_arithmetic_on_reals_gives_the_same_bits_but_for_those_of_a_nan():
    def differ(case, cpu, gpu):
        one, other = (scalar.reals(case, bits)[0] for bits in (cpu, gpu))
        is_same = (one == other) & (np.signbit(one) == np.signbit(other))
        return ~(is_same | (np.isnan(one) & np.isnan(other))).all(1)

    compare([scalar.REALS, scalar.REAL_ATOMICS], differ)


def test_approximate_instructions_are_near():
    def differ(case, cpu, gpu):
        (one, info), (other, _) = (scalar.reals(case, bits) for bits in (cpu, gpu))
        relative = max(2**-10 if "tanh" in case else 2**-18, 2 * info.eps)
        absolute = relative if any(name in case for name in ("sin", "cos", "lg2", "tanh")) else info.smallest_normal
        return ~np.isclose(one, other, relative, absolute, equal_nan=True).all(1)

    compare([scalar.NEAR], differ)


def test_products():
    if wrong := matrix_cases.differences(matrix_cases.results(), matrix_cases.results("cuda")):
        pytest.fail(wrong, pytrace=False)
