import contextlib
import io
import sys

import laspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud

import opweld as ow
from opweld.cli import scenes
from opweld.cli.cloud_files import read_cloud

# Twenty points, so that the size alone cannot tell four columns from five.
POINTS = np.random.default_rng(0).normal(0, 10, (20, 3)).astype(np.float32)


def binary(*columns, points=POINTS):
    return np.column_stack([points, *columns]).astype("<f4").tobytes()


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def npz(**arrays):
    np.savez_compressed(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def text(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def ply(kind, faces=(), faces_first=False, points=POINTS):
    """With an element before the vertices, and their properties in an odd order."""
    order = "<" if "little" in kind else ">"
    rows = [(1, z, x, y) for x, y, z in points.tolist()]
    vertices = (
        f"element vertex {len(rows)}\nproperty bool seen\nproperty double z\nproperty float64 x\nproperty double y\n",
        text(rows) if kind == "ascii" else np.array(rows, f"u1,{order}f8,{order}f8,{order}f8").tobytes(),
    )
    polygons = (
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\n",
        b"".join(
            text([[len(face), *face]])
            if kind == "ascii"
            else bytes([len(face)]) + np.array(face, f"{order}i4").tobytes()
            for face in faces
        ),
    )
    camera = ("element camera 1\nproperty ushort id\n", b"1\n" if kind == "ascii" else b"\1\1")
    heads, bodies = zip(camera, *((polygons, vertices) if faces_first else (vertices, polygons)), strict=True)
    return f"ply\nformat {kind} 1.0\ncomment größe\n{''.join(heads)}end_header\n".encode("latin-1") + b"".join(bodies)


def off(points=POINTS):
    return b"OFF\n# a test\n20 1 0\n" + text(points.tolist()) + b"3 0 1 2\n"


def pcd(encoding, points=POINTS):
    cloud = PointCloud.from_points([np.arange(20), *points.T], ["ring", *"xyz"], [np.uint16, *[points.dtype] * 3])
    cloud.save(stream := io.BytesIO(), encoding)
    return stream.getvalue()


def las(points, compressed):
    cloud = laspy.create(point_format=3)
    cloud.header.scales, cloud.header.offsets = [2**-10] * 3, points[0].round()
    cloud.x, cloud.y, cloud.z = points.T
    cloud.write(stream := io.BytesIO(), do_compress=compressed)
    return stream.getvalue()


GOOD = {
    "kitti.bin": binary(np.linspace(0, 1, 20)),
    "nuscenes.pcd.bin": binary(np.linspace(0, 255, 20), np.arange(20)),
    "wide.npy": npy(np.column_stack([POINTS, POINTS]).astype(">f8")),
    "named.npy": npy(np.rec.fromarrays(POINTS.T, names="x,y,z")),
    "text.ply": ply("ascii"),
    "windows.PLY": b"\xef\xbb\xbf" + ply("ascii").replace(b"\n", b"\r\n"),
    "little.ply": ply("binary_little_endian"),
    "big.ply": ply("binary_big_endian"),
    "faces first.ply": ply("binary_little_endian", [(0, 1, 2), (2, 3, 4)], True),
    "faces first as text.ply": ply("ascii", [(0, 1, 2), (2, 3, 4, 5)], True),
    "mixed faces.ply": ply("binary_big_endian", [(0, 1, 2), (2, 3, 4, 5)]),
    "blank lines.ply": ply("ascii").replace(b"\n", b" \n\n"),
    "only.npz": npz(scan=POINTS, labels=np.arange(20)),
    "named.npz": npz(normals=-POINTS, points=POINTS),
    "axes.npz": npz(**dict(zip("xyz", POINTS.T, strict=True))),
    "mesh.off": off(),
    "modelnet.off": off().replace(b"OFF\n# a test\n", b"OFF"),
    "binary.pcd": pcd(Encoding.BINARY),
    "compressed.pcd": pcd(Encoding.BINARY_COMPRESSED),
    "plain.xyz": text(POINTS.tolist()),
    "aligned.txt": "# größe\n\n".encode("cp1252") + text([["", *row, "tree"] for row in POINTS.tolist()], " \t "),
    "commas.txt": text([[*row, 0, 0, 1] for row in POINTS.tolist()], ", "),
    "named.csv": text([["id", '"Z"', "X", "Y"], *([7, z, x, y] for x, y, z in POINTS.tolist())], ";"),
    "other names.csv": text([["east", "north", "up"], *POINTS.tolist()], ","),
    "cloudcompare.txt": text([["//X", "Y", "Z"], *POINTS.tolist()]).decode().encode("utf-16"),
}
ON_A_MAP = np.round(POINTS * 64) / 64 + np.array([456000, 5428000, 310])
PRECISE = {
    "map.npy": npy(ON_A_MAP),
    "map.npz": npz(xyz=ON_A_MAP),
    "map.xyz": text(ON_A_MAP.tolist()),
    "map.off": off(ON_A_MAP),
    "text.ply": ply("ascii", points=ON_A_MAP),
    "little.ply": ply("binary_little_endian", points=ON_A_MAP),
    "text.pcd": pcd(Encoding.ASCII, ON_A_MAP),
    "compressed.pcd": pcd(Encoding.BINARY_COMPRESSED, ON_A_MAP),
    "spaced.pcd": pcd(Encoding.ASCII, ON_A_MAP).replace(b"\n", b" \r\n").replace(b"0 ", b"0\t"),
    "map.las": las(ON_A_MAP, False),
    "map.laz": las(ON_A_MAP, True),
}
BAD = {
    "empty.bin": (b"", "empty"),
    "cut.bin": (GOOD["kitti.bin"][:-3], "cut short"),
    "text.bin": (b"0.1 0.2 0.3 0.4\n" * 20 + b"some words here\n", "rows of a scan"),
    "three or four.bin": (binary(points=np.abs(POINTS)), "3 or 4 or 5.*--columns"),
    "doubles.bin": (np.column_stack([POINTS, np.ones(20)]).tobytes(), "--columns"),
    "cut at a value.bin": (binary(np.zeros(999), points=scenes.street(999))[:-12], "rows of 4.*cut short"),
    "nan.npy": (npy(np.full((2, 3), np.nan)), "no finite point"),
    "flat.npy": (npy(POINTS[:, :2]), r"shape \[20, 2\]"),
    "transposed.npy": (npy(POINTS.T), "transposed"),
    "objects.npy": (npy(np.array([{}])), "Object arrays"),
    "cut.ply": (GOOD["little.ply"][:-1], "cut short"),
    "short.ply": (GOOD["text.ply"].replace(b"vertex 20", b"vertex 21"), "promises 21"),
    "commas.ply": (GOOD["text.ply"].replace(b".", b","), "could not convert"),
    "unnamed.ply": (GOOD["text.ply"].replace(b"float64 x", b"float64 u"), "no x, y and z"),
    "which.npz": (npz(a=POINTS, b=POINTS), r"arrays \(a, b\)"),
    "cut.npz": (GOOD["only.npz"][:-9], "damaged"),
    "cut.pcd": (GOOD["binary.pcd"][:-14], "promises 20"),
    "cut.las": (PRECISE["map.las"][:-34], "promises 20"),
    "commas.csv": (text(POINTS.tolist(), ";").replace(b".", b","), "decimal point"),
    "commas.xyz": (GOOD["plain.xyz"].replace(b".", b","), "decimal point"),
    "unnamed.csv": (text([["id", "east", "north", "up"], [1, 2, 3, 4]], ","), "names them"),
    "records.las": (PRECISE["map.las"][:103] + b"\x7f" + PRECISE["map.las"][104:], "damaged"),
    "gap.txt": (b"1\t2\t3\t4\n\t2\t3\t4\n", "could not convert string ''"),
    "formula.csv": (b"1,2,3\n#DIV/0!,2,3\n", "#DIV/0!"),
    "names alone.csv": (b"x,y,z\n", "no finite point"),
    "cloud.e57": (b"ASTM-E57", "the formats are"),
}


@pytest.mark.parametrize("name", GOOD)
def test_it_reads(tmp_path, name):
    (tmp_path / name).write_bytes(GOOD[name])
    assert read_cloud(tmp_path / name).tolist() == POINTS.tolist()


@pytest.mark.parametrize("name", PRECISE)
def test_map_coordinates_survive(tmp_path, name):
    (tmp_path / name).write_bytes(PRECISE[name])
    assert read_cloud(tmp_path / name).tolist() == ON_A_MAP.tolist()


LAYOUTS = {
    "bare": lambda uniform: [],
    "kitti": lambda uniform: [uniform(1)],
    "nuscenes": lambda uniform: [uniform(1) * 255, (uniform(1) * 32).round()],
    "scannet": lambda uniform: [(uniform(3) * 255).round()],
    "sun rgb-d": lambda uniform: [uniform(3)],
    "waymo": lambda uniform: [uniform(1) * 3000, uniform(1), uniform(1) * 0 - 1],
    "normals": lambda uniform: [uniform(3) * 2 - 1],
    "labelled": lambda uniform: [uniform(3) * 255, (uniform(1) * 13).round()],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("scene", [scenes.room, scenes.street])
def test_a_bin_is_read_right_or_not_at_all(tmp_path, scene, layout):
    path, random, cloud = tmp_path / "scan.bin", np.random.default_rng(0), scene(6000).numpy()
    for n in (20, 100, 101, 6000):
        points = cloud[random.permutation(6000)[:n]]
        path.write_bytes(binary(*LAYOUTS[layout](lambda width, n=n: random.random((n, width))), points=points))
        assert read_cloud(path, path.stat().st_size // (4 * n)).tolist() == points.tolist()
        try:
            assert read_cloud(path).tolist() == points.tolist()
        except ow.Error as error:
            assert n < 6000 and "--columns" in str(error)


def test_columns_that_do_not_fit(tmp_path):
    for name, message in (("kitti.bin", "not whole rows of 3"), ("wide.npy", "--columns is for a .bin")):
        (tmp_path / name).write_bytes(GOOD[name])
        with pytest.raises(ow.Error, match=message):
            read_cloud(tmp_path / name, 3)


def test_a_missing_library_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "laspy", None)
    (tmp_path / "map.las").write_bytes(PRECISE["map.las"])
    with pytest.raises(ow.Error, match=r"needs laspy: pip install 'opweld\[clouds\]'"):
        read_cloud(tmp_path / "map.las")


@pytest.mark.parametrize("name", BAD)
def test_it_names_the_cause(tmp_path, name):
    (tmp_path / name).write_bytes(BAD[name][0])
    with pytest.raises(ow.Error, match=f"(?s){name}: .*{BAD[name][1]}"):
        read_cloud(tmp_path / name)


@settings(max_examples=400)
@given(st.sampled_from(list(GOOD)), st.integers(0, 260), st.integers(0, 9), st.binary(max_size=3))
def test_any_damage_gives_points_or_our_error(tmp_path, name, start, length, insert):
    (tmp_path / name).write_bytes(GOOD[name][:start] + insert + GOOD[name][start + length :])
    with contextlib.suppress(ow.Error):
        assert read_cloud(tmp_path / name).shape[1] == 3


def test_real_scans(shared):
    counts = [len(read_cloud(path)) for path in sorted((shared / "data").glob("*.bin"))]
    assert counts == [115_384, 120_268, 17_238, 34_688]
