"""A cache that is filled ahead of time, shared with other users, read-only, or in memory."""

import os
import tempfile
from pathlib import Path

import memplan
import pytest
from support.drop_in import LARGE, cache_entries, options, perceptron, rows, run_program, serve
from support.workspace import Workspace

pytestmark = [pytest.mark.in_process, pytest.mark.unsanitized]

NOBODY = 65534
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can act as two users")


@pytest.fixture
def image(monkeypatch):
    """A workspace that every user can reach."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        monkeypatch.setenv("MEMPLAN_CACHE", f"{name}/cache")
        yield Workspace(Path(name))


def test_cache_add_serves_its_whole_range_with_no_compiler(ws, monkeypatch):
    monkeypatch.setenv("MEMPLAN_COMPILE", "never")
    (entry,) = cache_entries(ws, "add", ws.write(perceptron()), "--dim=n=1..300")
    assert entry["plans"] == ["n=1..300"]
    assert [serve(ws.model, count) for count in (1, 300, 301)] == [(0, 0), (0, 0), (0, 1)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("add", "MODEL"),
        ("clear model.onnx", "MODEL"),
        ("add absent.onnx", "absent.onnx"),
        ("add model.onnx --dim rows=1..4", "rows"),
    ],
)
def test_cache_add_names_what_is_wrong(ws, arguments, cause):
    ws.write(perceptron())
    done = ws.cli("cache", *arguments.split(), status=None)
    assert done.returncode != 0
    assert cause in done.stderr


@needs_root
@pytest.mark.parametrize(("mode", "is_shared"), [(0o644, True), (0o600, False)])
def test_root_fills_it_for_those_who_may_read_the_model(image, mode, is_shared):
    image.write(perceptron()).chmod(mode)
    image.cli("cache", "add", image.model, "--dim=n=1..8")
    image.model.chmod(0o644)
    program = f"""memplan.InferenceSession("model.onnx", dims={{"n": (1, 8)}})  # Its imports need root.
os.setuid({NOBODY})
(served := session()).run(None, rows(3))
print(served.stats().stock_runs)"""
    assert int(run_program(image, program, MEMPLAN_COMPILE="never")) == (not is_shared)


def test_volume_that_everyone_can_write_is_used(ws, cache):
    cache.mkdir()
    cache.chmod(0o777)
    assert [serve(ws.write(perceptron())), serve(ws.model)] == [(1, 0), (0, 0)]


@pytest.mark.parametrize(
    "pattern", ["model-*", "model-*/plan-*/manifest", "model-*/plan-*/weights*"]
)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.chmod(path.stat().st_mode | 0o002),
        pytest.param(lambda path: os.chown(path, NOBODY, NOBODY), marks=needs_root),
    ],
)
def test_what_another_user_could_have_written_is_not_used(ws, cache, monkeypatch, pattern, spoil):
    serve(ws.write(perceptron()))
    spoil(*cache.glob(pattern))
    monkeypatch.setenv("MEMPLAN_COMPILE", "never")
    assert serve(ws.model) == (0, 1)
    monkeypatch.setenv("MEMPLAN_COMPILE", "wait")
    assert [serve(ws.model), serve(ws.model)] == [(1, 0), (0, 0)]


def test_temporary_folder_stands_in_for_a_cache_that_cannot_be_written(ws, cache, monkeypatch):
    cache.write_text("mine")
    monkeypatch.setenv("TMPDIR", str(ws.folder))
    assert [serve(ws.write(perceptron())), serve(ws.model)] == [(1, 0), (0, 0)]
    assert cache.read_text() == "mine"
    assert "cannot be written" in ws.cli("cache", "add", ws.model, status=1).stderr


def test_cache_in_memory_gets_a_plan_only_where_that_saves_more_than_it_takes(ws, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache:
        monkeypatch.setenv("MEMPLAN_CACHE", cache)
        session = memplan.InferenceSession(ws.write(perceptron()), options())
        session.run(None, rows(3))
        assert "the cache is in memory" in session.stats().stock_reason
        assert cache_entries(ws)[0]["bytes"] < LARGE
        session.run(None, rows(500))
        assert (session.stats().compilations, session.stats().stock_runs) == (1, 1)
