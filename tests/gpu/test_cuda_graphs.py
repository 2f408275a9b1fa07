"""Requests that a Session captures and replays as CUDA graphs."""

from concurrent.futures import ThreadPoolExecutor

import memplan
import pytest
from support.cuda.sessions import (
    EXACT,
    ON_CUDA,
    RANGES,
    assert_same,
    on_cuda,
    request,
    stock,
)
from support.serving import floats
from support.workspace import parse

pytestmark = [pytest.mark.in_process, *ON_CUDA]


@pytest.mark.parametrize("model", RANGES, ids=lambda model: model.stem)
def test_sizes_that_repeat_replay_as_graphs_with_new_inputs(model):
    session, reference = (
        on_cuda(model, cuda_graphs=True, allow="views,inplace,reorder"),
        stock(model),
    )
    for number in range(12):
        feeds = request(model, 1 + number % 3)
        assert_same(session.run(None, feeds), reference.run(None, feeds))
    assert session.stats().graph_replays == 9


@pytest.mark.parametrize(
    "graph",
    [
        "(float[4] x) => (float[4] y) { noise = RandomNormalLike(x)  y = Add(x, noise) }",
        "(float[4] x) => (float[4] y) { on_cpu = Hardmax(x)  y = Add(x, on_cpu) }",
    ],
)
def test_what_a_graph_would_not_repeat_runs_as_usual(graph):
    model = parse(graph)
    session = memplan.Session(model, memplan.plan(model), device="cuda", cuda_graphs=True)
    for _ in range(4):
        assert session.run(None, {"x": floats(4)})[0].shape == (4,)
    assert session.stats().graph_replays == 0


def test_eight_threads_serve_two_models_from_one_arena():
    plans = {
        model: memplan.plan(model, dims=RANGES[model], allow="views,inplace") for model in RANGES
    }
    budget = memplan.MemoryBudget(16 << 20)
    arenas = memplan.ArenaSet(list(plans.values()), "cuda", "all", budget=budget)
    sessions = {
        model: memplan.Session(model, plan, arenas=arenas, cuda_options=EXACT, cuda_graphs=True)
        for model, plan in plans.items()
    }
    cases = [(model, request(model, batch)) for model in RANGES for batch in (1, 2, 4)]
    expected = [stock(model).run(None, feeds) for model, feeds in cases]

    def serve(number):
        model, feeds = cases[number % len(cases)]
        assert_same(sessions[model].run(None, feeds), expected[number % len(cases)])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(serve, range(600)))
