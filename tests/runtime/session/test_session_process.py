"""A Session among the rest of a process: cancelling, forking, and the application's ONNX Runtime."""

import subprocess
import sys
import textwrap
import threading

import memplan
import numpy as np
import pytest
from support.serving import floats
from support.workspace import ROOT, parse

pytestmark = pytest.mark.in_process

# It runs for as long as `trips` says, inside one node.
LOOP = """(int64 trips, float[4] x) => (float[4] y) { y = Loop(trips, "", x) <body = b (int64 i, bool go, float[4] v)
    => (bool again, float[4] w) { again = Identity(go)  w = Sin(v) }> }"""
FOREVER = {"trips": np.array(1 << 60), "x": floats(4)}
BRIEF = {"trips": np.array(0), "x": np.ones(4, "f")}


@pytest.fixture
def looper():
    model = parse(LOOP)
    return memplan.Session(model, memplan.plan(model), 1)


def test_timeout_ends_a_run_and_the_next_one_works(looper):
    with pytest.raises(TimeoutError, match="timeout"):
        looper.run(None, FOREVER, timeout=0.05)
    assert looper.run(None, BRIEF, timeout=60)[0].tolist() == [1] * 4
    assert looper.arenas.stats().leased == 0


def test_cancellation_ends_a_run_and_a_wait_for_room(looper):
    for is_waiting in (False, True):
        lease = looper.arenas.acquire() if is_waiting else None
        cancellation = memplan.Cancellation()
        threading.Timer(0.05, cancellation.cancel).start()
        with pytest.raises(memplan.CancelledError):
            looper.run(None, BRIEF if is_waiting else FOREVER, cancellation=cancellation)
        del lease
    with pytest.raises(memplan.CancelledError):
        looper.run(None, BRIEF, cancellation=cancellation)
    assert looper.run(None, BRIEF)[0].tolist() == [1] * 4


def run_program(ws, text):
    ws.write(parse(LOOP))
    start = f"""import memplan, numpy, onnxruntime, os, signal, threading, time
model, plan = "{ws.model}", memplan.plan("{ws.model}")
def feeds(trips): return dict(trips=numpy.array(trips), x=numpy.ones(4, "f"))
def in_child(job):
    if os.fork() == 0:
        signal.alarm(30)
        try: print(job(), flush=True)
        except memplan.MemplanError as error: print(error, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""
    command = [sys.executable, "-c", start + textwrap.dedent(text)]
    return subprocess.check_output(command, text=True, cwd=ws.folder).splitlines()


def test_forked_child_works_or_is_told_why_not(ws):
    lines = run_program(
        ws,
        """
        one, many = (memplan.Session(model, plan, threads) for threads in (1, 2))
        held = one.run(None, feeds(0))
        in_child(lambda: one.run(None, feeds(0))[0].sum())
        in_child(lambda: many.run(None, feeds(0)))
        cancellation = memplan.Cancellation()
        def serve():
            try: one.run(None, feeds(1 << 60), cancellation=cancellation)
            except memplan.CancelledError: pass
        thread = threading.Thread(target=serve)
        thread.start()
        while one.arenas.stats().leased == 0: time.sleep(0.01)
        in_child(lambda: one.run(None, feeds(0)))
        in_child(lambda: one.arenas.acquire())
        def start_over():
            global many, held
            del many, held
            return memplan.Session(model, plan, 2).run(None, feeds(0))[0].sum()
        in_child(start_over)
        cancellation.cancel()
        thread.join()""",
    )
    assert (lines[0], lines[4]) == ("4.0", "4.0")
    assert "threads=1" in lines[1]
    assert "forked during a run" in lines[2]
    assert "in use when the process forked" in lines[3]


@pytest.mark.parametrize(
    "use", ["memplan.Session(model, plan, 1)", "memplan.OrtArena().session(model)"]
)
def test_applications_own_allocator_stays_registered(ws, monkeypatch, use):
    monkeypatch.delenv("MEMPLAN_ONNXRUNTIME", raising=False)
    # The application's arena is capped, so a session that has it cannot make a large tensor.
    ws.output.write_bytes(
        parse(
            "(int64[1] n) => (int64 y) { big = ConstantOfShape(n)  y = Size(big) }"
        ).SerializeToString()
    )
    lines = run_program(
        ws,
        f"""
        kind, default = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
        onnxruntime.create_and_register_allocator(
            onnxruntime.OrtMemoryInfo("Cpu", kind, 0, default), onnxruntime.OrtArenaCfg(dict(max_mem=1 << 20)))
        print({use}.run(None, feeds(0))[0].sum())
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.log_severity_level = 4
        try: onnxruntime.InferenceSession("{ws.output}", options).run(None, dict(n=[1 << 20]))
        except Exception as error: print("Available memory" in str(error))""",
    )
    assert lines == ["4.0", "True"]


def test_missing_gpu_is_an_error_and_never_the_host(ws):
    model = ROOT / "models/residual_cnn.onnx"
    plan = memplan.plan(model, dims={"batch": 1})
    with pytest.raises(memplan.MemplanError, match=r"no usable CUDA device|CUDA provider"):
        memplan.Session(model, plan, device="cuda")
    with pytest.raises(memplan.MemplanError, match="not on the host"):
        memplan.Session(model, plan, cuda_graphs=True)
