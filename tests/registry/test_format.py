"""Files written for the first release go on meaning what they meant."""

from pathlib import Path

import pytest
import torch

import opweld as ow


def test_format_1():
    ops = ow.load_registry(Path(__file__).parent / "format1/ops.yaml", strict=True, namespace="format1")
    assert list(ops) == ["times", "times_backward", "pick", "pick_list", "sums", "declared"]
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    assert ops.times(x).tolist() == [[2, 4], [6, 8]]
    assert torch.autograd.grad(x.times(5).sum(), x)[0].tolist() == [[5, 5], [5, 5]]
    assert torch.ops.format1.pick(x, torch.tensor([1, 0])).tolist() == [[30, 40], [10, 20]]
    assert ops.pick_list(x, [1]).tolist() == [[30, 40]]
    with ow.emulate():
        assert ops.pick_list(x, [1]).tolist() == [[31, 41]]
    sums = ops.sums(x.to("meta"), 7)
    assert (sums.shape, sums.dtype) == ((2, 7), torch.int32)


@pytest.mark.parametrize(
    "written, message",
    [
        ("2", r"ops.yaml:3: the file is in format 2, and this opweld reads formats up to 1\. Upgrade opweld"),
        ("1.0", "must be a whole number such as 1, found '1.0'"),
        ("0", "must be a whole number"),
    ],
)
def test_another_format_is_refused_before_anything_else_is_judged(load, written, message):
    with pytest.raises(ow.SignatureError, match=message):
        load(f"backend: LATER\nlater: 1\nopweld_format: {written}", strict=False)
