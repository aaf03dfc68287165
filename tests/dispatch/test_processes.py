import copy
import pickle
from pathlib import Path

import torch

import opweld as ow

WORKERS = '''
import torch, opweld as ow

SOURCE = """__global__ void twice(const float* x, float* out, int64_t N) {
    int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (i < N) out[i] = 2 * x[i]; }"""

class Data(torch.utils.data.Dataset):
    def __init__(self, op, kernels):
        self.op, self.kernels = op, kernels
    def __len__(self):
        return 2
    def __getitem__(self, i):
        x = torch.full((1 << 20,), i + 1.0, requires_grad=True)
        out = self.op(x)
        out.sum().backward()
        self.kernels.twice[1, 1](x.grad, x.grad, 1)
        return out[-1].item(), x.grad[0].item()

def main():
    # Defined inside a function and with lambdas, so a spawned worker has only the pickle to go by.
    twice = ow.op("twice(float32[N] x) -> float32[N] out", SOURCE, backward=lambda grad_out: {"x": twice(grad_out)})
    define = ow.op("outer(float32[N] x) -> float32[N] out", backward=lambda grad_out: {"x": outer(grad_out)})
    outer = define(lambda x: twice(x))
    data = Data(outer, ow.Module(SOURCE))
    data[0]
    for method in ("fork", "spawn"):
        loader = torch.utils.data.DataLoader(data, None, num_workers=1, multiprocessing_context=method, timeout=120)
        print(list(map(list, loader)))
    print(torch.cuda.is_initialized())

if __name__ == "__main__":
    main()
'''


def test_dataloader_workers_under_fork_and_spawn(python):
    assert python(WORKERS).splitlines() == ["[[2.0, 4.0], [4.0, 4.0]]"] * 2 + ["False"]


def test_a_pickle_in_the_same_process_is_the_same_op(scale):
    assert pickle.loads(pickle.dumps(scale)) is scale
    assert copy.deepcopy({"op": scale})["op"] is scale


def test_a_modules_op_is_pickled_by_reference(tmp_path, monkeypatch, python):
    (tmp_path / "my_ops.py").write_text(
        "import threading, opweld as ow\nlock = threading.Lock()\n"
        "@ow.op('mine::f(float32[N] x) -> float32[N] out')\ndef f(x):\n    with lock:\n        return x + 1\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    stored = pickle.dumps(__import__("my_ops").f)
    assert python(f"import pickle, torch; print(pickle.loads({stored!r})(torch.ones(1)).item())") == "2.0\n"


def test_a_used_module_and_its_kernels_pickle():
    kernels, out = ow.Module("__global__ void bump(int* x) { ++*x; }"), torch.zeros(1, dtype=torch.int32)
    kernels.bump[1, 1](out)
    pickle.loads(pickle.dumps(kernels)).bump[1, 1](out)
    pickle.loads(pickle.dumps(kernels.bump))[1, 1](out)
    assert out.item() == 3


def test_what_the_first_release_saved_still_loads(tmp_path, python):
    (tmp_path / "saved_ops.py").write_text(
        "import opweld as ow\nf = ow.op('saved::f(float32[] x) -> float32[] y')(lambda x: x + 1)"
    )
    op = b"c__builtin__\ngetattr\n(copweld\nOp\nV_named\ntR(Vsaved::f\ntRVsaved_ops\nb."
    rows = b"\x80\x02copweld\nRagged\n)\x81}(Vvalues\nctorch\nones\n(K\x03tR"
    rows += b"Voffsets\nctorch\ntensor\n((K\x00K\x01K\x03ltRub."
    script = (
        f"import pickle, torch; print(pickle.loads({op!r})(torch.ones(())).item(), pickle.loads({rows!r}).tolist())"
    )
    assert python(script) == "2.0 [[1.0], [1.0, 1.0]]\n"


def test_so_do_its_modules_and_library_ops(python):
    script = """
import pickle, sys, torch
saved = pickle.load(open(sys.argv[1], "rb"))
import opweld as ow
for saved in (saved, pickle.loads(pickle.dumps(saved))):
    x, cloud = torch.ones(1, dtype=torch.int32), torch.zeros(1, 1, 3)
    saved["module"].twice(x)
    saved["module"]["bump", x.dtype][1, 1](x)
    saved["kernel"][1, 1](x)
    print(x.item(), saved["op"](ow.Ragged.from_list([[1.0, 2.0]])).item(), saved["layer"](cloud, cloud).numel())
    assert saved["declared"] is ow.ops.metaballs and saved["function"] is ow.ops.group_points
"""
    assert python(script, Path(__file__).with_name("release1.pickle")).splitlines() == ["8 3.0 6"] * 2


def test_saved_files_name_only_the_public_package(scale):
    assert b"opweld." not in pickle.dumps((ow.Ragged.from_list([[1]]), ow.KernelError(), scale.__reduce__()[:2]), 2)
