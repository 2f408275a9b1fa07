"""InferenceSession in the processes that real servers are."""

import os
import shutil
import subprocess
import sys

import memplan
import numpy as np
import onnxruntime
import pytest
from support.drop_in import SMALL, options, perceptron, rows
from support.serving import assert_same, floats, stock
from support.workspace import MEMPLAN, ROOT, parse

pytestmark = [pytest.mark.in_process, pytest.mark.unsanitized]

PRELUDE = """
import numpy, memplan, os, signal, sys, threading
feeds = {"x": numpy.ones((3, 16), "f")}
def serve(session):
    session.run(None, feeds)
    session.wait_until_compiled()
    before = session.stats().interim_runs
    session.run(None, feeds)
    assert (session.stats().interim_runs, session.stats().stock_runs) == (before, 0), session.stats()
def in_child(work):
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
"""
HOSTS = {
    "ignores its children": """
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
serve(memplan.InferenceSession("model.onnx"))""",
    "has closed its standard streams": """
for descriptor in range(3): os.close(descriptor)
serve(memplan.InferenceSession("model.onnx"))""",
    "forks with given dims": """
session = memplan.InferenceSession("model.onnx", dims={"n": (1, 8)})
in_child(lambda: serve(session))""",
    "forks while another thread compiles": """
import glob
session = memplan.InferenceSession("model.onnx")
(first := threading.Thread(target=serve, args=[session])).start()
while first.is_alive() and not glob.glob("cache/memplan-work-*"): pass
in_child(lambda: serve(session))""",
    "forks while another thread opens a session": """
import glob
(first := threading.Thread(target=memplan.InferenceSession, args=["model.onnx"])).start()
while first.is_alive() and not glob.glob("cache/model-*"): pass
in_child(lambda: serve(memplan.InferenceSession("model.onnx")))""",
    "forks again and again while another thread opens sessions": """
def open_some():
    for _ in range(5): memplan.InferenceSession("model.onnx")
open_some()
(other := threading.Thread(target=open_some)).start()
while other.is_alive(): in_child(lambda: None)""",
    "gives up root in a worker": """
serve(session := memplan.InferenceSession("model.onnx"))
in_child(lambda: (os.getuid() or os.setuid(65534), serve(session)))""",
}


@pytest.mark.parametrize("compiling", ["background", "wait"])
@pytest.mark.parametrize("host", HOSTS)
def test_plan_serves_in_a_process_that(ws, monkeypatch, host, compiling):
    monkeypatch.setenv("MEMPLAN_COMPILE", compiling)
    ws.write(perceptron())
    subprocess.run(
        [sys.executable, "-c", PRELUDE + HOSTS[host]], cwd=ws.folder, check=True, timeout=120
    )


def test_stock_serves_where_the_package_has_only_its_python_files(ws):
    ws.write(perceptron())
    shutil.copytree(ROOT / "tools/python/memplan", ws.folder / "memplan")
    program = """session = memplan.InferenceSession("model.onnx")
session.run(None, feeds)
assert "frozen" in session.stats().stock_reason"""
    bare = {name: value for name, value in os.environ.items() if "MEMPLAN" not in name}
    subprocess.run([sys.executable, "-c", PRELUDE + program], cwd=ws.folder, env=bare, check=True)


def test_small_model_keeps_no_descriptor_and_starts_no_process_once_it_is_known(ws):
    model = ws.write(perceptron(SMALL))
    memplan.InferenceSession(model, options()).run(None, rows(1))
    descriptors, children = len(os.listdir("/proc/self/fd")), os.times()  # noqa: PTH208
    sessions = [memplan.InferenceSession(model, options()) for _ in range(20)]
    for session in sessions:
        session.run(None, rows(1))
    assert len(os.listdir("/proc/self/fd")) == descriptors  # noqa: PTH208
    assert os.times()[2:4] == children[2:4]


@pytest.mark.parametrize("seed", ["", "<seed = 3.0>"])
def test_second_plan_does_not_repeat_the_first_ones_noise(ws, seed):
    graph = f"(float[n, 4] x, float[m, 4] s) => (float[n, 4] y) {{ a = Add(x, s)  y = RandomNormalLike{seed}(a) }}"
    session = memplan.InferenceSession(ws.write(graph), options(), memory="1GiB")
    drawn = {
        session.run(None, {"x": floats(4, 4), "s": floats(count, 4)})[0].tobytes()
        for count in (4, 4, 1, 1)
    }
    assert (len(drawn), session.stats().compilations) == (4, 2)


def test_options_that_servers_set_out_of_habit_keep_the_plan(ws):
    model, given = (
        ws.write(perceptron()),
        options(execution_mode=onnxruntime.ExecutionMode.ORT_PARALLEL),
    )
    given.add_session_config_entry("session.use_env_allocators", "1")
    given.add_free_dimension_override_by_name("n", 3)
    ours, theirs = (
        memplan.InferenceSession(model, given),
        onnxruntime.InferenceSession(model, given),
    )
    feeds = rows(3)
    assert_same(ours.run(None, feeds), theirs.run(None, feeds))
    assert ours.stats().stock_runs == 0
    for ask in ("get_inputs", "get_outputs"):
        assert list(map(str, getattr(ours, ask)())) == list(map(str, getattr(theirs, ask)()))
    with pytest.raises(Exception, match="invalid dimensions"):
        ours.run(None, rows(4))


def test_output_that_is_bound_to_its_input_gets_the_right_values(ws):
    model, x = ws.write(perceptron()), floats(300, 16)
    session, expected = (
        memplan.InferenceSession(model, options()),
        stock(model).run(["y"], {"x": x}),
    )
    binding, value = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_same([value.numpy()], expected)
    assert session.stats().stock_runs == 0


def test_run_with_a_state_follows_its_run_options(ws):
    model = parse(
        "(float[1] x, float[p] past) => (float[1] y, float[?] present) { present = Concat<axis = 0>(past, x)  y = ReduceSum(present) }"
    )
    session = memplan.InferenceSession(ws.write(model), options(), state={"past": "present"})
    state, running, feeds = session.new_state(), onnxruntime.RunOptions(), {"x": np.ones(1, "f")}
    running.terminate = True
    with pytest.raises(Exception, match="terminate flag"):
        session.run(None, feeds, running, state=state)
    running.terminate = False
    assert session.run(None, feeds, running, state=state)[0].tolist() == [1]


def test_c_program_serves_any_size():
    model = ROOT / "models/transformer_encoder.onnx"
    *runs, counts = subprocess.check_output(
        [MEMPLAN.parent / "example_c_inference", model], text=True
    ).splitlines()
    first = stock(model).run(None, {"tokens": np.zeros((1, 64), int)})[0].flat[0]
    assert [int(line.split()[0]) for line in runs] == [1024, 128, 16, 2]
    assert [float(line.split()[-1]) for line in runs] == pytest.approx([first] * 4, abs=1e-4)
    assert counts == "4 runs, 2 on stock, 1 compiled"
