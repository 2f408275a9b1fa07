"""The memory of a process with a Session: mapped weights, and pages that come back."""

import gc
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import memplan
import numpy as np
import onnx
import pytest
from support.serving import assert_same, floats, stock
from support.workspace import parse

pytestmark = [pytest.mark.in_process, pytest.mark.unsanitized]

MIB = 1 << 20
# Each row takes 1 MiB of the arena.
WIDE = parse(
    "(float[n, 1] x) => (float[n, 1] y) { wide = Mul(x, spread)  y = ReduceMax(wide, last) }",
    spread=floats(MIB // 4),
    last=np.int64([-1]),
)
LARGE, SMALL = {"x": floats(64, 1)}, {"x": floats(1, 1)}
LOOKUP = {"ids": np.array([0, 5000, 8191])}


def private_bytes():
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def after_a_large_request(**options):
    """The session, and a function that says how much of that request's memory is still held."""
    session = memplan.Session(WIDE, memplan.plan(WIDE, dims={"n": (1, 64)}), 1, **options)
    gc.collect()
    before = private_bytes()
    session.run(None, LARGE)
    return session, lambda: (private_bytes() - before) / (64 * MIB)


def test_trim_gives_memory_back_at_once_and_the_session_goes_on():
    session, held = after_a_large_request(keeps_idle_memory=True)
    assert held() > 0.9
    session.trim()
    assert held() < 0.1
    assert_same(session.run(None, LARGE), stock(WIDE).run(None, LARGE))


@pytest.mark.parametrize("is_busy", [False, True])
def test_memory_comes_back_by_itself_unless_it_is_to_be_kept(is_busy):
    _keeper, held_by_both = after_a_large_request(keeps_idle_memory=True)
    session, held = after_a_large_request()
    gives_up = time.monotonic() + 60
    while held() > 0.1 and time.monotonic() < gives_up:
        session.run(None, SMALL) if is_busy else time.sleep(0.05)
    assert held() < 0.1
    assert held_by_both() > 0.9
    assert_same(session.run(None, LARGE), stock(WIDE).run(None, LARGE))


def test_requests_that_each_fit_a_tight_budget_take_turns():
    model = parse(
        "(float[n, 1] x) => (float[?] y) { a = Mul(x, spread)  at = NonZero(a)  s = ReduceSum(at)  c = Cast<to = 1>(s)  y = Reshape(c, last) }",
        spread=np.ones(1 << 16, "f"),
        last=np.int64([-1]),
    )
    plan, feeds = memplan.plan(model, dims={"n": (1, 4)}), {"x": np.ones((4, 1), "f")}
    measured = memplan.MemoryBudget(1 << 30)
    alone = memplan.Session(model, plan, 1, arena_count=4, budget=measured)
    expected = alone.run(None, feeds)
    budget = memplan.MemoryBudget(measured.held_bytes + MIB)
    session = memplan.Session(model, plan, 1, arena_count=4, budget=budget)
    with ThreadPoolExecutor(4) as threads:
        for outputs in threads.map(lambda _: session.run(None, feeds), range(60)):
            assert_same(outputs, expected)


def save_table(path, is_external):
    """A model with 32 MiB of weights. Returns what it gives for LOOKUP."""
    table = floats(8192, 1024)
    model = parse("(int64[3] ids) => (float[3, 1024] y) { y = Gather(table, ids) }", table=table)
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=is_external, location="weights")
    return [table[LOOKUP["ids"]]]


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_are_mapped_and_not_copied(ws, is_external):
    expected = save_table(ws.model, is_external)
    plan = memplan.plan(ws.model)
    memplan.Session(WIDE, memplan.plan(WIDE, dims={"n": 1}))
    before = private_bytes()
    session = memplan.Session(ws.model, plan, 1)
    assert_same(session.run(None, LOOKUP), expected)
    assert private_bytes() - before < 8 * MIB


@pytest.mark.parametrize("replace", [shutil.copyfile, os.replace, lambda _, to: os.truncate(to, 0)])
@pytest.mark.parametrize("is_external", [False, True])
def test_replacing_a_served_model_leaves_its_results_alone(ws, is_external, replace):
    other = ws.folder / "other/model.onnx"
    expected = save_table(ws.model, is_external)
    save_table(other, is_external)
    session = memplan.Session(ws.model, memplan.plan(ws.model), 1)
    name = "weights" if is_external else "model.onnx"
    replace(other.with_name(name), ws.folder / name)
    assert_same(session.run(None, LOOKUP), expected)


def test_forked_worker_never_serves_changed_weights_in_silence(ws):
    expected = save_table(ws.model, is_external=True)
    session = memplan.Session(ws.model, memplan.plan(ws.model), 1)
    if (worker := os.fork()) == 0:
        is_right = False
        try:
            with (ws.folder / "weights").open("r+b") as weights:
                weights.write(bytes(4096))
            is_right = np.array_equal(session.run(None, LOOKUP), expected)
        except memplan.MemplanError as error:
            is_right = "weights" in str(error)
        finally:
            os._exit(not is_right)
    assert os.waitpid(worker, 0)[1] == 0
    assert_same(session.run(None, LOOKUP), expected)
