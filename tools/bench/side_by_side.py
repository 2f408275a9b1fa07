"""Requests for a model with ranges, and the times of several sessions in one process."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from harness import table

RANDOM = np.random.default_rng(0)
SECONDS_FOR_A_SIZE = 5
SECONDS_FOR_A_TURN = 0.05
LEAST_ROUNDS = 3

Feeds = dict[str, Any]
Sizes = Mapping[str, int]
Ranges = Mapping[str, tuple[int, int]]


def parse_ranges(words: Sequence[str]) -> Ranges:
    """Each is such as batch=1..16."""
    parts = (word.replace("..", "=").split("=") for word in words)
    return {name: (int(low), int(high)) for name, low, high in parts}


def request_for(session: Any, sizes: Sizes) -> Feeds:
    feeds: Feeds = {}
    for given in session.get_inputs():
        shape = [sizes.get(size, size) for size in given.shape]
        if given.type == "tensor(float)":
            feeds[given.name] = RANDOM.random(shape, np.float32)
        elif "mask" in given.name or "type" in given.name:
            feeds[given.name] = np.ones(shape, int)
        else:
            feeds[given.name] = RANDOM.integers(50, size=shape)
    return feeds


def sizes_at(ranges: Ranges, share: float) -> Sizes:
    return {name: max(low, math.ceil(high * share)) for name, (low, high) in ranges.items()}


def best_of_a_turn(run: Callable[[], object]) -> float:
    # The threads of the session before may still spin, and take cores from this one.
    time.sleep(SECONDS_FOR_A_TURN)
    seconds: list[float] = []
    while sum(seconds) < SECONDS_FOR_A_TURN:
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def _median_seconds(sessions: Mapping[str, Any], feeds: Feeds) -> dict[str, float]:
    for session in sessions.values():
        session.run(None, feeds)
    rounds: list[dict[str, float]] = []
    deadline = time.monotonic() + SECONDS_FOR_A_SIZE
    while len(rounds) < LEAST_ROUNDS or time.monotonic() < deadline:
        rounds.append(
            {
                name: best_of_a_turn(partial(each.run, None, feeds))
                for name, each in sessions.items()
            }
        )
    return {name: statistics.median(each[name] for each in rounds) for name in sessions}


def print_times(sessions: Mapping[str, Any], ranges: Ranges) -> None:
    """A small, a middling and the largest request, as ratios to the first session's time."""
    first, session = next(iter(sessions.items()))

    def row(sizes: Sizes) -> list[object]:
        seconds = _median_seconds(sessions, request_for(session, sizes))
        ratios = [seconds[name] / seconds[first] for name in list(sessions)[1:]]
        return [" x ".join(map(str, sizes.values())), f"{seconds[first] * 1e3:.2f} ms", *ratios]

    table([" x ".join(ranges), *sessions], (row(sizes_at(ranges, s)) for s in (1 / 16, 1 / 4, 1)))
