"""Tells which requests to a small model are too small to gain from a plan.

The planner works out a request's arena, which takes a process of its own. So each answer is kept,
and also decides the requests near it. The arena is taken to change at most with the square of an
input's size, as attention's does. An answer of 1 MiB then shows that inputs of three times the size
need under 12 MiB. A wrong guess costs only memory or time, since either way serves any request.
"""

import json
import math

from .._executable import run_executable
from .._options import size_flags
from .cache import Entry
from .model_copy import ModelCopy
from .requests import Shapes, shapes_from_json
from .unplanned import UnplannedError, unplanned_on_failure

_LEAST_ARENA_TO_PLAN = 4 << 20
_MARGIN = 3  # How far a request may be beyond that, and still be decided by one near it.
_MOST_ANSWERS = 48
_MOST_REMEMBERED = 4096


def _growth(before: Shapes, after: Shapes) -> float:
    """The most that the arena can grow by."""
    old, new = dict(before), dict(after)
    if {name: len(old[name]) for name in old} != {name: len(new[name]) for name in new}:
        return math.inf
    factors = (
        math.prod(max(size / max(was, 1), 1) for was, size in zip(old[n], new[n], strict=True))
        for n in old
    )
    return float(max(factors, default=1)) ** 2


class SmallRequests:
    def __init__(self, entry: Entry, model: ModelCopy) -> None:
        self._entry, self._model = entry, model
        self._answers = [(shapes_from_json(s), size) for s, size in entry.read_list("arenas")]
        self._questions_left = _MOST_ANSWERS
        self._decided: dict[Shapes, bool] = {}

    def __contains__(self, shapes: Shapes) -> bool:
        is_small = self._decided.get(shapes)
        if is_small is None:
            if len(self._decided) >= _MOST_REMEMBERED:
                self._decided.clear()
            is_small = self._decided[shapes] = self._decide(shapes)
        return is_small

    def _decide(self, shapes: Shapes) -> bool:
        for known, arena in self._answers:
            if arena >= _LEAST_ARENA_TO_PLAN:
                if arena / _growth(shapes, known) >= _LEAST_ARENA_TO_PLAN / _MARGIN:
                    return False
            elif arena * _growth(known, shapes) < _LEAST_ARENA_TO_PLAN * _MARGIN:
                return True
        if self._questions_left == 0:
            return True
        self._questions_left -= 1
        try:
            with unplanned_on_failure():
                arena = self._ask(shapes)
        except UnplannedError:
            return True
        self._answers.append((shapes, arena))
        self._entry.append("arenas", (shapes, arena), _MOST_ANSWERS)
        return arena < _LEAST_ARENA_TO_PLAN

    def _ask(self, shapes: Shapes) -> int:
        flags = ["--json", "--outputs=external", "--allow=views", *size_flags(None, dict(shapes))]
        printed, _ = run_executable(["plan", str(self._model.path), *flags])
        plan = json.loads(printed)
        # The range of a data dim says nothing of a request.
        stages = [stage for stage in plan["profiles"][0]["stages"] if not stage["data_dims"]]
        return int(max(own["arena_bytes"] for own in [plan, *(s["profile"] for s in stages)]))
