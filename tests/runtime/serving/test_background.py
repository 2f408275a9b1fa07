"""The default: requests are served at once, while their plan is compiled in the background."""

import contextlib
import fcntl
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import memplan
import numpy as np
import onnx
import pytest
from support.drop_in import LARGE, options, perceptron, rows, run_program
from support.serving import assert_same, floats, private_bytes, stock
from support.workspace import parse

pytestmark = [pytest.mark.in_process, pytest.mark.unsanitized]


@pytest.fixture(autouse=True)
def default_mode(cache, monkeypatch):
    monkeypatch.delenv("MEMPLAN_COMPILE")


@contextlib.contextmanager
def compilers_held(cache):
    """As while another model is being compiled."""
    cache.mkdir(exist_ok=True)
    folder = os.open(cache, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)
        os.close(folder)


def eventually(find):
    give_up = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < give_up
        time.sleep(0.001)
    return found


def compilers():
    """Those that this process has started, once they have made themselves small."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent, group = path.read_text().rpartition(")")[2].split()[:3]
            if state != "Z" and int(parent) == os.getpid() and group == path.parent.name:
                found.append(int(group))
    return found


def counts(session):
    stats = session.stats()
    return stats.runs, stats.interim_runs, stats.stock_runs, stats.compilations


def test_no_request_waits_and_the_interim_session_ends_with_the_plans_arrival(ws, cache):
    reference = stock(ws.write(perceptron()).read_bytes())
    with compilers_held(cache):
        session = memplan.InferenceSession(ws.model, options())
        for feeds in map(rows, (1, 40, 7)):
            assert_same(session.run(None, feeds), reference.run(None, feeds))
        assert not session.wait_until_compiled(timeout=0)
        assert counts(session) == (3, 3, 0, 0)
        assert str(ws.model) in Path("/proc/self/maps").read_text()
        (compiler,) = eventually(compilers)
        eventually(lambda: os.getpriority(os.PRIO_PROCESS, compiler) >= 10)
    assert session.wait_until_compiled()
    assert_same(session.run(None, feeds), reference.run(None, feeds))
    assert counts(session) == (4, 3, 0, 1)
    assert str(ws.model) not in Path("/proc/self/maps").read_text()


def test_requests_in_flight_get_stocks_values_while_the_plan_takes_over(ws, cache):
    reference = stock(ws.write(perceptron()))
    session = memplan.InferenceSession(ws.model, options())

    def ask_until_compiled(feeds):
        expected, is_compiled = reference.run(None, feeds), False
        kept = session.run(None, feeds)
        while not is_compiled:
            is_compiled = session.wait_until_compiled(timeout=0.005)
            assert_same(session.run(None, feeds), expected)
        assert_same(kept, expected)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(ask_until_compiled, map(rows, (1, 9, 120))))
    runs, interim_runs, stock_runs, compilations = counts(session)
    assert (0 < interim_runs < runs, stock_runs, compilations) == (True, 0, 1)


def test_large_batch_runs_by_rows_before_its_plan_is_ready(ws, cache):
    ws.write(perceptron())
    with compilers_held(cache):
        session = memplan.InferenceSession(ws.model, options())
        session.run(None, rows(2))
        (compiler,) = eventually(compilers)
    eventually(lambda: any(cache.glob("*/rows")))
    os.kill(compiler, signal.SIGSTOP)
    try:
        feeds = rows(1001)

        def is_served_in_little_memory():
            before = private_bytes()
            outputs = session.run(None, feeds)
            is_little = private_bytes() - before < 1001 * LARGE * 4 / 3
            assert_same(outputs, stock(ws.model).run(None, feeds))
            session.trim()
            return is_little

        assert any(is_served_in_little_memory() for _ in range(20))
        assert session.stats().compilations == 0
    finally:
        os.kill(compiler, signal.SIGCONT)
    session.wait_until_compiled()


@pytest.mark.parametrize(
    "program",
    ["session().run(None, rows(3))", "(kept := session()).run(None, rows(3)), os._exit(0)"],
)
def test_short_program_ends_at_once_and_leaves_a_plan_for_its_next_run(ws, cache, program):
    ws.write(perceptron())
    with compilers_held(cache):
        run_program(ws, program)
    eventually(lambda: any(cache.glob("*/plan-*/manifest")))
    session = memplan.InferenceSession(ws.model)
    session.run(None, rows(3))
    assert counts(session) == (1, 0, 0, 0)


def test_killed_compiler_costs_no_request_and_is_tried_again(ws, cache):
    reference, feeds = stock(ws.write(perceptron())), rows(3)
    with compilers_held(cache):
        session = memplan.InferenceSession(ws.model, options())
        session.run(None, feeds)
        os.kill(*eventually(compilers), signal.SIGKILL)
        assert_same(session.run(None, feeds), reference.run(None, feeds))
    session.wait_until_compiled()
    assert_same(session.run(None, feeds), reference.run(None, feeds))
    assert counts(session) == (3, 2, 0, 1)


def test_cache_that_is_removed_under_the_compiler_costs_no_plan(ws, cache):
    with compilers_held(cache):
        session = memplan.InferenceSession(ws.write(perceptron()), options())
        session.run(None, rows(3))
        (compiler,) = eventually(compilers)
    eventually(lambda: any(cache.glob("*/rows")))
    os.kill(compiler, signal.SIGSTOP)
    shutil.rmtree(cache, ignore_errors=True)
    os.kill(compiler, signal.SIGCONT)
    session.wait_until_compiled()
    session.run(None, rows(3))
    assert counts(session) == (2, 1, 0, 1)


def test_request_is_in_no_file_at_any_moment(ws, cache):
    secret = np.float32([1.2345678, -7.654321] * 8)
    session = memplan.InferenceSession(ws.write(perceptron()), options())
    session.run(None, {"x": np.tile(secret, (3, 1))})
    while not session.wait_until_compiled(timeout=0):
        for folder, _, names in os.walk(cache):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    assert secret.tobytes() not in Path(folder, name).read_bytes()
    assert session.stats().compilations == 1


def test_wrong_request_gets_stocks_error_and_starts_no_compiler(ws):
    model = parse(
        "(int64[n] i) => (float[n, 64] y) { y = Gather(table, i) }", table=floats(20_000, 64)
    )
    session, feeds = memplan.InferenceSession(ws.write(model), options()), {"i": np.array([20_000])}
    with pytest.raises(Exception, match="out of data bounds") as expected:
        stock(ws.model).run(None, feeds)
    with pytest.raises(expected.type) as raised:
        session.run(None, feeds)
    assert str(raised.value) == str(expected.value)
    assert session.wait_until_compiled(timeout=0)


@pytest.mark.parametrize("offset", range(4))
def test_weights_are_right_wherever_they_lie_in_their_file(ws, cache, offset):
    model = parse(
        """(float[n, 8, 9, 9] x) => (float[n, 4096] y, double[n, 4096] z) {
        c = Conv(x, kernel, bias)  f = Flatten(c)  s = Mul(f, scale)  y = MatMul(s, matrix)
        d = Cast<to = 11>(y)  z = Add(d, wide) }""",
        kernel=floats(512, 8, 9, 9) / 25,
        bias=floats(512),
        scale=floats(512),
        matrix=floats(512, 4096) / 22,
        wide=floats(4096).astype("d"),
    )
    model.producer_name = "x" * (1 + offset)
    feeds = {"x": floats(2, 8, 9, 9)}
    with compilers_held(cache):
        session = memplan.InferenceSession(ws.write(model), options())
        assert_same(session.run(None, feeds), stock(model).run(None, feeds))
        assert session.stats().interim_runs == 1
    session.wait_until_compiled()


@pytest.mark.parametrize("is_external", [False, True])
def test_model_that_is_written_over_meanwhile_changes_no_result(ws, cache, is_external):
    onnx.save(perceptron(), ws.model, save_as_external_data=is_external, location="data")
    feeds = rows(3)
    expected = stock(onnx.load(ws.model)).run(None, feeds)
    with compilers_held(cache):
        session = memplan.InferenceSession(ws.model, options())
        session.run(None, feeds)
        eventually(compilers)
        with (ws.folder / "data" if is_external else ws.model).open("r+b") as file:
            file.seek(100_000)
            file.write(bytes(1 << 20))
        assert_same(session.run(None, feeds), expected)
    session.wait_until_compiled()
    assert_same(session.run(None, feeds), expected)
    assert counts(session) == (3, 2, 0, 1)


def test_session_that_is_dropped_ends_at_once(ws):
    ws.write(perceptron())
    program = """import contextlib, gc
gc.disable()
served = session()
served.run(None, rows(3))
with contextlib.suppress(Exception): served.run(None, {"x": numpy.ones((3, 5), "f")})
served.wait_until_compiled()
del served
print(memplan.stats()[0].is_open)"""
    assert run_program(ws, program) == "False\n"
