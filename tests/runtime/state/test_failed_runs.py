"""A run that fails, at any node, leaves its state as it was."""

from dataclasses import dataclass

import memplan
import numpy as np
import pytest
from support import decoders
from support.serving import floats
from support.workspace import parse

pytestmark = pytest.mark.in_process

LAYERS = 3


@dataclass
class Case:
    """`layer` makes `new#` from `old#` and `x#`, which is [2, 2, 1, 4]. `at` counts the runs."""

    old: str
    layer: str
    new: str = "float[2, 2, ?, 4]"
    dtype: str = "float"

    def model(self):
        layer = f"{self.layer}  sum# = ReduceSum(new#, time)  gate# = Gather(ones, pick#)  y# = Mul(sum#, gate#)  x+ = Tanh(y#)"
        nodes = [layer.replace("#", str(i)).replace("x+", f"x{i + 1}") for i in range(LAYERS)]
        inputs = "".join(f", int64 pick{i}, {self.old} old{i}" for i in range(LAYERS))
        outputs = "".join(f", {self.new} new{i}" for i in range(LAYERS))
        text = f"(float[2, 2, 1, 4] x0, int64[2] at{inputs}) => (float[2, 2, 1, 4] x{LAYERS}{outputs}) {{ {' '.join(nodes)} }}"
        kind = np.dtype("float32" if self.dtype == "float" else self.dtype)
        constants = {
            "time": [2],
            "start": [-3],
            "end": [99],
            "shape": [2, 1, 1, 1],
            "all": [2, 2, 1, 4],
        }
        return parse(
            text.replace("float", self.dtype), opset=24, ones=np.ones(1, kind), **constants
        )


GROWING, FULL = "float[2, 2, p, 4]", "float[2, 2, 6, 4]"
CONCAT = "new# = Concat<axis = 2>(old#, x#)"
CASES = {
    "concat": Case(GROWING, CONCAT),
    "concat in float16": Case(GROWING, "half# = Tanh(x#)  new# = Concat<axis = 2>(old#, half#)", dtype="float16"),
    "newest first": Case(GROWING, "new# = Concat<axis = 2>(x#, old#)"),
    "window": Case(GROWING, "all# = Concat<axis = 2>(old#, x#)  new# = Slice(all#, start, end, time)"),
    "recurrent": Case(FULL, "new# = Add(old#, x#)"),
    "tensor scatter": Case(FULL, "new# = TensorScatter(old#, x#, at)"),
    "ring": Case("float[2, 2, 2, 4]", 'new# = TensorScatter<mode = "circular">(old#, x#, at)'),
    "scatter at a computed place": Case(FULL, "place# = Abs(at)  new# = TensorScatter(old#, x#, place#)"),
    "scatter elements": Case(FULL, "row# = Reshape(at, shape)  places# = Expand(row#, all)  new# = ScatterElements<axis = 2>(old#, places#, x#)"),
}  # fmt: skip


@pytest.mark.parametrize("allow", [(), "all"])
@pytest.mark.parametrize("name", CASES)
def test_failure_at_each_layer_leaves_no_trace(name, allow, monkeypatch):
    monkeypatch.delenv(
        "MEMPLAN_ONNXRUNTIME", raising=False
    )  # Only the newer one has TensorScatter.
    case = CASES[name]
    model, dims = case.model(), {"p": (0, 8)} if case.old == GROWING else {}
    session = memplan.Session(
        model, memplan.plan(model, dims=dims, allow=allow, state={"old*": "new*"}), 1
    )
    state, untroubled = session.new_state(), session.new_state()

    def request(at, failing_layer=None):
        x = floats(2, 2, 1, 4).astype("e" if case.dtype == "float16" else "f")
        picks = {f"pick{i}": np.array(int(i == failing_layer)) for i in range(LAYERS)}
        return {"x0": x, "at": np.array([at, at // 2]), **picks}

    for run in range(5):
        for layer in range(LAYERS):
            for at in (run, max(run - 1, 0)):
                with pytest.raises(memplan.MemplanError, match="Gather"):
                    session.run(None, request(at, layer), state=state)
                np.testing.assert_equal(state.arrays(), untroubled.arrays())
        feeds = request(run)
        outputs = [session.run(None, feeds, state=each) for each in (state, untroubled)]
        np.testing.assert_equal(*outputs)


def test_cancelled_run_leaves_no_trace():
    # The Loop stays inside the one graph, and ends only by the timeout.
    model = parse("""(float[n] x, int64 trips, float[p] a, float[p] b) => (float[n] y, float[?] a2, float[?] b2) {
        a2 = Concat<axis = 0>(a, x)  n = Neg(x)  b2 = Concat<axis = 0>(b, n)  s = ReduceSum(b2)  t = Add(x, s)
        y = Loop(trips, "", t) <body = step (int64 i, bool go, float[n] h) => (bool more, float[n] next) { more = Identity(go)  next = Tanh(h) }> }""")
    plan = memplan.plan(model, dims={"n": 2, "p": (0, 20)}, state={"a": "a2", "b": "b2"})
    session = memplan.Session(model, plan, 1)
    state = session.new_state()
    for _ in range(3):
        session.run(None, {"x": floats(2), "trips": np.array(1)}, state=state)
        before = state.arrays()
        with pytest.raises(TimeoutError):
            session.run(None, {"x": floats(2), "trips": np.array(2**62)}, state=state, timeout=0.05)
        np.testing.assert_equal(state.arrays(), before)


def test_failed_run_that_rewinds_by_its_mask_keeps_the_tokens_it_wrote_over():
    model = decoders.grouped(head="t = MatMul(a, out)  logits = Gather(t, pick)")
    model.graph.input.append(parse("(int64[?] pick) => (int64[?] pick) {}").graph.input[0])
    dims = {"batch": 2, "seq": (1, 8), "past": (0, 20), "total": "past+seq"}
    plan = memplan.plan(model, dims=dims, shapes={"pick": [2]}, allow="all", state=decoders.CACHES)
    session = memplan.Session(model, plan, 1)
    state, ids = session.new_state(), np.arange(12).reshape(2, 6)
    session.run(None, decoders.request(ids, 0) | {"pick": np.array([0, 1])}, state=state)
    before, feeds = state.arrays(), decoders.request(ids[:, :1] + 20, 6)
    feeds["mask"][1, 3:] = 0
    with pytest.raises(memplan.MemplanError, match="Gather"):
        session.run(None, feeds | {"pick": np.array([0, 2])}, state=state)
    np.testing.assert_equal(state.arrays(), before)


def test_caches_that_only_grow_are_not_copied_for_it():
    model = decoders.concatenated()
    dims = {"batch": 1, "seq": (1, 400), "past": (0, 400), "total": "past+seq"}
    session = memplan.Session(model, memplan.plan(model, dims=dims, state=decoders.CACHES), 1)
    state = session.new_state(dict.fromkeys(decoders.CACHES, floats(1, 2, 400, 16)))
    session.run(None, decoders.request(np.array([[1]]), 400), state=state)
    assert session.arenas.stats().fallback_peak_bytes < 2 * 400 * 16 * 4 / 10
