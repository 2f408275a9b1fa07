"""A refusal says what is wrong in the user's terms, and what to try."""

import numpy as np
import pytest
from support.workspace import parse


def test_invalid_node_is_shown_with_its_shapes_and_the_inputs_behind_it(ws):
    graph = (
        "(float[n, 2] x, float[m, 2] mask, float[3] other) => (float[?, 2] y) { y = Mul(x, mask) }"
    )
    error = ws.error(graph, "--dim n=1..8,m=1..5")
    assert "it reads [8, 2], [5, 2]" in error
    assert 'from input "mask" [m = 5, 2]' in error
    assert "other" not in error
    assert "--dim n=1..5" in error


@pytest.mark.parametrize(
    ("body", "top", "valid"),
    [
        ("y = Reshape(x, blocks)", 1000, 992),
        ("s = Shape(x)  p = Slice(table, zero, s)  y = Add(x, p)", 1000, 77),
    ],
)
def test_invalid_top_corner_comes_with_a_valid_one(ws, body, top, valid):
    constants = {"blocks": [-1, 32], "table": np.ones(77, "f"), "zero": [0]}
    model = parse(f"(float[n] x) => (float[] y) {{ {body} }}", **constants)
    assert f"--dim n=1..{valid}\n" in ws.error(model, f"--dim n=1..{top}")
    ws.plan(model, f"--dim n=1..{valid}", run=False)


def test_total_length_of_grouped_attention_is_tied_to_past_plus_sequence(ws):
    graph = """(float[1, seq, 48] qkv, float[1, 1, past, 16] k, float[1, 1, past, 16] v, int32[1] used,
        int64[total] mask) => (float[] y) { size = Size(mask)  length = Cast <to = 6> (size)
        y, k2, v2 = com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1> (
        qkv, "", "", k, v, used, length) }"""
    assert "--dim total=past+seq" in ws.error(graph, "--dim seq=1..8,past=0..64")


def test_states_that_cannot_be_fed_back_say_why(ws):
    graph = """(float[h, w] x, float[a, b] m) => (float[h, w] next) {
        s = Shape(x)  e = Expand(m, s)  next = Add(x, e) }"""
    error = ws.error(graph, "--dim h=1..8,w=1..8,a=1..8,b=1..8 --state m=next")
    assert "axes 0 and 1 can both differ" in error
    graph = """(float[s] x, float[p] a, float[p] b) => (float[?] next_a, float[?] next_b) {
        next_a = Concat <axis = 0> (a, x)  next_b = Concat <axis = 0> (b, x, x) }"""
    error = ws.error(graph, "--dim s=1..4,p=0..16 --state a=next_a --state b=next_b")
    assert "their inputs share a dim" in error


def test_resize_to_an_empty_size_is_planned(ws):
    graph = """(float[1, 1, h, 4] x) => (float[] y) { p = Pad(x, crop)  s = Shape(p)  t = Mul(s, twice)
        r = Resize(p, "", "", t)  y = Neg(r) }"""
    model = parse(graph, crop=[0, 0, -1, 0, 0, 0, -1, 0], twice=[1, 1, 2, 2])
    assert not ws.plan(model, "--dim h=1..24 --allow all", run=False).dynamic()
