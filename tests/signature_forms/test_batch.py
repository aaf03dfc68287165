import itertools
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import opweld as ow

calls = []


@ow.op("forms::mix(T[H, B, D] x, T[B] s, T[D] w, T[D, B]! total) -> T[B, H] out", batch="B")
def mix(x, s, w, total):
    calls.append(x.shape)
    return mix_by_torch(x, s, w, total)


def mix_by_torch(x, s, w, total):
    total += x.sum(0).t()
    return (x @ w * s).t()


weigh = ow.op(
    "forms::weigh(float32[..., D] x, float32[D] w) -> float32[..., D] out",
    "__global__ void weigh(const float* x, const float* w, float* out, int D, int out_numel) {"
    "    if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < out_numel) out[i] = x[i] * w[i % D]; }",
    batch="...",
    backward=lambda grad_out, x, w: {"x": weigh(grad_out, w), "w": (grad_out * x).reshape(-1, len(w)).sum(0)},
)


def test_vmap_calls_once_unless_a_tensor_without_the_dimension_is_batched():
    for dims in itertools.product((None, 0, 1, 3), (None, 0, 1), (None, 1), (0, 1, 2)):
        shapes = [[2, 3, 4], [3], [4], [4, 3]]
        given = [torch.randn(s if d is None else [*s[:d], 5, *s[d:]]) for s, d in zip(shapes, dims, strict=True)]
        copies = [tensor.clone() for tensor in given]
        samples = ([t if d is None else t.select(d, i) for t, d in zip(copies, dims, strict=True)] for i in range(5))
        expected = torch.stack([mix_by_torch(*sample) for sample in samples])
        calls.clear()
        assert_close((torch.vmap(mix, dims)(*given), given), (expected, copies))
        assert calls == ([(2, 15, 4)] if dims[2] is None else [(2, 3, 4)] * 5)


def test_nested_vmaps_gradients_and_compilation(device, compiled):
    x, w = torch.randn(2, 3, 4, 5, device=device), torch.randn(5, device=device)

    def nested(op):
        return torch.vmap(torch.vmap(op, (2, None), 1), (1, None))

    def per_sample(op):
        return torch.vmap(torch.func.grad(lambda w, x: op(x, w).square().sum()), (None, 0))

    turned = x.transpose(2, 3).contiguous()
    assert_close(nested(weigh)(turned, w), nested(torch.mul)(turned, w))
    assert_close(per_sample(weigh)(w, x), per_sample(torch.mul)(w, x))
    assert_close(compiled(torch.vmap(weigh, (1, None)))(x, w), x.transpose(0, 1) * w)
    assert torch.vmap(weigh, (0, None))(x[:0], w).shape == (0, 3, 4, 5)


def test_one_vmap_keeps_gradients_errors_and_modes(device):
    x, w = torch.randn(3, 4, 5, device=device, requires_grad=True), torch.randn(5, device=device, requires_grad=True)
    ours, theirs = (torch.vmap(op, (1, None))(x, w).square().sum() for op in (weigh, torch.mul))
    assert_close(torch.autograd.grad(ours, (x, w)), torch.autograd.grad(theirs, (x, w)))

    def after_errors(x):
        with pytest.raises(ValueError, match="'w' must be"):
            weigh(x, w[:2])
        with pytest.raises(TypeError, match="'w' must be a tensor"):
            weigh(x, [1.0] * 5)
        return weigh(x, w).sum(0)

    assert_close(torch.vmap(after_errors)(x), (x * w).sum(1))
    seen = []

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is weigh.torch_op:
                seen.append(args[0].shape)
            return function(*args, **(kwargs or {}))

    with Watching():
        torch.vmap(weigh, (0, None))(x, w)
    assert seen == [(4, 5)]


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_a_users_own_vmap_rule_wins():
    negate = ow.op("forms::negate(T[B] x) -> T[B] out", batch="B")(lambda x: -x)
    with torch.library._scoped_library("forms", "FRAGMENT") as library:
        library.impl("negate", lambda x: x + 7, "FuncTorchBatched", allow_override=True)
        assert_close(torch.vmap(lambda x: negate(x))(torch.ones(2, 3)), torch.full((2, 3), 8.0))


def test_a_condition_on_the_dimension_holds_for_each_sample():
    small = ow.op("forms::small(T[B] x) -> T[B] out", requires="B <= 2", batch="B")(lambda x: -x)
    assert_close(torch.vmap(small)(torch.ones(4, 2)), -torch.ones(4, 2))


def test_a_mismatch_is_reported_for_one_sample():
    given = torch.ones(5, 2, 3, 4), torch.ones(5, 2), torch.ones(4), torch.ones(5, 4, 3)
    with pytest.raises(ValueError, match=re.escape("'s' must be T[B], so shape [3]")):
        torch.vmap(mix, (0, 0, None, 0))(*given)


@pytest.mark.parametrize(
    ("signature", "batch", "message"),
    [
        ("(T[B] x) -> T[B] out", "N", "names 'N', which no argument has"),
        ("(T[B] x) -> T[B] out", "...", "names '...', which no argument has"),
        ("(T[B] x, int B) -> T[B] out", "B", "names 'B', which is an argument"),
        ("(T[B] x) -> T[B] out", 0, "names dimensions"),
        ("(T[B] x) -> T[] out", "B", "the op writes 'out', which does not have it"),
        ("(T[B] x, T[1]! y) -> ()", "B", "the op writes 'y'"),
        ("(T[B, B] x) -> T[B] out", "B", "'x' must have once and alone"),
        ("(T[B] x) -> T[B, x_numel] out", "B", "'out' must have once and alone"),
        ("(T[B] x, T[B + 1] y) -> T[B] out", "B", "'y' must have once and alone"),
        ("(T[B, *N] x) -> T[B] out", "B", "not for ragged tensors"),
        ("(List[T[...]] xs, T[...] y) -> T[...] out", "...", "the '...' of lists only alone"),
    ],
)
def test_bad_declarations(signature, batch, message):
    with pytest.raises(ow.SignatureError, match=re.escape(message)):
        ow.op(f"forms::bad{signature}", batch=batch)


@pytest.mark.long
def test_dtensors_over_four_ranks(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=4", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, *torchrun, Path(__file__).with_name("sharded.py")]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
    assert done.stdout.count("is right") == 4, done.stdout + done.stderr
    assert "rank 0 worked on 2 of 6 rows" in done.stdout
