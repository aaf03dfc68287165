import pytest

import opweld as ow
from opweld.cli import metaballs_demo

matplotlib = pytest.importorskip("matplotlib")
Image = pytest.importorskip("PIL.Image")


def test_with_no_display_it_writes_a_gif_of_moving_outlined_bubbles(device, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    metaballs_demo.run(device, None, 3)
    assert "3 frames to opweld-metaballs.gif" in capsys.readouterr().out
    with Image.open("opweld-metaballs.gif") as gif:
        assert (gif.size, gif.n_frames) == ((800, 600), 3)
        first = gif.convert("RGB")
        gif.seek(2)
        assert gif.convert("RGB").tobytes() != first.tobytes()
    outline, bubble, water = sorted(count for count, _ in first.getcolors())
    assert 5000 < outline < bubble / 2 < water / 4


def test_a_window_shows_frames_until_it_is_closed(monkeypatch):
    matplotlib.use("agg")
    from matplotlib import pyplot

    figure, shown = pyplot.figure(), []

    def user(timeout):
        shown.append(figure.axes[0].images[0].get_array().tobytes())
        if len(shown) == 2:
            pyplot.close(figure)

    monkeypatch.setattr(metaballs_demo, "_open_window", lambda: figure)
    monkeypatch.setattr(pyplot, "show", lambda block: None)
    monkeypatch.setattr(figure.canvas, "start_event_loop", user)
    metaballs_demo.run("cpu", None, 5)
    assert len(shown) == len(set(shown)) == 2


def test_a_bad_output_is_named(tmp_path):
    for path in (tmp_path, tmp_path / "missing" / "a.gif"):
        with pytest.raises(ow.Error, match="cannot write"):
            metaballs_demo.run("cpu", path, 1)
