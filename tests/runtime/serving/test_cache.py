"""The cache of InferenceSession: never stale, private, shared by workers, mended, and bounded."""

import os
import shutil
import signal
import subprocess
import sys
import time

import memplan
import onnx
import onnxruntime
import pytest
from support.drop_in import cache_entries, options, perceptron, rows, serve
from support.serving import assert_same, stock

pytestmark = [pytest.mark.in_process, pytest.mark.unsanitized]

FEEDS = rows(3)
WORKER = """
import memplan, numpy, sys
session = memplan.InferenceSession(sys.argv[1])
session.run(None, {"x": numpy.ones((3, 16), "f")})
print(session.stats().compilations, session.stats().stock_runs)"""


def start_worker(model):
    return subprocess.Popen(
        [sys.executable, "-c", WORKER, model],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def listed(ws, *action):
    return [entry["model"] for entry in cache_entries(ws, *action)]


def test_key_has_only_what_decides_the_result(ws):
    model = ws.write(perceptron())
    assert [serve(model), serve(model), serve(model, intra_op_num_threads=2)] == [
        (1, 0),
        (0, 0),
        (0, 0),
    ]
    renamed = model.rename(ws.folder / "other.onnx")
    os.utime(renamed, (0, 0))
    assert serve(renamed) == (0, 0)
    spelled_out = memplan.InferenceSession(renamed, providers=[("CPUExecutionProvider", {})])
    spelled_out.run(None, FEEDS)
    assert (spelled_out.stats().compilations, spelled_out.stats().stock_runs) == (0, 0)

    basic = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert serve(renamed, graph_optimization_level=basic) == (1, 0)
    assert ["optimization level 1" in entry["settings"] for entry in cache_entries(ws)] == [
        True,
        False,
    ]


def test_weights_are_stored_once_for_each_form(ws):
    ws.write(perceptron())
    for top in (8, 9):
        memplan.InferenceSession(ws.model, dims={"n": (1, top)})
    (entry,) = cache_entries(ws)
    assert len(entry["plans"]) == 2
    assert entry["bytes"] < 2.1 * ws.model.stat().st_size


def test_model_in_memory_reaches_no_disk_unless_that_is_allowed(cache, monkeypatch):
    model = perceptron().SerializeToString()
    assert serve(model) == (0, 1)
    session = memplan.InferenceSession(model, dims={"n": (1, 4)})
    assert_same(session.run(None, FEEDS), stock(model).run(None, FEEDS))
    assert session.stats().stock_runs == 0
    assert not cache.exists()
    monkeypatch.setenv("MEMPLAN_CACHE_MODELS_FROM_MEMORY", "1")
    assert [serve(model), serve(model)] == [(1, 0), (0, 0)]


def test_external_data_that_is_retrained_in_place_is_noticed(ws):
    (ws.folder / "weights").mkdir()
    for _ in range(2):
        (ws.folder / "weights/data").unlink(missing_ok=True)
        onnx.save(perceptron(), ws.model, save_as_external_data=True, location="weights/data")
        for path in (ws.model, ws.folder / "weights/data"):
            os.utime(path, (1e9, 1e9))
        assert serve(ws.model) == (1, 0)


def test_external_data_outside_the_models_folder_is_not_copied(ws, cache):
    (ws.folder / "inner").mkdir()
    onnx.save(
        perceptron(), ws.folder / "inner/model.onnx", save_as_external_data=True, location="data"
    )
    (ws.folder / "inner/data").rename(ws.folder / "other")
    (ws.folder / "inner/data").symlink_to(ws.folder / "other")
    with pytest.raises(Exception, match="data"):
        memplan.InferenceSession(ws.folder / "inner/model.onnx", state={"x": "y"})
    assert not any(cache.rglob("data"))


@pytest.mark.parametrize(
    "change", [lambda ws: ws.write(perceptron()), lambda ws: ws.model.unlink()]
)
def test_session_keeps_the_model_that_it_was_made_with(ws, change):
    session, expected = (
        memplan.InferenceSession(ws.write(perceptron()), options()),
        stock(ws.model).run(None, FEEDS),
    )
    change(ws)
    assert_same(session.run(None, FEEDS), expected)
    assert_same(session.run({"y"}, FEEDS), expected[:1])
    assert session.stats().stock_runs == 1


def test_cache_that_is_removed_under_a_session_is_made_again_from_its_own_model(ws, cache):
    sessions = []
    for _ in range(2):
        session = memplan.InferenceSession(ws.write(perceptron()), options())
        sessions.append((session, stock(ws.model).run(None, FEEDS)))
    shutil.rmtree(cache)
    for session, expected in sessions:
        assert_same(session.run(None, FEEDS), expected)
        assert session.stats().stock_runs == 0


def test_damage_to_any_file_is_mended(ws, cache):
    serve(ws.write(perceptron()))
    kinds = [
        "inputs.onnx",
        "outputs.onnx",
        "probe.onnx",
        "plan-*/manifest",
        "plan-*/weights*",
        "plan-*/*.onnx",
    ]
    for patterns in (["plan-*/weights*"], ["plan-*/*.memplan"], kinds):
        for pattern in patterns:
            (path,) = cache.glob(f"*/{pattern}")
            data = bytearray(path.read_bytes())
            data[len(data) // 2] ^= 0x40
            path.write_bytes(data)
        assert [serve(ws.model), serve(ws.model)] == [(1, 0), (0, 0)]


def test_workers_that_start_at_once_compile_once(ws):
    workers = [start_worker(ws.model) for _ in [ws.write(perceptron())] * 4]
    assert sorted(worker.communicate()[0] for worker in workers) == ["0 0\n"] * 3 + ["1 0\n"]


def test_worker_that_is_killed_midway_leaves_nothing_behind(ws, cache):
    worker = start_worker(ws.write(perceptron()))
    while not any(cache.glob("memplan-work-*/*/model/*")):
        assert worker.poll() is None
        time.sleep(0.002)
    os.killpg(worker.pid, signal.SIGKILL)
    worker.communicate()
    assert start_worker(ws.model).communicate()[0] == "1 0\n"
    assert not any(cache.glob("memplan-work-*"))


def test_nothing_in_it_is_open_to_others(ws, cache):
    serve(ws.write(perceptron()))
    assert [path for path in [cache, *cache.rglob("*")] if path.stat().st_mode & 0o077] == []


def test_oldest_models_go_first_and_those_in_use_stay(ws, cache, monkeypatch):
    monkeypatch.setenv("MEMPLAN_CACHE_SIZE", "20MiB")  # That of two models.
    paths = [str(ws.folder / f"{name}.onnx") for name in "abcd"]
    for path in paths:
        onnx.save(perceptron(), path)
    held = memplan.InferenceSession(paths[0], dims={"n": (1, 4)})
    for path in paths[1:]:
        serve(path)
    assert listed(ws) == [paths[3], paths[0]]
    assert paths[3] in ws.cli("cache").stdout

    (cache / "notes").mkdir()
    assert listed(ws, "clear") == paths[:1]
    del held
    assert listed(ws, "clear") == []
    assert [path.name for path in cache.iterdir()] == ["notes"]
