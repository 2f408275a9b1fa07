import pytest
from support.workspace import Workspace


@pytest.fixture
def ws(tmp_path):
    return Workspace(tmp_path)
