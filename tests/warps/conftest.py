import re

import pytest


@pytest.fixture
def engine(monkeypatch, capsys, tmp_path):
    """`engine(name)` chooses one. `engine.told()` is what was said of how kernels run, since it was last asked."""

    def choose(name):
        monkeypatch.setenv("OPWELD_CPU_ENGINE", name)

    choose("auto")
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(tmp_path / "cache"))  # a library that is loaded already tells no more
    monkeypatch.setenv("OPWELD_VERBOSE", "1")
    choose.told = lambda: re.findall(r"^opweld: .*? runs (.*)", capsys.readouterr().err, re.MULTILINE)
    return choose
