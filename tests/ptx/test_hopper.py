"""Bulk tensor copies and wgmma against torch. On a GPU, they are built with no flag for sm_90a."""

import itertools

import pytest
import torch

import opweld as ow

from . import matrix_cases
from .hopper_cases import KERNELS, PRODUCTS, ROOM, SOURCE, by_thread, laid_out, swizzled
from .matrix_cases import DTYPES

SHARED = 2 * ROOM + 1024
WAYS = ["fibers", *(pytest.param(way, marks=pytest.mark.long) for way in ("warps", "checked"))]
everywhere = pytest.mark.parametrize("where", [*WAYS, pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)


def random(type, rows, columns):
    if type[0] in "su":
        return torch.randint(256, (rows, columns), dtype=torch.uint8).view(torch.int8).to(DTYPES[type])
    return torch.randn(rows, columns).to(DTYPES[type])


def exact(matrix, type):
    return ((matrix.view(torch.int32) & -(2**13)).view(torch.float32) if type == "tf32" else matrix).double()


@everywhere
def test_wgmma(where):
    kernels, wrong = ow.Module(SOURCE), ""
    for (which, case), span in itertools.product(enumerate(PRODUCTS), (0, 32, 64, 128)):
        size, keeps = DTYPES[case.left].itemsize, span != 32
        a, b, c = random(case.left, 64, 32 // size), random(case.right, 64, 32 // size), random(case.sums, 64, 64)
        rooms, descriptors = zip(*map(laid_out, (a, b), (span, span), case.turned), strict=True)
        sums = torch.zeros(128, 128 // c.itemsize, dtype=c.dtype)
        sums[:, :32] = by_thread(c, 2)
        image, held, sums = (each.to(where) for each in (torch.cat(rooms), by_thread(a.view(torch.int32), 1), sums))
        kernels.multiply[1, 128, SHARED](which, image, held, *descriptors, int(keeps), sums)
        a, b, c = case.sign * exact(a, case.left), exact(b, case.right), keeps * c.double()
        wanted, sizes = (by_thread(each, 2).numpy() for each in (a @ b.T + c, a.abs() @ b.abs().T + c.abs()))
        found, share = sums[:, :32].cpu().double().numpy(), matrix_cases.tolerance(case.sums, case.left)
        wrong += matrix_cases.report(f"{case}, swizzle {span}", found, wanted, sizes, share)
    assert not wrong, wrong


def places(shape, box, corner, steps):
    """The flat index of each element of a box, and -1 for those outside."""
    axes = torch.meshgrid(*(at + torch.arange(0, n, by) for at, n, by in zip(corner, box, steps)), indexing="ij")  # noqa: B905
    flat, is_inside = 0, True
    for axis, n in zip(axes, shape, strict=True):
        flat, is_inside = flat * n + axis, is_inside & (axis >= 0) & (axis < n)
    return torch.where(is_inside, flat, -1)


def copy(kernels, x, out, box, source, target, **options):
    corners = torch.tensor([[*at[::-1], *[0] * (5 - len(at))] for at in (source, target)], dtype=torch.int32)
    count = places(x.shape, box, source, options.get("steps", [1] * 5)).numel()
    maps = ow.tensor_map(x, box, **options), ow.tensor_map(out, box, **options | {"fill_nan": False})
    shown = torch.zeros(1024, dtype=torch.int32, device=x.device)
    kernels.boxes[1, 1, 8192](*maps, x.dim(), corners.to(x.device), count * x.itemsize, shown)
    return shown.cpu().view(torch.uint8)


BOXES = [  # the dtype, the shape, the box, where it is read and where written
    (torch.int32, (50,), (32,), (28,), (4,), {}),
    (torch.float32, (9, 12), (4, 8), (-1, -4), (7, 8), {"fill_nan": True}),
    (torch.float16, (20, 72), (16, 64), (6, 16), (0, 8), {"swizzle": 128}),
    (torch.bfloat16, (20, 72), (16, 32), (1, 8), (9, 48), {"swizzle": 64}),
    (torch.float32, (3, 9, 16), (2, 8, 8), (1, 0, 4), (0, 3, 8), {"swizzle": 32}),
    (torch.float32, (20, 32), (16, 8), (1, 4), (2, 8), {"swizzle": 128}),
    (torch.float32, (3, 4, 9, 8), (2, 3, 7, 4), (0, 1, 1, 4), (1, 0, 0, 0), {"steps": (1, 2, 3, 1)}),
    (torch.int32, (2, 3, 2, 3, 8), (2, 2, 2, 2, 4), (0, 2, -1, 1, 4), (1, 0, 0, 0, 0), {}),
]


@everywhere
def test_tensor_copies(where):
    kernels, wrong = ow.Module(KERNELS), []
    for dtype, shape, box, source, target, options in BOXES:
        x, out = torch.randint(1, 100, (2, *shape)).to(dtype)
        stored, steps, span = out.to(where, copy=True), options.get("steps", [1] * 5), options.get("swizzle", 0)
        shown = copy(kernels, x.to(where, copy=True), stored, box, source, target, **options)

        fill = torch.tensor([torch.nan if options.get("fill_nan") else 0]).to(dtype)
        tile = torch.cat([x.flatten(), fill])[places(shape, box, source, steps)]
        room, rows = torch.zeros(4096 // x.itemsize, dtype=dtype), tile.view(-1, box[-1])
        room.as_strided(rows.shape, (span // x.itemsize or box[-1], 1)).copy_(rows)
        written = places(shape, box, target, steps)
        out.view(-1)[written[written >= 0]] = 2 * tile[written >= 0]
        pairs = {
            "tile": (shown.view(dtype), swizzled(room.view(torch.uint8), span).view(dtype)),
            "stored": (stored, out),
        }
        for name, (found, wanted) in pairs.items():
            found, wanted = (each.cpu().double().flatten().numpy() for each in (found, wanted))
            wrong.append(matrix_cases.report(f"{name} of {box}, {options}", found, wanted, 0 * found + 1, 0))
    assert not any(wrong), "".join(wrong)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [((0, 1), (0, 0), "starts at a multiple of 16 bytes"), ((0, 0), (-1, 0), "no negative coordinate")],
)
def test_a_copy_that_a_gpu_refuses_is_an_error(monkeypatch, source, target, message):
    monkeypatch.setenv("OPWELD_CPU_ENGINE", "fibers")
    with pytest.raises(ow.KernelError, match=f"hopper.cu:.*{message}"):
        copy(ow.Module(KERNELS), torch.zeros(8, 8), torch.zeros(8, 8), (4, 4), source, target)


def test_a_gpu_takes_them_with_no_flag():
    ow.Module(SOURCE).compile("multiply", arch="sm_90")
    ow.Module(KERNELS).compile("boxes", arch="sm_90")
