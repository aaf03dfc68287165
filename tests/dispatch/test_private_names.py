"""A torch that has lost one of the private names that opweld uses."""

SCRIPT = r'''
import functools, importlib, os, re, sys, traceback
from importlib.util import find_spec
from pathlib import Path
import torch, torch._dynamo

text = "".join(map(Path.read_text, Path(find_spec("opweld").origin).parent.glob("pytorch/**/private.py")))
names = [("torch._C", name) for name in re.findall(r'in_c\("(.*?)"\)', text)]
names += re.findall(r'find\("(.*?)", "(.*?)"\)', text) + [("torch.autograd.forward_ad", "_current_level")]


def use(ow):
    scale = ow.op(
        "lost::scale(float32[1] x) -> float32[1] y",
        "__global__ void scale(const float* x, float* y) { *y = 2 * *x; }",
        grid=1, block=1, backward=lambda grad_y: {"x": scale(grad_y)},
    )
    yield scale(torch.ones(1)).item() == 2
    yield torch.autograd.grad(scale(x := torch.ones(1, requires_grad=True)), x)[0].item() == 2
    yield torch.func.grad(lambda x: scale(x).sum())(torch.ones(1)).item() == 2
    yield scale(torch.ones(1, device="meta")).shape == (1,)
    with torch.autocast("cpu"):
        yield scale(torch.ones(1).half()).item() == 2
    kernels = ow.Module("__global__ void add(float* x) { *x += 1; }")
    add = ow.op("lost::add(float32[1]! x) -> float32[1] y")(lambda x: kernels.add[1, 1](x) or x)
    y = add(x := torch.ones(1))
    yield (x.item(), y.item(), x._version) == (2, 2, 1) and x.data_ptr() != y.data_ptr()
    yield ow.op("lost::scale(float32[1] x, int k) -> float32[1] y")(lambda x, k: k * x)(x, 3).item() == 6


def without(module, name):
    """It is hidden while opweld is imported, since this torch does use it."""
    *path, last = name.split(".")
    owner = functools.reduce(getattr, path, importlib.import_module(module))
    kept = getattr(owner, last)
    hidden = property(lambda _: getattr(None, last)).__get__
    if isinstance(owner, type):
        setattr(owner, last, type("Hidden", (), {"__get__": lambda *_: hidden(0)})())
    else:
        delattr(owner, last)
    try:
        import opweld as ow
    finally:
        setattr(owner, last, kept)
    try:
        return "right" if all(use(ow)) else "WRONG"
    except ow.ToolchainError as error:
        return "named" if last in str(error) else f"UNNAMED {error}"


for module, name in dict.fromkeys(names):
    if not (child := os.fork()):
        try:
            print(name, without(module, name), flush=True)
        except BaseException:
            print(name, "FAILED", repr(traceback.format_exc()[-400:]), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, name
'''


def test_each_has_a_public_stand_in_or_is_named_in_an_error(python):
    outcomes = dict(line.split(" ", 1) for line in python(SCRIPT).splitlines())
    assert {name: outcome for name, outcome in outcomes.items() if outcome not in ("right", "named")} == {}
    assert list(outcomes.values()).count("right") > 20
