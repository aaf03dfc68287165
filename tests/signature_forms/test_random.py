import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import opweld as ow
from opweld import _native

SOURCE = r"""
__global__ void draw(ow::Random generator, int64_t first, int64_t* bits, float* uniform, float* normal, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    bits[i] = generator.bits(first + i);
    uniform[i] = generator.uniform(first + i);
    normal[i] = generator.normal(first + i);
    const int64_t at = first + i;
    if (generator.bits<8>(at / 8)[at % 8] != bits[i] || generator.uniform<2>(at / 2)[at % 2] != uniform[i] ||
        fabsf(generator.normal<4>(at / 4)[at % 4] - normal[i]) > 1e-5f)
        bits[i] = -1;
}

__global__ void noisy(const float* x, ow::Random generator, float* out, float* noise, int x_numel) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < x_numel) out[i] = x[i] * (noise[i] = generator.uniform(i));
}"""
draw = ow.op(
    "forms::draw(int n, int first = 0, Generator? generator = None)"
    " -> (int64[n] bits, float32[n] uniform, float32[n] normal)",
    SOURCE,
)
noisy = ow.op(
    "forms::noisy(float32[...] x, Generator? generator = None) -> (float32[...] out, float32[...] noise)",
    SOURCE,
    batch="...",
    backward=lambda grad_out, noise: {"x": grad_out * noise},
)
kernels = ow.Module(SOURCE)


def philox(counter, key):
    """As the paper has it, on lists of 32-bit words."""
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [second >> 32 ^ counter[1] ^ key[0], second % 2**32, first >> 32 ^ counter[3] ^ key[1], first % 2**32]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def stream(key, first, count):
    words = lambda number: [number % 2**32, number >> 32]  # noqa: E731
    return [philox([*words(i // 4), 0, 0], words(key))[i % 4] for i in range(first, first + count)]


def test_the_reference_has_random123s_known_answers():
    assert philox([0] * 4, [0] * 2) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox([2**32 - 1] * 4, [2**32 - 1] * 2) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    assert _native.random_key(0, 0) == 0x6627E8D5E169C58D


@pytest.mark.parametrize("first", [0, 2**40 + 3])
def test_the_stream_is_philox_under_one_draw_of_the_generator(first, device):
    ours, theirs = (torch.Generator(device).manual_seed(2**63 + 5) for _ in range(2))
    for _ in range(3):
        key = torch.empty((), dtype=torch.int64, device=device).random_(generator=theirs).item()
        bits, uniform, _ = draw(9, first, ours, device=device)
        assert bits.tolist() == stream(key, first, 9)
        assert torch.equal(uniform, (bits >> 8) / 2**24)
    assert torch.equal(ours.get_state(), theirs.get_state())


def test_the_distributions(device):
    _, uniform, normal = (values.double() for values in draw(100_000, device=device))
    even = (torch.arange(100_000, device=device) + 0.5) / 100_000
    for quantiles in (uniform, torch.special.ndtr(normal)):
        assert (quantiles.sort()[0] - even).abs().max() < 0.007  # Kolmogorov's test, at 1 in 10,000
    rows = torch.stack([uniform[::2], uniform[1::2], normal[::2], normal[1::2], normal[::2] ** 2, normal[1::2] ** 2])
    assert (torch.corrcoef(rows) - torch.eye(6, device=device)).abs().max() < 0.02


def test_it_follows_the_seed_by_every_way_in(device):
    x = torch.ones(50, device=device)

    def twice(function):
        torch.manual_seed(3)
        return torch.stack([function()[0], function()[0]])

    def in_checked_mode():
        with ow.checked():
            return noisy(x)

    def launched():
        kernels.noisy[1, 64](x, None, out := torch.empty_like(x), torch.empty_like(x), 50)
        return (out,)

    expected = twice(lambda: noisy(x))
    assert not torch.equal(*expected)
    for function in (lambda: torch.ops.forms.noisy(x=x), in_checked_mode, launched):
        assert torch.equal(twice(function), expected)


def test_compiled_calls_are_not_merged_and_checkpoints_repeat(device, compiled):
    x = torch.ones(50, device=device, requires_grad=True)
    first, second = compiled(lambda x: (noisy(x)[0], noisy(x)[0]))(x)
    assert not torch.equal(first, second)

    def block(x):
        return checkpoint(lambda x: noisy(x)[0] * x, x, use_reentrant=False)

    for function in (block, compiled(block)):
        out = function(x)
        assert_close(torch.autograd.grad(out.sum(), x)[0], 2 * out)


def test_export():
    module = type("Noisy", (torch.nn.Module,), {"forward": lambda _, x: noisy(x)[0]})()
    exported = torch.export.export(module, (torch.ones(9),)).module()
    got, expected = (torch.manual_seed(1) and each(torch.ones(9)) for each in (exported, module))
    assert torch.equal(got, expected)


@pytest.mark.parametrize("is_batched", [True, False])
def test_vmap_heeds_its_randomness(is_batched, device):
    x = torch.ones(3, 8, device=device)
    function = (lambda row: noisy(row)[0]) if is_batched else (lambda row: noisy(x[0])[0] * row)
    assert len(torch.vmap(function, randomness="different")(x).unique(dim=0)) == 3
    assert len(torch.vmap(function, randomness="same")(x).unique(dim=0)) == 1
    nested = torch.vmap(torch.vmap(function, randomness="same"), randomness="different")(x.expand(2, 3, 8))
    assert len(nested.flatten(0, 1).unique(dim=0)) == 2
    with pytest.raises(ow.Error, match="is random, so vmap needs randomness="):
        torch.vmap(function)(x)


def test_a_replayed_host_side_draws_anew_for_each_launch(device):
    calls = []

    def function(x, generator):
        calls.append(1)
        out = x.new_empty(4, 8)
        for row in (0, 1):
            kernels.noisy[1, 8](x, generator, out[row], out[row + 2], 8)
        return out

    outcomes, x = [], torch.ones(8, device=device)
    for replay in (False, True):
        op = ow.op("forms::drawn(float32[8] x, Generator? generator) -> float32[4, 8] out", replay=replay)(function)
        generator = torch.Generator(device).manual_seed(1)
        outcomes.append(torch.cat([op(x, generator)[:2] for _ in range(3)]))
    assert len(calls) == 4 and torch.equal(*outcomes) and len(outcomes[0].unique(dim=0)) == 6
    stray = ow.op("forms::stray(float32[8] x) -> float32[4, 8] out", replay=True)(lambda x: function(x, generator))
    with pytest.raises(ow.Error, match="a generator that is not its own argument"):
        stray(x)


def test_bad_generators():
    with pytest.raises(TypeError, match=r"'generator' must be a torch\.Generator or None, got int"):
        noisy(torch.ones(1), 5)
    with pytest.raises(TypeError, match=r"'generator' must be a torch\.Generator, None or a key"):
        kernels.noisy[1, 1](torch.ones(1), 5, torch.ones(1), torch.ones(1), 1)
    with pytest.raises(ow.SignatureError, match="cannot be pure"):
        ow.op("forms::pure(Generator? generator) -> ()", pure=True)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_it_builds_for_a_gpu(arch):
    draw.compile(arch)


@pytest.mark.gpu
def test_each_replay_of_a_graph_draws_what_a_call_would(captured):
    x = torch.ones(50, device="cuda")
    graph, outs = captured(lambda: (noisy(x)[0], noisy(x)[0]))
    torch.manual_seed(7)
    replayed = torch.cat([graph.replay() or torch.stack(outs) for _ in range(2)])
    assert len(replayed.unique(dim=0)) == 4
    torch.manual_seed(7)
    assert torch.equal(replayed, torch.stack([noisy(x)[0] for _ in range(4)]))
    with pytest.raises(ValueError, match="the generator must be on cuda:0"):
        noisy(x, torch.Generator())


@pytest.mark.gpu
def test_inductors_graphs_draw_anew():
    function, x = torch.compile(lambda x: noisy(x)[0], mode="reduce-overhead"), torch.ones(50, device="cuda")
    first, _, *replayed = [function(x).clone() for _ in range(6)]
    # The second call captures. torch resets the graph's offset on one stream and replays on another with no wait, so
    # on a busy GPU that call can repeat the first.
    assert len(torch.stack([first, *replayed]).unique(dim=0)) == 5
