import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_its_python_runs(page, python):
    assert python("\n".join([*blocks(page), "print('to the end')"])).endswith("to the end\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    def exists(path, heading):
        target = page.parent / path if path else page
        return target.exists() and (not heading or heading in anchors(target))

    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    assert [link for link in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose) if not exists(*link)] == []


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    listed = re.findall(r"\]\(([^)#]+)", (docs / "README.md").read_text())
    assert {page.name for page in docs.glob("*.md")} - {"README.md", *listed} == set()


def test_the_architecture_page_names_the_internals_of_torch():
    files = (ROOT / "src" / "opweld" / "pytorch").rglob("private.py")
    calls = re.findall(r'\b(?:in_c|find|require)\((?:.*?, )?"([\w.]+)"\)', "".join(map(Path.read_text, files)))
    runtime = "".join(path.read_text() for path in (ROOT / "csrc" / "torch").glob("*.cpp"))
    page = (ROOT / "docs" / "architecture.md").read_text()
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", page))))
    symbols = re.findall(r'"(_Z\w+)"', runtime)
    assert len(calls) > 50 and len(symbols) > 10
    assert [name for name in calls if name.rpartition(".")[2] not in words] == []
    assert [symbol for symbol in symbols if not any(f"{len(word)}{word}" in symbol for word in words)] == []


def test_the_chart_shows_the_current_figures():
    chart = runpy.run_path(str(ROOT / "docs" / "chart.py"))
    drawn = re.findall(r">([\d,.]+×)</text>", chart["CHART"].read_text(encoding="utf-8"))
    assert drawn == [chart["figure"](bar) for bars in chart["PANELS"].values() for bar in bars], "run docs/chart.py"
    assert chart["headlines"]() in chart["HEADLINES"].read_text(encoding="utf-8"), "run docs/chart.py"
