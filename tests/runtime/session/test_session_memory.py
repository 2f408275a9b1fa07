"""The memory of a process with a Session: pages that come back."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import pytest
from support.serving import assert_same, floats, private_bytes, stock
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
