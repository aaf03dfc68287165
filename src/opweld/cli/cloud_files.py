"""Reads the x, y and z of a point-cloud file. The libraries that do it are the extra `clouds`."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import opweld as ow
from opweld.cli.bin_columns import find_columns

_AXES = ("x", "y", "z")
_NAMES_OF_POINTS = ("points", "xyz", "pos", "coord", "coords", "vertices", "pc")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")  # but not a spreadsheet's #DIV/0!
_PLY_BITS = {b"c": 8, b"s": 16, b"i": 32, b"f": 32, b"d": 64}  # by a type's initial


def read_cloud(path: Path, columns: int | None = None) -> torch.Tensor:
    """`[N, 3]`, in float32 unless the file holds more digits. `columns` is the row length of a `.bin`."""
    try:
        data = path.read_bytes()
        if not data:
            raise ValueError("it is empty")
        suffix = _format_of(path, data)
        if suffix != ".bin" and columns:
            raise ValueError(f"--columns is for a .bin, which has no header, and this is a {suffix} file")
        points = _from_bin(data, columns) if suffix == ".bin" else _READERS[suffix](data)
        points = np.array(points, np.float32 if np.can_cast(points.dtype, np.float32) else np.float64, order="C")
        if not np.isfinite(points).all(1).any():
            raise ValueError("it holds no finite point")
    except ImportError as error:
        raise ow.Error(f"reading {path} needs {error.name}: pip install 'opweld[clouds]'") from None
    except (OSError, ValueError) as error:
        raise ow.Error(f"cannot read points from {path}: {getattr(error, 'strerror', None) or error}") from None
    except Exception as error:  # the libraries raise all kinds of error on a damaged file
        raise ow.Error(f"cannot read points from {path}: it is damaged, or of another format: {error!r}") from None
    return torch.from_numpy(points)


def _format_of(path: Path, data: bytes) -> str:
    if data.startswith(b"\x93NUMPY"):
        return ".npy"
    if re.match(rb"(\xef\xbb\xbf)?\s*ply\s", data, re.IGNORECASE):
        return ".ply"
    if (suffix := path.suffix.lower()) in (".npy", ".ply"):
        raise ValueError(f"it does not begin as a {suffix} file does")
    if suffix != ".bin" and suffix not in _READERS:
        raise ValueError(f"the formats are .bin, {', '.join(_READERS)}")
    return suffix


def _check_count(points: np.ndarray, promised: int) -> np.ndarray:
    if points.shape != (promised, 3):
        raise ValueError(f"its header promises {promised} points, but it has {len(points)}; is it cut short?")
    return points


def _single_spaced(text: bytes) -> bytes:
    return b"".join(b" ".join(words) + b"\n" for line in text.splitlines() if (words := line.split()))


def _from_bin(data: bytes, columns: int | None) -> np.ndarray:
    if len(data) % 4:
        raise ValueError(f"its {len(data)} bytes are not whole float32; is it cut short?")
    values = np.frombuffer(data, "<f4")
    columns = columns or find_columns(values)
    if len(values) % columns:
        raise ValueError(
            f"its {len(values)} float32 are not whole rows of {columns}. Is it cut short, or is --columns wrong?"
        )
    return values.reshape(-1, columns)[:, :3]


def _from_numpy(data: bytes) -> np.ndarray:
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    names = list(loaded.dtype.names or ()) if isinstance(loaded, np.ndarray) else loaded.files
    if set(_AXES) <= set(names):
        array = np.stack([loaded[axis].ravel() for axis in _AXES], 1)
    elif isinstance(loaded, np.ndarray):
        array = loaded
    else:
        named = [name for name in names if name.lower() in _NAMES_OF_POINTS]
        chosen = named or [name for name in names if loaded[name].ndim == 2 and loaded[name].shape[1] >= 3]
        if len(chosen) != 1:
            raise ValueError(f"which of its arrays ({', '.join(names)}) is the cloud? Name that one 'points'")
        array = loaded[chosen[0]]
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise ValueError(f"expected numbers of shape [N, 3 or more], got {array.dtype} of shape {list(array.shape)}")
    if array.shape[1] > max(16, array.shape[0]):
        raise ValueError(
            f"its shape is {list(array.shape)}; expected a row for each point, so perhaps it is transposed"
        )
    return array[:, :3]


def _from_text(data: bytes) -> np.ndarray:
    """One point on each line, perhaps under a line of column names."""
    from charset_normalizer import from_bytes

    lines = str(from_bytes(data).best() or "").splitlines()
    rows = [row for line in lines if (row := _COMMENT.sub("", line)).strip(" \t,;")]
    if not rows:
        raise ValueError("it holds no line of text")
    delimiter = next((mark for mark in (";," if " " in rows[-1] else ";\t,") if mark in rows[-1]), None)
    names = [name.strip(" \t\"'/").lower() for name in rows[0].split(delimiter)]
    is_named = set(_AXES) <= set(names)
    columns = [names.index(axis) for axis in _AXES] if is_named else [0, 1, 2]
    if is_named or (len(names) == 3 and not any(re.match(r"[-+.\d]|nan$|inf$", name) for name in names)):
        rows = rows[1:]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy warns of an empty file, which the caller reports
            return np.loadtxt(rows, delimiter=delimiter, usecols=columns, comments=None, quotechar='"', ndmin=2)
    except ValueError as error:
        raise ValueError(
            f"{error}\nExpected x, y and z first on each line, or a first line that names them; "
            "numbers with a decimal point; and # before any other line"
        ) from None


def _from_ply(data: bytes) -> np.ndarray:
    from trimesh.exchange.ply import load_ply

    if not (end := re.search(rb"end_header[ \t]*(\r\n|\n|\r)", data)):
        raise ValueError("its PLY header has no end_header")
    # trimesh refuses `bool`, blank lines, and comments that are not UTF-8.
    lines = re.findall(rb"(?m)^(?:format|element|property) .*\n", _single_spaced(data[: end.start()].lower()))
    header, body = b"".join(lines).replace(b"property bool ", b"property uchar "), data[end.end() :]
    if not (vertices := re.search(rb"element vertex (\d+)\n(property .*\n)*", header)):
        raise ValueError("it has no vertex element")
    if not all(f" {axis}\n".encode() in vertices[0] for axis in _AXES):
        raise ValueError("its vertices have no x, y and z")
    count = int(vertices[1])
    if is_text := b"format ascii" in header:
        body = _single_spaced(body)
    elif b" list " not in (before := header[: vertices.end()]):
        # It also refuses binary faces of mixed sizes, so whatever follows the vertices is left out.
        header, body = before, body[: _ply_bytes(before)]
    try:
        loaded = load_ply(io.BytesIO(b"ply\n%bend_header\n%b" % (header, body)), fix_texture=False, skip_materials=True)
    except ValueError as error:
        cause = "could not convert a value" if is_text else "it is cut short, or begins with faces of mixed sizes"
        raise ValueError(f"{cause} ({error})") from None
    return _check_count(loaded.get("vertices", np.empty((0, 3))), count)


def _ply_bytes(header: bytes) -> int:
    elements = re.findall(rb"element \S+ (\d+)\n((?:property .*\n)*)", header)
    kinds = [(count, *kind) for count, text in elements for kind in re.findall(rb"property u?(\w)[a-z]*(\d*) ", text)]
    return sum(int(count) * int(bits or _PLY_BITS[initial]) // 8 for count, initial, bits in kinds)


def _from_off(data: bytes) -> np.ndarray:
    from trimesh.exchange.off import load_off

    return load_off(io.BytesIO(data))["vertices"]


def _from_pcd(data: bytes) -> np.ndarray:
    from pypcd4 import PointCloud

    data = _single_spaced(data) if b"DATA ascii" in data else data
    cloud = PointCloud.from_fileobj(io.BytesIO(data))  # type: ignore[arg-type]
    return _check_count(cloud.numpy(_AXES), cloud.metadata.points)


def _from_las(data: bytes) -> np.ndarray:
    import laspy

    if int.from_bytes(data[100:104], "little") > len(data):  # laspy would look for each of them, for minutes
        raise ValueError("it is not a LAS file, or the count of records in its header is damaged")
    with laspy.open(data, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        promised = reader.header.point_count
        return _check_count(reader.read().xyz, promised)


_READERS: dict[str, Callable[[bytes], np.ndarray]] = {
    **dict.fromkeys((".npy", ".npz"), _from_numpy),
    ".ply": _from_ply,
    ".off": _from_off,
    ".pcd": _from_pcd,
    **dict.fromkeys((".las", ".laz"), _from_las),
    **dict.fromkeys((".xyz", ".txt", ".csv"), _from_text),
}
