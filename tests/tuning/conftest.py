import pytest


@pytest.fixture(autouse=True)
def usual_settings(monkeypatch):
    for name in ("", "_TRIALS", "_SECONDS", "_FILE"):
        monkeypatch.delenv(f"OPWELD_TUNE{name}", raising=False)
