"""`opweld demo metaballs`: bubbles that bounce, merge and part, contoured anew for each frame."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import opweld as ow
from opweld import ops
from opweld.cli.output_file import check_output

WIDTH, HEIGHT = 800, 600
_BALLS = 64
_FRAME_MS = 40
_GIF_FRAMES = 100
_WATER, _BUBBLE, _OUTLINE = (13, 27, 42), (27, 73, 101), (125, 226, 255)
_DEFAULT_OUTPUT = Path("opweld-metaballs.gif")


@dataclass(frozen=True)
class _Frame:
    inside: np.ndarray
    lines: list[np.ndarray]
    seconds: float


def run(device: str, output: Path | None, frames: int | None) -> None:
    """Shows a window until it is closed or `frames` have passed; with `output`, or no display, writes a GIF."""
    try:
        import matplotlib  # noqa: F401  (it brings Pillow)
    except ImportError:
        raise ow.Error(
            "this demo draws with matplotlib: pip install matplotlib. With --3d it needs nothing more"
        ) from None
    if output is None and (window := _open_window()):
        _show(window, itertools.islice(_frames(device), frames), device)
    else:
        _write_gif(output or _DEFAULT_OUTPUT, itertools.islice(_frames(device), frames or _GIF_FRAMES), device)


def _frames(device: str) -> Iterator[_Frame]:
    generator = torch.Generator().manual_seed(4)
    radii = 5 + 20 * torch.rand(_BALLS, 1, generator=generator) ** 2
    phases = 2 * torch.rand(_BALLS, 2, generator=generator)
    room = torch.tensor([WIDTH - 1, HEIGHT - 1]) - 2 * radii
    speeds = (1 + 4 * torch.rand(_BALLS, 2, generator=generator)) / room
    for step in itertools.count():
        # A straight flight, folded back at the walls.
        centres = radii + room * ((phases + step * speeds) % 2 - 1).abs()
        balls = torch.cat([centres, radii], 1).to(device)
        began = time.perf_counter()
        field = ops.metaballs(balls, HEIGHT, WIDTH)
        lines = ops.contours(field).cpu()
        seconds = time.perf_counter() - began
        yield _Frame((field >= 0).cpu().numpy(), [line.numpy() for line in lines], seconds)


def _draw(frame: _Frame) -> Any:
    from PIL import Image, ImageDraw

    picture = Image.fromarray(frame.inside.astype(np.uint8))
    picture.putpalette([*_WATER, *_BUBBLE, *_OUTLINE])
    pen = ImageDraw.Draw(picture)
    for line in frame.lines:
        pen.line((line + 0.5).ravel().tolist(), fill=2, width=2)
    return picture


def _open_window() -> Any:
    """None where matplotlib finds no display, or no toolkit to draw on one."""
    from matplotlib import pyplot

    with pyplot.rc_context({"toolbar": "none"}):
        figure = pyplot.figure("opweld metaballs", figsize=(WIDTH / 100, HEIGHT / 100), dpi=100)
    if figure.canvas.required_interactive_framework:
        return figure
    pyplot.close(figure)
    return None


def _show(figure: Any, frames: Iterator[_Frame], device: str) -> None:
    from matplotlib import pyplot

    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    image = axes.imshow(np.zeros((HEIGHT, WIDTH, 4), np.uint8), interpolation="nearest")
    caption = axes.text(8, 20, "", color="white")
    pyplot.show(block=False)
    due = time.perf_counter()
    for frame in frames:
        image.set_data(np.asarray(_draw(frame).convert("RGBA")))
        caption.set_text(f"{len(frame.lines)} contours in {1e3 * frame.seconds:.1f} ms on {device}")
        figure.canvas.draw_idle()
        due = max(due + _FRAME_MS / 1e3, time.perf_counter())
        figure.canvas.start_event_loop(max(due - time.perf_counter(), 1e-3))
        if not pyplot.fignum_exists(figure.number):
            break
    pyplot.close(figure)


def _write_gif(path: Path, frames: Iterator[_Frame], device: str) -> None:
    check_output(path)
    pictures, seconds = zip(*((_draw(frame), frame.seconds) for frame in frames), strict=True)
    pictures[0].save(path, "GIF", save_all=True, append_images=pictures[1:], duration=_FRAME_MS, loop=0)
    each = f"{1e3 * np.median(seconds):.2f} ms on {device}"
    print(f"Wrote {len(pictures)} frames to {path}. The field and its contours took {each} a frame.")
