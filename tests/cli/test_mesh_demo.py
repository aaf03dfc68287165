import numpy as np
import pytest

import opweld as ow
from opweld.cli import mesh_demo

trimesh = pytest.importorskip("trimesh")
Image = pytest.importorskip("PIL.Image")


@pytest.mark.parametrize("output, mesh_name, picture_name", [("a.ply", "a.ply", "a.png"), ("b.PNG", "b.obj", "b.PNG")])
def test_it_writes_a_closed_mesh_and_its_picture(device, tmp_path, capsys, output, mesh_name, picture_name):
    mesh_demo.run(device, tmp_path / output)
    assert {path.name for path in tmp_path.iterdir()} == {mesh_name, picture_name}
    mesh = trimesh.load(tmp_path / mesh_name, process=False)
    assert mesh.is_volume and f"{len(mesh.faces):,} faces" in capsys.readouterr().out
    with Image.open(tmp_path / picture_name) as picture:
        pixels = np.asarray(picture)
    drawn = (pixels != pixels[0, 0]).any(2)
    assert 0.2 < drawn.mean() < 0.7 and not (drawn[[0, -1]].any() or drawn[:, [0, -1]].any())
    assert np.ptp(pixels[drawn][:, 1]) > 150  # it is shaded


def test_a_bad_output_is_named_before_anything_is_written(tmp_path):
    (tmp_path / "taken.png").mkdir()
    for name in ("", "missing/a.obj", "a.gif", "taken.obj"):
        with pytest.raises(ow.Error, match="cannot write"):
            mesh_demo.run("cpu", tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["taken.png"]
