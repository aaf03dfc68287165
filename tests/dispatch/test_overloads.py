import inspect
import pickle

import pytest
import torch

import opweld as ow
from opweld.pytorch import handles


def define():
    @ow.op("overloads::add(float32[N] x, float32[N] y) -> float32[N] out")
    def add(x, y):
        return x + y

    others = {lambda x, y=None: y is not None: add, lambda x, y=None: x.dtype == torch.bool: lambda x: ~x}

    @ow.op("overloads::negate(float32[N] x) -> float32[N] out", overloads=others)
    def negate(x):
        return -x

    return negate


def each_form(op):
    x = torch.ones(2)
    return op(x), op(x, y=x), op(x=x > 0)


def test_the_first_condition_that_holds_takes_the_call():
    op = define()
    for run in (each_form, torch.compile(each_form, backend="eager", fullgraph=True)):
        assert [result.tolist() for result in run(op)] == [[-1, -1], [2, 2], [False, False]]
    with pytest.raises(TypeError, match="overloads::add"):
        op(torch.ones(2) > 0, torch.ones(2))
    assert isinstance(op, ow.Op)
    assert str(inspect.signature(op)) == "(x)"


def test_they_are_pickled_with_the_op():
    saved = pickle.dumps(define())
    handles.undefine("overloads::negate")
    handles.undefine("overloads::add")
    assert each_form(pickle.loads(saved))[1].tolist() == [2, 2]


def test_check_follows_them():
    op, x = define(), torch.randn(3)
    ow.testing.check(op, torch.add, x, x)
    with pytest.raises(AssertionError):
        ow.testing.check(op, torch.mul, x, x)


@pytest.mark.parametrize("overloads", [[print], {"x": print}, {print: None}])
def test_they_must_be_functions(overloads):
    with pytest.raises(ow.SignatureError, match="overloads= is a dict of functions"):
        ow.op("overloads::bad(float32[N] x) -> float32[N] out", overloads=overloads)
