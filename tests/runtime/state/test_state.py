"""Caches and recurrent state, held once from run to run."""

import json

import memplan
import numpy as np
import pytest
from support.serving import assert_same, floats, stock, tokens
from support.workspace import ROOT, parse

pytestmark = pytest.mark.in_process

DECODER = ROOT / "models/cached_decoder.onnx"
CACHES = {"past_keys": "keys", "past_values": "values"}


def converse(model, plan, pairs, start, requests):
    """Runs with a State, and beside it feeds ONNX Runtime copies."""
    session, reference = memplan.Session(model, plan, 1), stock(model)
    state, names = session.new_state(), session.output_names
    for feeds in requests:
        expected = dict(zip(names, reference.run(None, {**feeds, **start}), strict=True))
        start = {past: expected.pop(present) for past, present in pairs.items()}
        assert_same(session.run(None, feeds, state=state), expected.values())
        assert_same([np.from_dlpack(state.tensor(name)) for name in pairs], start.values())
    return session, state


@pytest.mark.parametrize("allow", [(), "all"])
@pytest.mark.parametrize(
    "profiles",
    [[{"seq": (1, 8), "past": (0, 12)}], [{"seq": (1, 8), "past": 0}, {"seq": 1, "past": (1, 12)}]],
)
def test_growing_cache_serves_a_conversation_until_it_is_full(allow, profiles):
    plan = memplan.plan(
        DECODER, dims={"batch": (1, 2)}, profiles=profiles, allow=allow, state={"past_*": "*"}
    )
    profile = plan.profiles[-1]
    assert profile.state_bytes_per_token == 2 * 2 * 4 * 8 * 4
    assert profile.state_bytes == 3 * profile.tensors["keys"].bytes  # One spare.
    plan.verify(run=True)
    start = dict.fromkeys(CACHES, floats(2, 4, 0, 8))
    session, state = converse(
        DECODER, plan, CACHES, start, [tokens(2, 8)] + [tokens(2, 1) for _ in range(5)]
    )
    with pytest.raises(memplan.MemplanError, match="the state is full"):
        session.run(None, tokens(2, 1), state=state)
    state.reset()
    assert state.dims() == {"past": 0}
    session.run(None, tokens(1, 3), state=state)
    assert state.dims() == {"batch": 1, "past": 3}


def test_refused_or_failed_run_changes_nothing():
    plan = memplan.plan(
        DECODER, dims={"batch": (1, 2), "seq": (1, 8), "past": (0, 30)}, state=CACHES
    )
    session = memplan.Session(DECODER, plan, 1)
    state = session.new_state()
    session.run(None, tokens(1, 3), state=state)
    for feeds, text in [
        (tokens(1, 9), "seq is 9"),
        (tokens(2, 1), "share the dim batch"),
        ({**tokens(1, 1), "past_keys": floats(1, 4, 3, 8)}, "the state gives it"),
    ]:
        with pytest.raises(memplan.MemplanError, match=text):
            session.run(None, feeds, state=state)
    with pytest.raises(memplan.MemplanError, match="give it, or a state"):
        session.run(None, tokens(1, 1))
    assert session.run(["keys"], tokens(1, 1), state=state)[0].shape == (1, 4, 4, 8)
    with pytest.raises(memplan.MemplanError, match="Gather"):
        session.run(None, {"tokens": np.full((1, 1), 99)}, state=state)
    assert state.dims() == {"batch": 1, "past": 4}


def test_recurrent_state_starts_as_zeros_and_may_swap():
    model = parse("""(float[n,4] x, float[n,4] a, float[n,4] b) => (float[n,4] y, float[n,4] a2, float[n,4] b2) {
        a2 = Add(b, x)  b2 = Identity(a)  y = Sub(a2, b) }""")
    pairs = {"a": "a2", "b": "b2"}
    plan = memplan.plan(model, dims={"n": (1, 3)}, allow="all", state=pairs)
    plan.verify(run=True)
    converse(
        model,
        plan,
        pairs,
        dict.fromkeys(pairs, np.zeros((2, 4), "f")),
        [{"x": floats(2, 4)} for _ in range(5)],
    )


SCATTER = """(float[1,2,16,4] past, float[1,2,n,4] x, int64[1] at) => (float y, float[1,2,16,4] present) {
    present = TensorScatter(past, x, at)  y = ReduceSum <keepdims = 0> (READ) }"""


@pytest.mark.parametrize(("read", "slots"), [("present", 1), ("past", 2)])
def test_scattered_cache_is_in_place_unless_the_old_one_is_read_later(read, slots, monkeypatch):
    monkeypatch.delenv("MEMPLAN_ONNXRUNTIME", raising=False)  # Only the newer one has the kernel.
    model, pairs = parse(SCATTER.replace("READ", read), opset=24), {"past": "present"}
    plan = memplan.plan(model, dims={"n": (1, 4)}, state=pairs)
    assert plan.profiles[0].state_bytes == slots * 512
    plan.verify(run=True)
    requests = [{"x": floats(1, 2, 3, 4), "at": np.array([3 * i])} for i in range(4)]
    converse(model, plan, pairs, {"past": np.zeros((1, 2, 16, 4), "f")}, requests)


def test_attention_that_shares_past_and_present_is_in_place():
    model = parse(
        """(float[1,n,32] q, float[1,n,16] k, int64[1,total] mask, float[1,2,12,8] past_k, float[1,2,12,8] past_v)
        => (float[1,n,32] y, float[1,2,12,8] new_k, float[1,2,12,8] new_v) {
        length = Shape <start = 1> (mask)  whole = Cast <to = 6> (length)  last = Sub(whole, one)
        y, new_k, new_v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2> (q, k, k, past_k, past_v, last, whole) }""",
        one=np.int32(1),
    )
    plan = memplan.plan(
        model, dims={"n": (1, 4), "total": (1, 12)}, limits="n<=total", state={"past_*": "new_*"}
    )
    assert (plan.profiles[0].state_bytes, plan.profiles[0].state_bytes_per_token) == (2 * 768, 128)
    requests = [
        {"q": floats(1, n, 32), "k": floats(1, n, 16), "mask": np.ones((1, total), int)}
        for n, total in ((4, 4), (1, 5), (1, 6))
    ]
    pairs = {"past_k": "new_k", "past_v": "new_v"}
    converse(model, plan, pairs, dict.fromkeys(pairs, np.zeros((1, 2, 12, 8), "f")), requests)


def test_engine_of_ones_own_uses_a_state():
    model = parse(
        "(float[1] x, float[past] seen) => (float[?] all) { all = Concat <axis = 0> (seen, x) }"
    )
    plan = memplan.plan(model, dims={"past": (0, 9)}, state={"seen": "all"})
    state, arenas = memplan.State(plan, "cpu"), memplan.ArenaSet([plan], "cpu")
    for token in range(4):
        with arenas.acquire_for(0, state.dims()) as lease, state.begin_run(lease.pool()) as run:
            seen, both = (np.from_dlpack(run.tensor(name)) for name in ("seen", "all"))
            np.concatenate([seen, [token]], out=both)
    assert np.from_dlpack(state.tensor("seen")).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("past_keys", "expected INPUT=OUTPUT"),
        ("past_*=keys", "one * in each"),
        ("old*=*", "no input matches"),
        ("past_*=new_*", '"new_keys", which is not an output'),
        ("past_keys=keys --state past_values=keys", '"keys" twice'),
        ("past_keys=logits", "cannot be fed back"),
    ],
)
def test_bad_pairs_are_named(ws, pattern, text):
    flags = f"--dim batch=1,seq=1..4,past=0..9 --state {pattern}".split()
    assert text in ws.cli("plan", DECODER, *flags, status=1).stderr


def test_summary_and_json_show_the_state(ws):
    command = "plan", DECODER, "--dim", "batch=1,seq=1,past=1..15", "--state", "past_*=*"
    done = ws.cli(*command)
    assert "6.00 KiB for each conversation, 256 B per token" in done.stdout
    assert "starts empty" in done.stderr
    states = json.loads(ws.cli(*command, "--json").stdout)["profiles"][0]["states"]
    assert states[0] == {"input": "past_keys", "output": "keys", "in_place": False}
