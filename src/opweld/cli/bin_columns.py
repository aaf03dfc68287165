"""How many float32 columns a `.bin` scan has, which nothing in the file states.

Each column has values of its own kind, so the file's values follow a pattern that repeats once a row.
"""

from __future__ import annotations

import numpy as np

_WIDTHS = range(3, 19)
_WIDEST_USUAL = 7  # a longer pattern may be that of a regular grid
_SAMPLE = 1 << 18  # values
_BINS = 4
_SURE = 10  # the evidence needed, as the natural logarithm of the odds
_NEAREST_M, _FARTHEST_M = 1e-3, 1e5
_LEAST_ATTRIBUTE = -1.001  # of an intensity, a colour or a normal
_REMEDY = "pass --columns (KITTI has 4, nuScenes 5, ScanNet 6), or save it as .npy"


def find_columns(values: np.ndarray) -> int:
    """Raises a ValueError if the size and the values leave any doubt."""
    sample = values[:_SAMPLE]
    bins = np.searchsorted(np.sort(sample)[np.arange(1, _BINS) * len(sample) // _BINS], sample)
    evidence = {width: _evidence(bins, width) for width in _WIDTHS}
    if (most := max(evidence.values())) < _SURE:
        widths = [width for width in _WIDTHS if len(values) % width == 0 and _is_scan(sample, width)]
    else:  # two rows together repeat as well as one does, so a multiple must do better
        least = next(width for width in _WIDTHS if evidence[width] > 0.7 * most)
        widths = [least, *(w for w in _WIDTHS if evidence[w] > (0.7 * most if w % least else 1.1 * evidence[least]))]
    if len(widths) > 1 or max(widths, default=0) > _WIDEST_USUAL:
        raise ValueError(f"it has no header, and may be rows of {' or '.join(map(str, widths))} float32; {_REMEDY}")
    if not widths or not _is_scan(sample, widths[0]):
        raise ValueError(f"read as float32, its values do not look like the rows of a scan in metres; {_REMEDY}")
    return widths[0]


def _is_scan(values: np.ndarray, width: int) -> bool:
    rows = values[: len(values) // width * width].reshape(-1, width)
    rows = rows[np.isfinite(rows).all(1)]
    return _NEAREST_M < np.abs(rows[:, :3]).max(initial=0) < _FARTHEST_M and (rows[:, 3:5] > _LEAST_ATTRIBUTE).all()


def _evidence(bins: np.ndarray, width: int) -> float:
    """How much better `width` columns explain the values' quartiles than one does, by Schwarz's criterion."""
    counts = np.bincount(np.arange(len(bins)) % width * _BINS + bins, minlength=width * _BINS).reshape(width, _BINS)
    expected, seen = np.outer(counts.sum(1), counts.sum(0)) / len(bins), counts > 0
    gain = (counts[seen] * np.log(counts[seen] / expected[seen])).sum()
    return float(gain - (width - 1) * (_BINS - 1) * np.log(len(bins)) / 2)
