"""Texture and surface objects. On a GPU the same tests hold the hardware to the same references."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage

import opweld as ow

textures = ow.Module(Path(__file__).with_name("textures.cu"))
ADDRESS_MODES = ["grid-wrap", "nearest", "reflect", "grid-constant"]


@pytest.mark.parametrize("linear", [0, 1])
@pytest.mark.parametrize(("address", "normalized"), [(0, 0), (0, 1), (1, 0), (1, 1), (2, 1), (3, 0), (3, 1)])
def test_sampling(device, mode, address, normalized, linear):
    random = np.random.default_rng(0)
    volume, size = random.random((2, 4, 8), np.float32), np.array([8, 4, 2])
    # Odd quarters are on no boundary, and their weights are exact in the hardware's eight bits.
    at = (random.integers(-3 * size, 5 * size, (200, 3)) * 2 + 1) / 4
    out = torch.zeros(2, len(at), device=device)
    given = torch.tensor(at / size if normalized else at, dtype=torch.float32, device=device)
    textures.sample(torch.tensor(volume, device=device), 8, 4, 2, address, linear, normalized, given, len(at), out)
    how = {"order": linear, "mode": ADDRESS_MODES[address] if normalized or address == 3 else "nearest"}
    centres = at.T[::-1] - 0.5
    expected = [ndimage.map_coordinates(volume, centres, **how), ndimage.map_coordinates(volume[1], centres[1:], **how)]
    torch.testing.assert_close(out.cpu(), torch.tensor(np.stack(expected)))


@pytest.mark.parametrize(("kind", "dtype"), [(0, torch.int16), (1, torch.uint16), (2, torch.float16)])
def test_channels_become_floats(device, mode, kind, dtype):
    bits = torch.tensor([0, 1, 0x3C00, 0x7BFF, 0x7C00, 0x8000, 0x8001, 0xC555]).to(torch.uint16)
    out = torch.ones(10, device=device)
    textures.fetch(bits.view(torch.uint8).to(device), 4, kind, out)
    expected = bits.view(dtype).float()
    expected = expected if dtype.is_floating_point else (expected / torch.iinfo(dtype).max).clamp(min=-1)
    torch.testing.assert_close(out.cpu(), torch.cat([expected, torch.zeros(2)]), rtol=1e-6, atol=0)


@pytest.mark.parametrize(("boundary", "expected"), [(0, [[2, 3, 0], [5, 6, 0]]), (1, [[2, 3, 3], [5, 6, 6]])])
def test_a_surface(device, mode, boundary, expected):
    items = torch.tensor([[1, 2, 3], [4, 5, 6]], dtype=torch.int32, device=device)
    textures.shift(items, 3, 2, boundary)
    assert items.tolist() == expected


def test_a_position_outside_a_surface_is_an_error():
    with pytest.raises(ow.Error, match=r"(?s)textures\.cu:\d+.*outside the surface"):
        textures.shift(torch.zeros(2, 3, dtype=torch.int32), 3, 2, 2)
