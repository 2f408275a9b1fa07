"""What an operator sets and reads, with no change of code."""

import json

import memplan
import pytest
from support.drop_in import LARGE, perceptron, run_program, serve
from support.serving import floats
from support.workspace import parse

pytestmark = [pytest.mark.in_process, pytest.mark.unsanitized]

MIB = 1 << 20


def test_off_leaves_all_to_stock_and_writes_nothing(ws, monkeypatch):
    ws.write(perceptron())
    program = """(served := session()).run(None, rows(3))
print(served.stats().stock_reason)"""
    assert run_program(ws, program, MEMPLAN="off", MEMPLAN_STATS="stats") == "MEMPLAN=off\n"
    assert list(ws.folder.iterdir()) == [ws.model]


def test_never_only_reads_the_cache(ws, cache, monkeypatch):
    monkeypatch.setenv("MEMPLAN_COMPILE", "never")
    assert serve(ws.write(perceptron())) == (0, 1)
    assert not cache.exists()
    monkeypatch.setenv("MEMPLAN_COMPILE", "wait")
    serve(ws.model)
    monkeypatch.setenv("MEMPLAN_COMPILE", "never")
    before = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    assert serve(ws.model) == (0, 0)
    assert before == {path: path.stat().st_mtime_ns for path in cache.rglob("*")}


@pytest.mark.parametrize(
    "variable",
    [
        "MEMPLAN",
        "MEMPLAN_COMPILE",
        "MEMPLAN_MEMORY",
        "MEMPLAN_CACHE_SIZE",
        "MEMPLAN_CACHE_MODELS_FROM_MEMORY",
    ],
)
def test_wrong_value_is_an_error_that_names_its_variable(ws, monkeypatch, variable):
    monkeypatch.setenv(variable, "plenty")
    with pytest.raises(memplan.MemplanError, match=f"{variable}.*plenty"):
        memplan.InferenceSession(ws.write(perceptron()))


BURST = r"""
import onnxruntime, re
from concurrent.futures import ThreadPoolExecutor
def peak(): return int(re.findall(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[0]) * 1024
sessions = [session(), session()]
for each in sessions: each.run(None, rows(1))
before = peak()
with ThreadPoolExecutor(6) as threads:
    list(threads.map(lambda number: sessions[number % 2].run(None, rows(100)), range(24)))
print(peak() - before, sum(each.runs_over_budget for each in memplan.stats()))"""


@pytest.mark.parametrize("compiling", ["wait", "never"])
def test_burst_on_several_sessions_stays_within_one_budget(ws, compiling):
    """The mean over the batch keeps it whole, so that each request takes 32 MB."""
    ws.write(
        parse(
            """(float[n, 16] x) => (float[n, 16] y) {
            h = MatMul(x, up)  m = ReduceMean(h, zero)  s = Sub(h, m)  t = Mul(s, h)  y = MatMul(t, down) }""",
            up=floats(16, LARGE),
            down=floats(LARGE, 16),
            zero=[0],
        )
    )
    variables = {"MEMPLAN_COMPILE": compiling, "MEMPLAN_MEMORY": "70Mi"}
    grown, over_budget = map(int, run_program(ws, BURST, **variables).split())
    assert grown < 80 * MIB
    assert over_budget == 0


def test_request_that_cannot_fit_alone_is_served_and_counted(ws):
    ws.write(perceptron())
    program = """(served := session()).run(None, rows(100))
print(served.stats().runs_over_budget)"""
    assert int(run_program(ws, program, MEMPLAN_COMPILE="never", MEMPLAN_MEMORY="1MiB")) == 1


def test_stats_file_has_every_session_of_the_process_while_it_runs_and_after(ws):
    ws.write(perceptron())
    program = """import glob, json, onnxruntime
memplan.install(stats="stats", compile="never")
onnxruntime.InferenceSession("model.onnx").run(None, rows(1))
def reported(): return [own["runs"] for path in glob.glob("stats/*.json") for own in json.load(open(path))["sessions"]]
while reported() != [1]: pass
memplan.install(compile="wait")
kept = onnxruntime.InferenceSession("model.onnx")
for count in (1, 2): kept.run(None, rows(count))
print([(own.runs, own.is_open) for own in memplan.stats()])"""
    assert run_program(ws, program) == "[(1, False), (2, True)]\n"
    (path,) = (ws.folder / "stats").iterdir()
    first, second = json.loads(path.read_text())["sessions"]
    assert "MEMPLAN_COMPILE=never" in first["stock_reason"]
    assert (second["model"], second["runs"], second["stock_runs"], second["compilations"]) == (
        str(ws.model),
        2,
        0,
        1,
    )
    assert second["weight_bytes"] == pytest.approx(ws.model.stat().st_size, rel=0.01)
    assert second["peak_working_bytes"] >= 2 * LARGE * 4


def test_stats_folder_that_cannot_be_made_is_told_of_once_and_costs_no_request(ws, capfd):
    ws.write(perceptron())
    run_program(ws, "session().run(None, rows(1))", MEMPLAN_STATS="model.onnx/stats")
    assert capfd.readouterr().err.count("MEMPLAN_STATS") == 1
