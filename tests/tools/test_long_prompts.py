"""Prompts in pieces through attention that is written out, and `last_tokens`."""

import re
import shlex

import memplan
import numpy as np
import pytest
from support import decoders
from support.decoders import CAUSAL, Conversation, request, written_out
from support.serving import RANDOM, assert_same, floats, stock
from support.workspace import parse

pytestmark = pytest.mark.in_process

DIMS = {"batch": (1, 2), "seq": (1, 600), "past": (0, 1200)}


def compiled(ws, model, **options):
    bill = memplan.compile(
        ws.write(model), ws.folder / "out", dims=DIMS | {"total": "past+seq"}, threads=1
    )
    return bill, Conversation(model, memplan.Session(ws.folder / "out", **options))


def ids(count, rows=1):
    return RANDOM.integers(decoders.VOCABULARY, size=(rows, count))


QUANTIZED = "com.microsoft.GatherBlockQuantized<bits = 4, block_size = 32, gather_axis = 0, quantize_axis = 1>(table_in_4_bits, ids, table_scales)"
IN_PIECES = {
    "added": written_out(),
    "chosen": written_out("later = Greater(keys, queries)  masked = Where(later, lowest, scores)"),
    "multiplied": written_out(
        "later = Greater(keys, queries)  f = Cast<to = 1>(later)  bias = Mul(f, lowest)  masked = Add(bias, scores)"
    ),
    "window": written_out(
        "seen = LessOrEqual(keys, queries)  start = Sub(queries, window)  near = Greater(keys, start)  both = And(seen, near)  masked = Where(both, scores, never)"
    ),
    "triangle": written_out(
        "size = Shape<start = 2>(scores)  full = Expand(lowest, size)  above = Add(before, second)  bias = Trilu(full, above)  masked = Add(scores, bias)"
    ),
    "quantized_embedding": decoders.grouped(2048, embedding=QUANTIZED),
}
WHOLE = {
    "no_mask": written_out("masked = Identity(scores)"),
    "sees_the_next": written_out(
        "next = Add(queries, second)  " + CAUSAL.replace("queries", "next")
    ),
    "hides_itself": written_out("seen = Less(keys, queries)  masked = Where(seen, scores, lowest)"),
    "can_be_outweighed": written_out(CAUSAL.replace("never", "far")),
    "only_weighs_less": written_out(CAUSAL.replace("never", "slightly")),
    "forgets_the_past": written_out(
        "from_0 = Range(zero, count, second)  rows = Unsqueeze(from_0, one)  "
        + CAUSAL.replace("queries", "rows")
    ),
    "window_from_the_end": written_out(
        "seen = LessOrEqual(keys, queries)  start = Sub(length, window)  near = Greater(keys, start)  same = Equal(keys, queries)"
        "  either = Or(near, same)  both = And(seen, either)  masked = Where(both, scores, never)"
    ),
    "counts_from_0": written_out(positions="Range(zero, count, second)"),
    "scaled_by_length": written_out(
        "n = Cast<to = 1>(length)  less = Div(scores, n)  " + CAUSAL.replace("scores", "less")
    ),
}


@pytest.mark.parametrize("name", IN_PIECES)
def test_causal_prompt_runs_in_pieces(ws, name):
    bill, chat = compiled(ws, IN_PIECES[name])
    assert bill.prompt_tokens_at_once == 128, bill.findings
    for count in (300, 1, 129):
        before = chat.session.arenas.stats().acquisitions
        chat.step(ids(count))
        assert chat.session.arenas.stats().acquisitions - before == -(-count // 128)
        chat.check()


@pytest.mark.parametrize("name", WHOLE)
def test_proof_refuses_what_pieces_would_change(ws, name):
    bill, chat = compiled(ws, WHOLE[name])
    assert bill.prompt_tokens_at_once == 0
    assert (
        "may mix" if name in ("counts_from_0", "scaled_by_length") else "not known to be causal"
    ) in bill.findings[-1]
    chat.step(ids(300))
    chat.step(ids(140), last_tokens=2)


HEADS = {
    "product": "logits = MatMul(a, out)",
    "capped": "z = MatMul(a, out)  logits = Tanh(z)",
    "mixing": "m = ReduceMean(a, one)  b = Sub(a, m)  logits = MatMul(b, out)",
}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("make", [written_out, decoders.grouped])
def test_last_tokens_are_those_of_the_whole(ws, make, head):
    model = make(head=HEADS[head]) if make is written_out else make(2048, HEADS[head])
    _, chat = compiled(ws, model)
    for count, last in [(300, 1), (1, 1), (5, 9), (260, 4), (260, 5), (300, 200), (20, 3)]:
        chat.step(ids(count), last_tokens=last)
        chat.check()
    Conversation(model, chat.session).step(ids(30, rows=2), last_tokens=2)


@pytest.mark.parametrize("name", ["added", "no_mask"])
def test_earlier_logits_take_no_memory(ws, name):
    model = (IN_PIECES | WHOLE)[name]
    _, chat = compiled(ws, model)
    chat.step(ids(128), last_tokens=1)
    assert chat.session.arenas.stats().fallback_peak_bytes < 128 * decoders.VOCABULARY


def test_last_tokens_through_the_one_line_and_a_plan(ws, cache):
    model = written_out()
    plan = memplan.plan(ws.write(model), dims=DIMS | {"total": "past+seq"}, state=decoders.CACHES)
    for session in (
        memplan.Session(ws.model, plan),
        memplan.InferenceSession(ws.model, state=decoders.CACHES),
    ):
        Conversation(model, session).step(ids(300), last_tokens=2)
        empty = dict.fromkeys(decoders.CACHES, np.zeros((1, 2, 0, 16), "f"))
        with pytest.raises(memplan.MemplanError, match="needs a state"):
            session.run(None, request(ids(3), 0) | empty, last_tokens=1)
        with pytest.raises(memplan.MemplanError, match="at least 1"):
            session.run(None, request(ids(3), 0), state=session.new_state(), last_tokens=0)


def test_last_steps_of_a_recurrent_model_in_stages(ws):
    model = parse(
        """(float[s, n, 8] x, float[n, 8] h) => (float[n, 8] end, float[s, n, 8] y) {
        start = Neg(h)
        last, y = Scan(start, x) <num_scan_inputs = 1, body = b (float[n, 8] a, float[n, 8] v) => (float[n, 8] c, float[n, 8] d) {
            sum = Add(a, v)  c = Tanh(sum)  d = Neg(c) }>
        end = Neg(last) }"""
    )
    plan = memplan.plan(ws.write(model), dims={"s": (1, 9), "n": (1, 3)}, state={"h": "end"})
    session, x = memplan.Session(ws.model, plan), floats(7, 3, 8)
    (y,) = stock(model).run(["y"], {"x": x, "h": np.zeros((3, 8), "f")})
    assert_same(session.run(None, {"x": x}, state=session.new_state(), last_tokens=2), [y[-2:]])


def compile_as_suggested(ws, model):
    error = ws.cli("compile", ws.write(model), "-o", "out", status=1).stderr
    ws.cli("compile", ws.model, "-o", "out", *shlex.split(re.search("for example (.*)", error)[1]))


def with_named_head_size(model):
    for value in model.graph.input[2:]:
        value.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    return model


@pytest.mark.parametrize(
    "model", [decoders.grouped(), with_named_head_size(decoders.grouped()), written_out()]
)
def test_dims_that_compile_suggests_serve_a_conversation(ws, model):
    compile_as_suggested(ws, model)
    chat = Conversation(model, memplan.Session(ws.folder / "out"))
    for count in (200, 1):
        chat.step(ids(count))


@pytest.mark.parametrize("dims", [None, DIMS])
def test_head_size_that_has_a_name_is_found(ws, cache, dims):
    model = with_named_head_size(decoders.grouped(2048))
    chat = Conversation(
        model, memplan.InferenceSession(ws.write(model), state=decoders.CACHES, dims=dims)
    )
    for count in (200, 1):
        chat.step(ids(count))


def test_decoder_without_a_mask_runs_in_pieces_from_the_suggested_dims(ws):
    model = parse(
        """(float[b, s, 8] x, float[b, p, 8] past_k) => (float[b, s, 8] y, float[b, t, 8] present_k) {
        present_k = Concat<axis = 1>(past_k, x)  kt = Transpose<perm = [0, 2, 1]>(present_k)  scores = MatMul(x, kt)
        size = Shape(scores)  full = Expand(never, size)  held = Shape(past_k)  before = Gather(held, one)
        above = Add(before, one)  bias = Trilu(full, above)  masked = Add(scores, bias)
        weights = Softmax(masked)  y = MatMul(weights, present_k) }""",
        one=1,
        never=np.float32("-inf"),
    )
    compile_as_suggested(ws, model)
    session, x = memplan.Session(ws.folder / "out"), floats(1, 300, 8)
    expected = stock(model).run(["y"], {"x": x, "past_k": floats(1, 0, 8)})
    assert_same(session.run(None, {"x": x}, state=session.new_state()), expected)
    assert session.arenas.stats().acquisitions == 3
