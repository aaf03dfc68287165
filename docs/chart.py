"""Updates the README's chart and the headline table of performance.md from the full tables: `python docs/chart.py`."""

import re
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parent
HEADLINES = DOCS / "performance.md"
CHART = DOCS / "images" / "speed.svg"


class Bar(NamedTuple):
    label: str
    """The work, and on a second line what it is compared with."""
    table: str
    """How the line above the table begins."""
    row: str
    """How its first cell begins."""
    column: str


_SAMPLING, _SEARCHES = "Sampling KITTI scans on", "Neighbours in KITTI scans on"
_BUILD, _OPENPCDET = "Defining a small op and calling it once on", "OpenPCDet / opweld"
_BEST = "best peer / opweld"
PANELS = {
    "On an H200 or H100": [
        Bar("Build a small op\nload_inline", f"{_BUILD} cuda", "load_inline", "over opweld"),
        Bar("Build a five-file extension\ncpp_extension.load", "On the GPU. An extension", "five", "torch / opweld"),
        Bar("Ball query, a full KITTI scan\nOpenPCDet", f"{_SEARCHES} the GPU", "ball query: full", _OPENPCDET),
        Bar("Sampling, a full KITTI scan\nOpenPCDet", f"{_SAMPLING} the GPU", "full", _OPENPCDET),
        Bar("kNN, a full KITTI scan\npointops", "Nearest neighbours in KITTI scans on the GPU", "kNN: full", _BEST),
        Bar("Sums of a million short rows\nthe best of torch's", "On the GPU. Ragged", "1,000,000", "Speed-up"),
        Bar("PointRCNN's inference\nOpenPCDet", "A whole detector's", "inference", _OPENPCDET),
        Bar("A backbone's training step\nOpenPCDet", "On the GPU. PointRCNN", "forward and backward", _OPENPCDET),
    ],
    "On a CPU": [
        Bar("Build a small op\nload_inline", f"{_BUILD} cpu", "load_inline", "over opweld"),
        Bar("Ball query, a full KITTI scan\ncKDTree", f"{_SEARCHES} one CPU", "ball query: full", "cKDTree / opweld"),
        Bar("CUDA kernels with barriers\nIntel's OpenCL", "Kernels with barriers", "geometric mean", "Intel / opweld"),
        Bar("Marching squares, terrain\ncontourpy", "On the CPU. Marching squares", "terrain", "Speed-up"),
        Bar("Sampling, a full KITTI scan\nfpsample", f"{_SAMPLING} one CPU", "full", "fpsample / opweld"),
    ],
}


def figure(bar: Bar) -> str:
    """As the page has it, such as `216×`."""
    page = "".join(path.read_text(encoding="utf-8") for path in sorted(DOCS.glob("performance/*.md")))
    lines = page[page.index(f"\n{bar.table}") :].split("\n\n")[1].splitlines()
    header, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return next(row for row in rows if row[0].startswith(bar.row))[header.index(bar.column)]


def headlines() -> str:
    rows = ["| Work | Compared with | opweld is faster by |", "|---|---|---|"]
    for title, bars in PANELS.items():
        rows.append(f"| **{title}** | | |")
        rows += ["| {} | {} | {} |".format(*bar.label.split("\n"), figure(bar)) for bar in bars]
    return "\n".join(rows) + "\n"


def draw() -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "opweld", "font.size": 9})
    heights = [len(bars) for bars in PANELS.values()]
    chart, panels = pyplot.subplots(2, sharex=True, height_ratios=heights, figsize=(8, 6.2), layout="constrained")
    for panel, (title, bars), colour in zip(panels, PANELS.items(), ("#2a7ab0", "#d9822b"), strict=True):
        figures = [figure(bar) for bar in bars]
        lengths = [float(text.rstrip("×").replace(",", "")) - 1 for text in figures]
        drawn = panel.barh([bar.label.replace("\n", "\nagainst ") for bar in bars], lengths, 0.6, 1, color=colour)
        panel.bar_label(drawn, figures, padding=3)
        panel.set_title(title, loc="left", weight="bold")
        panel.set(xscale="log", xlim=(1, 1000))
        panel.set_xticks([1, 10, 100, 1000], ["1", "10", "100", "1,000"])
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("times as fast, on a logarithmic scale")
    chart.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw()
    page = HEADLINES.read_text(encoding="utf-8")
    HEADLINES.write_text(re.sub(r"(?<=-->\n)(\|.*\n)+", headlines(), page), encoding="utf-8")
