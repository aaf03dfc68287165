import contextlib
from pathlib import Path

import pytest
import torch

import opweld as ow

KERNEL, OWN = 1, 10
WITH_BOTH = ["by_is_cuda", "by_is_cpu", "by_type", "by_old_type", "by_equality", "by_operations", "after_the_pointer"]
WITH_A_KERNEL = ["never_asks", "checks", "throws", "asserts", "exits", "has_a_stub", "writes_before_it_checks"]
WITH_A_KERNEL += ["wants_both_sides", "names_both_sides", "has_no_else", "has_no_else_but_goes_on", "keeps_a_flag"]
WITH_OWN_CODE = ["refuses_the_gpu", "skips_the_gpu"]


def load(**keywords):
    return ow.load_extension("branches", Path(__file__).with_name("branches.cu"), **keywords)


def added(function, *more):
    """By the first call, which runs the device trials, and by the second, which does not."""
    x = torch.arange(3.0)
    first = function(x, *more) - torch.arange(3.0)
    assert torch.equal(function(x, *more), torch.arange(3.0) + 2 * first)
    return first.unique().item()


@pytest.mark.parametrize("mode", [contextlib.nullcontext, ow.emulate, ow.checked])
def test_own_code_wins_unless_the_kernels_are_forced_and_no_call_does_nothing(mode, capfd):
    branches = load()
    expected = dict.fromkeys(WITH_BOTH, OWN if mode is contextlib.nullcontext else KERNEL)
    expected |= dict.fromkeys(WITH_A_KERNEL, KERNEL) | dict.fromkeys(WITH_OWN_CODE, OWN)
    with mode():
        assert {name: added(getattr(branches, name)) for name in expected} == expected
    assert "wrong device" not in capfd.readouterr().err


@pytest.mark.parametrize("methods", [(0, 1, 0), (1, 0, 1)])
def test_it_may_depend_on_an_argument(methods):
    branches = load()
    assert [added(branches.by_method, method) for method in methods] == [(OWN, KERNEL)[each] for each in methods]


def test_an_error_of_its_own_code_is_raised():
    with pytest.raises(RuntimeError, match="the loop takes vectors"):
        load().by_is_cuda(torch.ones(2, 2))


def test_the_keyword_and_the_variable(monkeypatch):
    assert added(load(cpu="kernels").by_is_cuda) == KERNEL
    monkeypatch.setenv("OPWELD_EXTENSION_CPU", "kernels")
    assert added(load().by_is_cuda) == KERNEL
    assert added(load(cpu="own").by_is_cuda) == OWN
    with pytest.raises(ValueError, match="cpu is 'auto', 'own' or 'kernels', got 'fast'"):
        load(cpu="fast")
