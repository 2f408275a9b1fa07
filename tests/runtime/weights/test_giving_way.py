"""Sessions that sleep, and that take turns under a budget that covers their weights."""

import json
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import pytest
from support.drop_in import options, run_program
from support.serving import assert_same, stock
from support.weighty import MIB, features, layers, mapped_bytes
from support.workspace import ROOT

pytestmark = pytest.mark.in_process

WIDTH = 1024  # A layer has 4 MiB.
FEEDS = features(2, WIDTH)


class Compiled:
    def __init__(self, folder, count):
        self.folder, self.model = folder / "compiled", folder / "model.onnx"
        self.model.write_bytes(layers(range(count), WIDTH).SerializeToString())
        memplan.compile(self.model, self.folder, dims={"n": (1, 4)}, threads=1)
        self.expected = stock(self.model).run(None, FEEDS)

    def run(self, session):
        """Returns the MiB that it has fetched."""
        before = session.stats().fetched_weight_bytes
        assert_same(session.run(None, FEEDS), self.expected)
        return (session.stats().fetched_weight_bytes - before) / MIB


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each has two blocks of 16 MiB."""
    return [Compiled(tmp_path_factory.mktemp("model"), 8) for _ in range(4)]


def under(limit, models):
    budget = memplan.MemoryBudget(limit * MIB, covers_weights=True)
    return budget, [memplan.Session(model.folder, budget=budget) for model in models]


def mapped(models):
    return [round(mapped_bytes(model.folder) / (16 * MIB)) * 16 for model in models]


def test_sleep_gives_back_all_and_the_next_run_wakes_it(models):
    model, budget = models[0], memplan.MemoryBudget(64 * MIB)
    session = memplan.Session(model.folder, budget=budget)
    for _ in range(2):
        model.run(session)
        assert mapped_bytes(model.folder) >= 32 * MIB
        assert budget.held_bytes < MIB  # It does not cover the weights.
        session.sleep()
        assert (mapped_bytes(model.folder), budget.held_bytes) == (0, 0)
    assert (model.run(session), model.run(session)) == (32, 0)


def test_sleep_of_the_drop_in(models, cache):
    session = memplan.InferenceSession(models[0].model, options())
    for _ in range(2):
        assert_same(session.run(None, FEEDS), models[0].expected)
        assert mapped_bytes(cache) >= 32 * MIB
        session.sleep()
        assert mapped_bytes(cache) == 0


def test_sessions_of_one_folder_count_once(models):
    budget, sessions = under(40, models[:1] * 3)
    assert budget.held_bytes < MIB
    for session in sessions * 2:
        models[0].run(session)
        assert 32 * MIB < budget.held_bytes < 33 * MIB
    for session in sessions:
        assert budget.held_bytes > 32 * MIB
        session.sleep()
    assert budget.held_bytes < MIB
    del session, sessions
    assert budget.held_bytes == 0


def test_idle_model_gives_way_only_as_far_as_is_needed(models):
    budget, sessions = under(50, models[:2])
    for model, session in zip(models, sessions, strict=False):
        model.run(session)
    assert mapped(models[:2]) == [16, 32]
    assert budget.held_bytes <= 50 * MIB


def test_idle_arenas_give_way_too(ws):
    memplan.compile(ws.write(layers(range(2), 128)), ws.folder / "out", dims={"n": 2000}, threads=1)
    budget = memplan.MemoryBudget(6 * MIB, covers_weights=True)
    for session in [memplan.Session(ws.folder / "out", budget=budget) for _ in range(8)] * 2:
        assert session.arenas.stats().arena_bytes > MIB
        session.run(None, features(2000, 128))


def test_models_that_take_turns_do_not_all_come_and_go(models):
    _, sessions = under(100, models)
    for _ in range(3):
        fetched = [model.run(session) for model, session in zip(models, sessions, strict=True)]
    assert fetched.count(0) >= 2


def test_model_that_is_no_longer_asked_for_goes_first(models):
    _, sessions = under(66, models[:3])
    for index in [0, 0, 0, *[1, 2] * 4]:
        fetched = models[index].run(sessions[index])
    assert (fetched, mapped(models[:3])) == (0, [0, 32, 32])


def test_model_that_can_never_fit_is_an_error_and_the_others_go_on(models, tmp_path):
    small = Compiled(tmp_path, 2)
    _, (fitting, too_large) = under(20, [small, models[0]])
    small.run(fitting)
    with pytest.raises(
        memplan.MemplanError, match=r"MiB of weights that it does not stream.*limit 20971520"
    ):
        models[0].run(too_large)
    small.run(fitting)


def test_threads_get_their_turns_in_the_room_of_one(models):
    budget, sessions = under(34, models)

    def serve(index):
        for turn in range(12):
            models[index % 4].run(sessions[index % 4])
            assert budget.held_bytes <= 34 * MIB
            if turn % 5 == 0:
                sessions[(index + 1) % 4].sleep()

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(serve, range(6)))


@pytest.mark.parametrize("compiling", ["wait", "background"])
def test_model_above_the_processs_limit_is_streamed(ws, models, compiling):
    ws.model.symlink_to(models[0].model)
    program = """import json
sys.path.append(os.environ["TESTS"])
from support.weighty import mapped_bytes
own = session()
y = own.run(None, {"h0": numpy.array(json.loads(os.environ["X"]), "f")})
print(json.dumps([y[0].tolist(), own.stats().stock_runs, mapped_bytes(os.environ["MEMPLAN_CACHE"])]))"""
    variables = {
        "MEMPLAN_MEMORY": "20MiB",
        "MEMPLAN_COMPILE": compiling,
        "TESTS": str(ROOT / "tests"),
        "X": json.dumps(FEEDS["h0"].tolist()),
    }
    y, stock_runs, held = json.loads(run_program(ws, program, **variables))
    assert_same([np.float32(y)], models[0].expected)
    assert stock_runs == 0
    assert 0 < held <= 20 * MIB


@pytest.mark.unsanitized
def test_first_start_under_a_limit_never_has_all_weights_resident(ws):
    ws.write(layers(range(32), WIDTH))
    program = """import re, onnxruntime
def peak(): return int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]) << 10
before = peak()
session()
print(peak() - before)"""
    assert int(run_program(ws, program, MEMPLAN_MEMORY="20MiB")) < 64 * MIB
