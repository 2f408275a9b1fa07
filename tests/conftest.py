import os

import pytest
from support.workspace import Workspace


def pytest_runtest_setup(item):
    """CTest's labels leave out only whole files."""
    if item.get_closest_marker("unsanitized") and "libasan" in os.getenv("LD_PRELOAD", ""):
        pytest.skip("it measures memory, or is too slow under ASan")


@pytest.fixture
def ws(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMPLAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MEMPLAN_COMPILE", "wait")  # So that it is the plan that is judged.
    return tmp_path / "cache"
