"""What Python asks of CUDA, on a machine with no GPU."""

import copy
import io
import pickle
import threading
import time
from unittest import mock

import pytest
import torch
from torch import nn

import opweld as ow

pytestmark = [
    pytest.mark.skipif(torch.cuda.device_count() > 0, reason="CUDA means the CPU only where there is no GPU"),
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning"),
]

GPUS = ["cuda", "cuda:0", "cuda:3", torch.device("cuda"), torch.device("cuda", 1), 0]


@pytest.fixture(autouse=True)
def redirection():
    with ow.redirect() as made:
        yield made


def test_answers_hold_in_a_loop_that_python_has_optimised():
    assert all(torch.cuda.is_available() and torch.cuda.device_count() == 1 for _ in range(200))
    assert not hasattr(torch.cuda, "no_such_name")


def test_torchs_version_looks_like_a_cuda_builds_and_keeps_its_text():
    assert "cu" in torch.__version__ and "+cpu" not in torch.__version__
    assert f"{torch.__version__}" == torch.version.__version__
    assert (2, 9) < torch.__version__ < "100"


@pytest.mark.parametrize("gpu", GPUS, ids=repr)
def test_each_name_of_a_gpu_makes_and_moves_tensors(gpu):
    ones = torch.ones(2)
    made = [
        torch.ones(2, device=gpu),
        torch.tensor([1.0, 1.0], device=gpu),
        torch.as_tensor(ones, device=gpu),
        torch.full_like(ones, 1, device=gpu),
        ones.new_ones(2, device=gpu),
        ones.to(gpu),
        ones.double().to(gpu, torch.float32, non_blocking=True),
        ones.to(device=gpu),
        ones.pin_memory().cuda(gpu, non_blocking=True),
        torch.Tensor.cuda(ones),
        torch.ones(2, pin_memory=True),
        torch.cuda.FloatTensor([1, 1], device=gpu),
        nn.LayerNorm(2, device=gpu).weight,
        nn.LayerNorm(2).to(gpu).weight,
        nn.LayerNorm(2).cuda(gpu).weight,
    ]
    assert [(each.is_cpu, each.dtype, each.tolist()) for each in made] == [(True, torch.float32, [1, 1])] * len(made)
    generator = torch.Generator(device=gpu).manual_seed(1)
    assert isinstance(generator, torch.Generator) and isinstance(torch.default_generator, torch.Generator)
    expected = torch.rand(2, generator=torch.Generator().manual_seed(1))
    assert torch.equal(torch.rand(2, generator=generator, device=gpu), expected)


def test_a_move_copies_and_a_tensor_that_is_there_already_stays():
    host = torch.zeros(2)
    there = host.cuda().add_(1)
    back = there.cpu()
    there.add_(1)
    assert (host.tolist(), back.tolist(), there.tolist()) == ([0, 0], [1, 1], [2, 2])
    assert there.cuda() is there and there.to("cuda") is there and there.to(host.device) is there
    there[:1].cuda().zero_()
    assert there.tolist() == [0, 2]

    layer = nn.Linear(2, 1)
    optimiser = torch.optim.SGD(layer.parameters(), lr=1)
    saved = layer.cuda().state_dict()["bias"].cpu()
    layer(there).sum().backward()
    optimiser.step()
    assert torch.equal(layer.bias, saved - 1)


def test_a_tensor_passes_checks_for_either_device():
    x = torch.ones(1)
    told = [x.is_cuda, x.device.type, x.device.index, x.get_device(), x.device.type == "cpu", "cuda" in str(x.device)]
    assert told == [True, "cuda", 0, 0, False, True]
    assert x.is_cuda and x.device.type == "cuda" and x.device == torch.device("cuda:0")
    assert not (x.is_cuda or x.cpu().is_cuda)
    assert x.device.type == "cpu" and x.device == torch.device("cpu")
    if x.is_cuda:
        raise AssertionError
    if not x.is_cuda or x.device.type != "cuda" or x.device.type == "cpu":
        raise AssertionError
    kept = x.device
    assert type(kept) is torch.device and x.device == kept and x.device.type == kept.type
    assert torch.ops.aten.ones([1], device=x.device).item() == 1
    assert eval("(x.is_cuda, x.device.type)") == (True, "cuda")
    on_meta = torch.ones(1, device="meta")
    assert [on_meta.is_cuda, on_meta.device.type] == [False, "meta"]


def test_torch_and_opweld_see_the_truth():
    asked = "torch.cuda.is_available(), x.is_cuda, x.device.type, x.get_device(), torch.cuda.device_count()"
    for name in ("torch.optim", "opweld.ops"):
        assert eval(asked, {"__name__": name, "torch": torch, "x": torch.ones(1)}) == (False, False, "cpu", -1, 0)
    assert eval(asked, {"__name__": "torch_scatter", "torch": torch, "x": torch.ones(1)}) == (True, True, "cuda", 0, 1)
    cloud = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0]]], device="cuda")
    assert ow.ops.farthest_point_sample(cloud, 2).tolist() == [[0, 2]]


def test_it_holds_on_other_threads_and_in_backward():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, grad: torch.cuda.FloatTensor(1).fill_(2) * grad.cuda() * grad.is_cuda)

    x = torch.ones(1, device="cuda", requires_grad=True)
    thread = threading.Thread(target=lambda: Twice.apply(x).backward())
    thread.start()
    thread.join()
    assert x.grad.item() == 2


def test_tensor_types_and_defaults():
    x = torch.cuda.IntTensor(2, 3).zero_()
    assert (x.dtype, x.shape, x.type()) == (torch.int32, (2, 3), "torch.cuda.IntTensor")
    assert isinstance(x, torch.cuda.IntTensor) and not isinstance(x, torch.cuda.FloatTensor)
    assert x.type(torch.cuda.HalfTensor).dtype == x.type("torch.cuda.HalfTensor").dtype == torch.half
    assert torch.ones(1).type(x.type()).dtype == torch.int32
    with torch.device("meta"):
        assert torch.ones(1).is_meta
    with torch.device("cuda"):
        assert torch.ones(1).is_cpu
    try:
        torch.set_default_tensor_type("torch.cuda.DoubleTensor")
        torch.set_default_device("cuda")
        assert (torch.ones(1).dtype, torch.ones(1).is_cpu) == (torch.float64, True)
    finally:
        torch.set_default_device(None)
        torch.set_default_dtype(torch.float32)


def test_streams_events_and_figures():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.set_device(0)
    with torch.cuda.device(torch.ones(1).device), torch.cuda.stream(side := torch.cuda.Stream()):
        start.record()
        time.sleep(0.01)
        end.record(side)
    torch.cuda.current_stream().wait_stream(side)
    torch.cuda.synchronize()
    assert start.elapsed_time(end) >= 10
    with pytest.raises(ValueError, match="must be recorded"):
        start.elapsed_time(torch.cuda.Event())
    properties = torch.cuda.get_device_properties(0)
    assert (properties.major, properties.minor) == torch.cuda.get_device_capability()
    assert 0 < torch.cuda.memory_allocated() <= torch.cuda.max_memory_allocated() < properties.total_memory
    torch.cuda.manual_seed(5)
    state, first = torch.cuda.get_rng_state(), torch.rand(1, device="cuda")
    torch.cuda.set_rng_state(state)
    assert torch.rand(1, device="cuda") == first == torch.rand(1, generator=torch.Generator().manual_seed(5))


def test_mixed_precision():
    class Exact(torch.autograd.Function):
        @staticmethod
        @torch.cuda.amp.custom_fwd(cast_inputs=torch.float32)
        def forward(ctx, x):
            return x @ x.T

    layer, x = nn.Linear(2, 2).cuda(), torch.ones(1, 2).cuda()
    with torch.autocast(x.device.type, dtype=torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    with torch.cuda.amp.autocast():
        assert torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda") == torch.half
        assert (layer(x).dtype, Exact.apply(layer(x)).dtype) == (torch.half, torch.float32)
        loss = layer(x).float().sum()
    assert not torch.is_autocast_enabled()
    torch.cuda.amp.GradScaler(init_scale=8.0).scale(loss).backward()
    assert layer.bias.grad.tolist() == [8, 8]


@pytest.mark.parametrize("place", [None, "cuda", torch.device("cuda:1"), {"cuda:0": "cuda:1"}, lambda s, _: s.cuda(0)])
def test_what_a_gpu_saved_is_loaded(place):
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(torch.arange(3), file := io.BytesIO())
    assert b"cuda:0" in file.getvalue()
    assert torch.load(io.BytesIO(file.getvalue()), map_location=place).tolist() == [0, 1, 2]


def test_tensors_and_functions_are_copied_as_ever():
    x = torch.ones(2, device="cuda")
    assert copy.deepcopy(x).tolist() == pickle.loads(pickle.dumps(x)).tolist() == [1, 1]
    assert pickle.loads(pickle.dumps(torch.zeros)) is torch.zeros
    assert torch.vmap(lambda row: row.cuda() + torch.ones((), device="cuda"))(x).tolist() == [2, 2]


def shifted(x: torch.Tensor, device: torch.device):
    assert x.is_cuda
    return x.cuda() + torch.ones(2, device="cuda") + torch.ones(2, device=device).to(x.device)


def test_torchscript():
    assert torch.jit.script(shifted)(torch.ones(2), torch.device("cuda")).tolist() == [3, 3]


def test_nccl_is_gloo(tmp_path):
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", world_size=1, rank=0, device_id=0)
    try:
        layer = nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda(), device_ids=[0], output_device=0)
        layer(torch.ones(1).cuda()).backward()
        torch.distributed.barrier(device_ids=[0])
        assert layer.module.bias.grad.item() == 1
    finally:
        torch.distributed.destroy_process_group()


def test_a_program_may_patch_torch_itself():
    with mock.patch("torch.cuda.is_available", return_value=False):
        assert not torch.cuda.is_available()
    assert torch.cuda.is_available()


def test_undoing_the_last_one_restores_torch(redirection):
    with ow.redirect():
        pass
    assert torch.cuda.is_available()
    redirection.undo()
    redirection.undo()
    assert [torch.cuda.is_available(), torch.ones(1).is_cuda] == [False, False]
    assert torch.zeros is torch._C._VariableFunctions.zeros and "cuda" not in vars(torch.Tensor)
    with pytest.raises((AssertionError, RuntimeError)):
        torch.ones(1).cuda()
