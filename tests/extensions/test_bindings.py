import copy
import gc
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import opweld as ow


@pytest.fixture(scope="module")
def bound():
    return ow.load_extension("bound", Path(__file__).with_name("bound") / "bound.cpp", ["-O0"])


def test_a_class_with_a_base_an_enum_and_a_member_that_is_a_class(bound, device):
    x = torch.tensor([0.1, 0.2, 3], device=device)
    reducer = bound.Reducer(torch.full_like(x, 2))
    assert reducer(x).item() == pytest.approx(1.6)
    reducer.limits.high = 5
    reducer.title = "sums"
    assert reducer(x).item() == pytest.approx(5.6)
    assert (reducer.calls, reducer.mode, reducer.shout(), reducer.__doc__) == (2, bound.SUM, "sums!", "Reduces.")
    assert bound.Reducer(weights=x, mode=bound.Mode.LARGEST)(x).item() == 1
    with pytest.raises(AttributeError):
        reducer.mode = bound.LARGEST


def test_an_enum(bound):
    largest = bound.Mode(5)
    assert (largest.name, largest.value, repr(largest)) == ("LARGEST", 5, "<Mode.LARGEST: 5>")
    assert pickle.loads(pickle.dumps(largest)) == bound.LARGEST
    assert list(bound.Mode.__members__) == ["SUM", "LARGEST"]


def test_an_object_lives_as_long_as_anything_refers_to_it(bound):
    gc.collect()
    before = bound.Reducer.alive()
    limits = bound.Reducer.of_ones(2).limits
    assert (bound.Reducer.alive(), limits.high) == (before + 1, 1)
    del limits
    assert bound.Reducer.alive() == before


def test_objects_by_value_by_pointer_and_pickled(bound):
    widest = bound.widest([bound.Limits(-1, 0), bound.Limits()], None)
    for each in (widest, copy.copy(widest), pickle.loads(pickle.dumps(widest))):
        assert (each.low, each.high) == (-1, 1)
    assert bound.widest([], bound.Limits(2, 3)).high == 3
    with pytest.raises(TypeError, match="has no py::pickle"):
        copy.copy(bound.Reducer.of_ones(1))


def test_an_object_passes_between_builds(bound):
    reducer = bound.Reducer.of_ones(2)
    with ow.checked():
        assert reducer(torch.tensor([0.25, 0.5])).item() == 0.5
        limits = bound.Limits(0, 0.25)
    reducer.limits = limits
    assert (reducer(torch.ones(2)).item(), reducer.calls) == (0.25, 2)


def test_objects_of_the_wrong_type_are_refused(bound):
    class Careless(bound.Limits):
        def __init__(self):
            pass

    for call, message in [
        (lambda: bound.Reducer(torch.ones(1), 0), "member of its enum for argument 'mode'"),
        (lambda: bound.widest([], bound.Reducer.of_ones(1)), "for argument 2, got Reducer"),
        (lambda: bound.Titled(), "has no constructor"),
        (lambda: Careless().low, "must call that of Limits"),
        (lambda: bound.census((1,), {}), "expected list"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_pythons_own_types(bound):
    expected = {"total": 5, "counts": {"a": 2, "calls": 1}, "pair": (3, "x!"), "filled": (1, None)}
    assert bound.census(["x", 2, 3], {"a": 2}) == expected
    assert (bound.twice_over(lambda n: 3 * n, 2), bound.gcd(12, 18), bound.version) == (18, 6, 3)
    assert bound.inner.unique([1, 1, 2]) == {1, 2}
    with pytest.raises(ValueError, match=r"^a word$"):
        bound.twice_over(abs, "a word")
    with pytest.raises(ZeroDivisionError):
        bound.twice_over(lambda n: n // 0, 1)


def test_args_and_kwargs(bound):
    assert bound.collect(first=2) == (2, (), {})
    assert bound.collect(2, 3, "x", scale=5, other=None) == (10, (3, "x"), {"other": None})
    assert bound.forward(lambda *args, **kwargs: (args, kwargs), (1, 2), 3, a=4) == ((0, (1, 2), 3), {"a": 4})
    assert bound.options_only(1, a=2, b=3) == 2
    for call, message in [
        (lambda: bound.collect(scale=2), "'first' is missing"),
        (lambda: bound.collect(1, first=1), "'first' twice"),
        (lambda: bound.options_only(1, {}), "got 2"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_arrays(bound):
    assert bound.imaginary_part([1 + 2j]) == 2
    x = np.arange(6.0).reshape(2, 3)
    assert bound.row_sums(x.T).tolist() == x.sum(0).tolist()
    assert bound.row_sums([[1, 2]]).dtype == np.float32
    bound.negate(x[:, 1])
    assert x[1, 1] == -4
    assert bound.table().tolist() == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(ValueError, match="has 1 dimensions; expected 2"):
        bound.row_sums(x[0])
    with pytest.raises(IndexError):
        bound.negate(np.ones(1))
