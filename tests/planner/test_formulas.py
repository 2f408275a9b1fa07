"""Each formula rule, held against ordinary inference at every size of a small range."""

import json

import numpy as np
import pytest
from support.workspace import parse

pytestmark = pytest.mark.long

INPUTS = "float[2, 4, n, m] x, float[n, m] a, float[m] v, float[1, n, 1] signal, bool go"
CONSTANTS = {
    **{f"i{k}": [k] for k in range(8)},
    "back": [-1],
    "back3": [-3],
    "far": [2**63 - 1],
    "lowest": [-(2**63)],
    "s0": 0,
    "s1": 1,
    "s3": 3,
    "yes": True,
    "w": np.ones((4, 4, 3, 2), "f"),
    "scales": np.float32([1, 1, 0.7, 1.5]),
    "point7": np.float32([0.7]),
    "three": np.float32([3]),
    "pair": np.float32([0, 1]),
    "pads": [0, 0, 1, -1, 0, 0, 2, 3],
    "gates": np.ones((1, 8, 1), "f"),
    "state": np.ones((1, 8, 2), "f"),
}
N = "n = Shape <start = 0, end = 1> (a)  m = Shape(v) "
REAL = N + "r = Cast <to = 1> (n) "
SIZED = "  k = Cast <to = 7> (q)  y = Expand(three, k)"
BRANCHES = "<then_branch = t () => (float[] p) {{ p = {} }}, else_branch = e () => (float[] q) {{ q = {} }}>"
CASES = [
    "y = Conv <strides = [2, 3], pads = [1, 0, 2, 1], dilations = [2, 1]> (x, w)",
    'y = Conv <strides = [3, 2], auto_pad = "SAME_UPPER"> (x, w)',
    "y = ConvTranspose <strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 0]> (x, w)",
    "y, z = MaxPool <kernel_shape = [3, 2], strides = [2, 3], ceil_mode = 1, pads = [1, 1, 1, 1]> (x)",
    'y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], auto_pad = "VALID"> (x)',
    "y = GlobalMaxPool(x)",
    'y = Resize(x, "", scales)',
    "s = Shape(x)  t = Add(s, s)  y = Resize(x, , , t)".replace(", , ,", ', "", "",'),
    "y = Pad(x, pads)",
    "y = DepthToSpace <blocksize = 2> (x)",
    "y = Slice(x, back3, far, i2)",
    "y = Slice(x, back, lowest, i3, back3)",
    "y = Slice(x, i2, back, i2, i3)",
    N + "y = Slice(a, m, n, i0)",
    "y, z, u = Split <axis = 2, num_outputs = 3> (x)",
    "y = Concat <axis = 1> (a, a)",
    "t = Transpose(a)  y = Concat <axis = 0> (a, t)",
    "t = Transpose(a)  y = Add(a, t)",
    "y = MatMul(x, v)",
    "t = Transpose(a)  y = MatMul(x, t)",
    "y = Gemm <transA = 1> (a, a)",
    'y = Einsum <equation = "...ij,kj->...ki"> (x, a)',
    "s = Concat <axis = 0> (back, i6)  y = Reshape(a, s)",
    N + "s = Concat <axis = 0> (i0, m, back)  y = Reshape(x, s)",
    "y = Flatten <axis = -1> (x)",
    "u = Unsqueeze(a, back)  y = Squeeze(u, i2)",
    N + "y = Tile(v, n)",
    N + "y = Expand(v, n)",
    "k = Cast <to = 7> (a)  y = Gather <axis = 1> (x, k)",
    "k = Cast <to = 7> (signal)  y = GatherND(x, k)",
    "k = Cast <to = 7> (a)  y = OneHot <axis = 1> (k, s3, pair)",
    "y, z = TopK <axis = 0> (a, i3)",
    "y = ReduceSum <keepdims = 0> (x, i2)",
    "y = ArgMax <axis = -1> (x)",
    "y, z, u = LSTM <hidden_size = 2> (signal, gates, state)",
    'y = STFT(signal, s3, "", s3)',
    "y = DFT <onesided = 1> (signal)",
    "y, z, u = LayerNormalization <axis = 2> (x, a)",
    "n = Size(v)  t = Size(a)  y = Range(n, t, s3)",
    N + "d = Sub(n, m)  e = Div(d, i3)  q = Abs(e)" + SIZED,
    N + "d = Sub(n, m)  q = Mod(d, i5)" + SIZED,
    N + "c = Less(n, m)  q = Where(c, m, i2)" + SIZED,
    N + "s = Shape(x)  t = Slice(s, back, lowest, i0, back)  q = ReduceProd(t)" + SIZED,
    REAL + "p = Mul(r, point7)  q = Floor(p)" + SIZED,
    REAL + "p = Div(r, three)  q = Ceil(p)" + SIZED,
    REAL + "o = Cast <to = 1> (m)  q = Div(r, o)" + SIZED,
    "y = If(go) " + BRANCHES.format("Neg(a)", "Add(a, v)"),
    N + "c = Less(n, m)  y = If(c) " + BRANCHES.format("Concat <axis = 0> (v, v)", "Neg(v)"),
    """t = Size(v)  y, z = Loop(t, yes, a) <body = b (int64 i, bool c, float[] s) => (bool d, float[] o, float[] e) {
        d = Identity(c)  o = Add(s, v)  e = Neg(s) }>""",
]


@pytest.mark.parametrize("body", CASES)
def test_formula_is_proved_and_agrees_with_inference_everywhere(ws, body):
    model = parse(f"({INPUTS}) => (float[] y) {{ {body} }}", **CONSTANTS)
    plan = ws.plan(model, "--dim n=1..12,m=1..12 --allow all", run=False)
    assert (plan.profile["unproved_cause"], plan.dynamic()) == (None, set())
    assert "checked at all its" in ws.cli("verify", ws.model, ws.output).stdout
    # What the formulas require must be no more than inference does, or valid sizes are refused.
    for n, m in [(1, 1), (1, 12), (2, 3), (5, 5), (7, 4), (12, 1)]:
        dims = ("--dim", f"n={n},m={m}", "--json")
        exact = ws.cli("plan", ws.model, *dims, status=None)
        if exact.returncode == 0:
            shapes = [
                [tensor["shape"] for tensor in json.loads(done.stdout)["profiles"][0]["tensors"]]
                for done in (exact, ws.cli("resolve", ws.output, *dims))
            ]
            assert shapes[0] == shapes[1]


def test_what_a_branch_requires_does_not_narrow_the_range(ws):
    body = "y = If(go) " + BRANCHES.format("Reshape(v, i4)", "Expand(three, i4)")
    ws.plan(parse(f"({INPUTS}) => (float[] y) {{ {body} }}", **CONSTANTS), "--dim n=1,m=1..4")
    assert ws.resolve("m=3")["y"]["shape"] == [4]
