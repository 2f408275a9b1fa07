"""A batch runs a few rows at a time if that is proved to give the same, and never otherwise."""

import re

import numpy as np
import pytest
from support.compiling import compile_and_compare
from support.serving import RANDOM, floats
from support.workspace import parse

pytestmark = pytest.mark.in_process

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "last": np.int64([-1]),
    "before_all": np.int64([-99]),
    "flat": np.int64([-1, 8]),
    "apart": np.int64([-1, 4, 8]),
    "by_columns": np.int64([8, -1]),
    "matrix": floats(8, 8),
    "vector": floats(8),
    "means": floats(8),
    "variances": np.ones(8, "f"),
    "ahead": np.int64([1, 0, 0, -1, 0, 0]),
}
ROW_NUMBERS = "dims = Shape(a)  n = Gather(dims, zero)  rows = Range(zero, n, one)"

# From a to b, which are both [batch, 4, 8].
INDEPENDENT = [
    "b = Softmax<axis = 1>(a)",
    "m = ReduceMean(a, second)  b = Sub(a, m)",
    "axes = Constant<value_ints = [1, 2]>()  m = ReduceMax(a, axes)  b = Sub(a, m)",
    "f = Reshape(a, flat)  p = Gemm(f, matrix)  b = Reshape(p, apart)",
    "t = Transpose<perm = [1, 0, 2]>(a)  p = MatMul(t, matrix)  b = Transpose<perm = [1, 0, 2]>(p)",
    "dims = Shape(a)  ones = ConstantOfShape<value = float[1] {1}>(dims)  b = Add(a, ones)",
    f"{ROW_NUMBERS}  b = Gather(a, rows)",
]
MIXED = [
    "b = Softmax<axis = 0>(a)",
    "m = ReduceMean(a, first)  b = Sub(a, m)",
    "b = CumSum(a, zero)",
    "b = Slice(a, last, before_all, first, last)",
    "b = Pad(a, ahead)",
    "r = Slice(a, first, second, first)  b = Add(a, r)",
    "f = Reshape(a, by_columns)  p = MatMul(matrix, f)  b = Reshape(p, apart)",
    "t = Transpose<perm = [1, 0, 2]>(a)  b = Reshape(t, apart)",
    "q, s, z = DynamicQuantizeLinear(a)  b = DequantizeLinear(q, s, z)",
    "count = Size(a)  c = Cast<to = 1>(count)  b = Div(a, c)",
    f"{ROW_NUMBERS}  earlier = Sub(rows, one)  b = Gather(a, earlier)",
    f"{ROW_NUMBERS}  c = Cast<to = 1>(rows)  u = Unsqueeze(c, second)  v = Unsqueeze(u, second)  b = Add(a, v)",
    """t = Transpose<perm = [0, 2, 1]>(a)
    c, mean, var = BatchNormalization<training_mode = 1>(t, vector, vector, means, variances)
    b = Transpose<perm = [0, 2, 1]>(c)""",
]


def with_large_rows(text):
    """Each row takes 1.5 MiB on its way out, so that five do not fit the arena together."""
    graph = f"""(float[batch, 4, 8] x) => (float[batch, 4, 8] y) {{
        a = Tanh(x)  {text}  tall = Unsqueeze(b, end)  wide = Mul(tall, spread)  y = ReduceMax<keepdims = 0>(wide, end) }}"""
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", text)}
    return parse(graph, end=np.int64([-1]), spread=floats(12288), **used)


@pytest.mark.parametrize("text", INDEPENDENT + MIXED)
def test_rows_are_cut_only_if_they_are_independent(ws, text):
    requests = [{"x": floats(batch, 4, 8)} for batch in (1, 2, 5, 7)]
    bill, _ = compile_and_compare(ws, with_large_rows(text), requests, dims={"batch": (1, 7)})
    assert bill.row_dim == ("batch" if text in INDEPENDENT else None)
    assert (bill.arena_bytes < 4 << 20) == (text in INDEPENDENT)


@pytest.mark.parametrize(("shift", "row_dim"), [(0, "batch"), (-1, None)])
def test_mask_may_be_looked_up_by_row_numbers_only_within_the_row(ws, shift, row_dim):
    model = parse(
        """(float[batch, seq] mask) => (float[batch, seq] y) {
        dims = Shape(mask)  n = Gather(dims, zero)  length = Gather(dims, one)
        rows = Range(zero, n, one)  column = Unsqueeze(rows, last)  starts = Mul(column, length)
        tokens = Range(zero, length, one)  places = Add(starts, tokens)  moved = Add(places, shift)
        flat = Reshape(mask, last)  y = Gather(flat, moved) }""",
        shift=np.int64(shift),
        **{name: CONSTANTS[name] for name in ("zero", "one", "last")},
    )
    dims = {"batch": (1, 4), "seq": (1, 9)}
    bill, _ = compile_and_compare(ws, model, [{"mask": floats(3, 5)}], dims=dims)
    assert bill.row_dim == row_dim


def test_rows_of_a_fused_bert_keep_their_own_masks(ws):
    model = parse(
        """(int32[batch, seq] ids, int32[batch, seq] mask) => (float[batch, seq, 256] y) {
        a, lengths = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", scale, scale, mask)
        y = com.microsoft.Attention<num_heads = 4>(a, qkv, bias, lengths) }""",
        words=floats(50, 256),
        places=floats(256, 256),
        scale=floats(256),
        qkv=floats(256, 768) / 16,
        bias=floats(768),
    )
    lengths = np.array([[200], [1], [77], [199], [30]])
    feeds = {
        "ids": RANDOM.integers(50, size=(5, 200), dtype=np.int32),
        "mask": (np.arange(200) < lengths).astype(np.int32),
    }
    bill, _ = compile_and_compare(ws, model, [feeds], dims={"batch": (1, 8), "seq": (1, 256)})
    assert (bill.row_dim, bill.arena_bytes <= 4 << 20) == ("batch", True)


def test_summary_names_the_node_that_mixes_rows(ws):
    ws.write(with_large_rows(MIXED[0]))
    done = ws.cli("compile", ws.model, "-o", "compiled", "--dim=batch=1..3")
    assert "run together, since node 1 (Softmax) may mix them" in done.stdout
