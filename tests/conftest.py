import pytest
from support.workspace import Workspace


@pytest.fixture
def ws(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMPLAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MEMPLAN_COMPILE", "wait")  # So that it is the plan that is judged.
    return tmp_path / "cache"
