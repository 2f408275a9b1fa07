"""Threads that each take rows of their own."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import memplan
import numpy as np
import pytest
from support.serving import RANDOM, assert_same, floats, stock
from support.workspace import parse

pytestmark = pytest.mark.in_process

MIB = 1 << 20
MODEL = parse(
    """(int64[n, s] ids) => (float[n, s, 16] y, float[n, 1, 16] mean) {
    x = Gather(table, ids)  a = MatMul(x, up)  b = Tanh(a)  y = MatMul(b, down)  mean = ReduceMean(y, one) }""",
    table=floats(50, 16),
    up=floats(16, 1024) / 4,
    down=floats(1024, 16) / 32,
    one=[1],
)


def compiled(ws, threads, **options):
    dims = {"n": (1, 64), "s": (1, 512)}
    return memplan.compile(
        ws.write(MODEL), ws.folder / "out", dims=dims, threads=threads, **options
    )


def serve(session, rows, length=512):
    feeds = {"ids": RANDOM.integers(50, size=(rows, length))}
    assert_same(session.run(None, feeds), stock(MODEL).run(None, feeds))


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_each_row_is_right_and_no_lane_waits_for_the_arena(ws, threads):
    compiled(ws, threads)
    session = memplan.Session(ws.folder / "out")
    for rows in (1, 2, 3, 5, 8, 9, 17, 64):
        for length in (1, 100, 512):
            serve(session, rows, length)
    stats = session.arenas.stats()
    assert 1 < stats.peak_leased <= threads
    assert (stats.waits, session.stats().runs) == (0, 24)


def test_too_few_rows_and_small_ones_share_their_kernels(ws):
    compiled(ws, 4)
    session = memplan.Session(ws.folder / "out")
    serve(session, 3)
    assert session.arenas.stats().peak_leased == 1
    before = session.arenas.stats().acquisitions
    serve(session, 64, length=1)
    assert session.arenas.stats().acquisitions == before + 1


def test_rows_too_small_for_lanes_run_together_in_the_room_of_all(ws):
    memplan.compile(ws.write(MODEL), ws.folder / "out", dims={"n": (1, 2), "s": (1, 32)}, threads=2)
    session = memplan.Session(ws.folder / "out")
    serve(session, 2, length=32)
    assert session.arenas.stats().acquisitions == 1


def test_session_with_fewer_threads_takes_only_their_lanes(ws):
    one = compiled(ws, 1).arena_bytes
    compiled(ws, 8)
    for threads in (1, 2):
        session = memplan.Session(ws.folder / "out", threads=threads)
        serve(session, 64)
        assert session.arenas.stats().arena_bytes == threads * one


def test_bill_has_each_lane_unless_the_limit_has_no_room(ws):
    one = compiled(ws, 1)
    assert compiled(ws, 4).arena_bytes == 4 * one.arena_bytes
    assert compiled(ws, 4, memory=one.total_bytes).total_bytes <= one.total_bytes


def test_budget_of_the_bill_serves_many_callers(ws):
    budget = memplan.MemoryBudget(compiled(ws, 2).working_bytes + 2 * MIB)
    session = memplan.Session(ws.folder / "out", budget=budget)
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda rows: serve(session, rows), RANDOM.integers(1, 9, size=40)))


def test_lane_that_finds_no_memory_leaves_its_part_to_the_caller(ws):
    memplan.compile(ws.write(MODEL), ws.folder / "out", find_ranges=True, threads=2)
    session = memplan.Session(ws.folder / "out", budget=memplan.MemoryBudget(7 * MIB))
    for _ in range(5):
        serve(session, 16, length=1024)


@pytest.mark.parametrize("row", [0, 7, 15])
def test_failure_in_any_lane_is_the_requests_and_the_next_one_works(ws, row):
    compiled(ws, 2)
    session, ids = memplan.Session(ws.folder / "out"), np.zeros((16, 512), np.int64)
    ids[row, 3] = 50
    with pytest.raises(memplan.MemplanError, match="out of data bounds"):
        session.run(None, {"ids": ids})
    serve(session, 16)


def test_lanes_and_deadlines_start_no_thread_for_a_run(ws):
    compiled(ws, 3)
    session, feeds = memplan.Session(ws.folder / "out"), {"ids": np.zeros((16, 512), np.int64)}
    session.run(None, feeds, timeout=60)
    before, seen = set(Path("/proc/self/task").iterdir()), set()
    with ThreadPoolExecutor(1) as caller:
        runs = [caller.submit(session.run, None, feeds, timeout=60) for _ in range(20)]
        while not runs[-1].done():
            seen |= set(Path("/proc/self/task").iterdir())
    # The caller's, and the timer's if that has just ended.
    assert len(seen - before) <= 2


def test_session_can_end_right_after_a_run(ws):
    compiled(ws, 8)
    for _ in range(20):
        serve(memplan.Session(ws.folder / "out"), 8)
