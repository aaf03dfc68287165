import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_its_python_runs(page, python):
    assert python("\n".join([*blocks(page), "print('to the end')"])).endswith("to the end\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_chart_shows_the_current_figures():
    chart = runpy.run_path(str(ROOT / "docs" / "chart.py"))
    drawn = re.findall(r">([\d,.]+×)</text>", chart["CHART"].read_text(encoding="utf-8"))
    assert drawn == [chart["figure"](bar) for bars in chart["PANELS"].values() for bar in bars], "run docs/chart.py"
