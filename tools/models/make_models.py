"""Writes the sample models: python tools/models/make_models.py FOLDER"""

import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

Weights = dict[str, tuple[int, ...]]

RESIDUAL_CNN = """
(float[batch, 3, 32, 32] image) => (float[batch, 10] probabilities) {
  stem = Conv <pads = [1, 1, 1, 1]> (image, w_stem)
  x0 = Relu(stem)
  a1 = Conv <pads = [1, 1, 1, 1]> (x0, w1)
  a2 = BatchNormalization(a1, gamma, beta, mean, variance)
  a3 = Relu(a2)
  a4 = Conv <pads = [1, 1, 1, 1]> (a3, w2)
  a5 = Add(a4, x0)
  x1 = Relu(a5)
  b1 = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x1, w3)
  b2 = Relu(b1)
  b3 = Conv <pads = [1, 1, 1, 1]> (b2, w4)
  shortcut = Conv <strides = [2, 2]> (x1, w5)
  b4 = Add(b3, shortcut)
  x2 = Relu(b4)
  pooled = GlobalAveragePool(x2)
  flat = Flatten(pooled)
  logits = MatMul(flat, w_head)
  probabilities = Softmax(logits)
}"""

BRANCHY_CNN = """
(float[1, 8, 16, 16] image) => (float[1, 16, 8, 8] features) {
  wide1 = Conv(image, w_wide1)
  wide2 = Conv <pads = [1, 1, 1, 1]> (image, w_wide2)
  pooled = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (image)
  act1 = Relu(wide1)
  act2 = Relu(wide2)
  branch1 = Conv <pads = [1, 1, 1, 1]> (act1, w_narrow1)
  branch2 = Conv(act2, w_narrow2)
  joined = Concat <axis = 1> (branch1, branch2, pooled)
  gate, value = Split <axis = 1, num_outputs = 2> (joined)
  opened = Sigmoid(gate)
  gated = Mul(opened, value)
  features = Conv <strides = [2, 2]> (gated, w_out)
}"""

# Splits heads and scales with shape arithmetic, as exporters do.
HEADS = """
  x = Gather(embedding, tokens)
  leading = Shape <end = 2> (x)
  head_shape = Concat <axis = 0> (leading, heads)
  q1 = MatMul(x, wq)
  k1 = MatMul(x, wk)
  v1 = MatMul(x, wv)
  q2 = Reshape(q1, head_shape)
  k2 = Reshape(k1, head_shape)
  v2 = Reshape(v1, head_shape)
  q = Transpose <perm = [0, 2, 1, 3]> (q2)
  k = Transpose <perm = [0, 2, 1, 3]> (k2)
  v = Transpose <perm = [0, 2, 1, 3]> (v2)
"""

ATTEND_AND_FEED = """
  keys_t = Transpose <perm = [0, 1, 3, 2]> (keys)
  raw_scores = MatMul(q, keys_t)
  scores = Mul(raw_scores, scale)
  attention = Softmax(scores)
  mixed = MatMul(attention, values)
  merged = Transpose <perm = [0, 2, 1, 3]> (mixed)
  full_shape = Shape(x)
  context = Reshape(merged, full_shape)
  residual = Add(context, x)
  normed = LayerNormalization(residual, gamma, beta)
  wide = MatMul(normed, w_up)
  activated = Gelu(wide)
  narrow = MatMul(activated, w_down)
  hidden = Add(narrow, normed)
"""
CONSTANTS = "<int64[2] heads = {4, -1}, float scale = {0.35}>"

TRANSFORMER_ENCODER = f"""
(int64[batch, seq] tokens) => (float[batch, seq, 32] hidden) {CONSTANTS} {{
  {HEADS}
  keys = Identity(k)
  values = Identity(v)
  {ATTEND_AND_FEED}
}}"""

CACHED_DECODER = f"""
(int64[batch, seq] tokens, float[batch, 4, past, 8] past_keys, float[batch, 4, past, 8] past_values)
=> (float[batch, seq, 50] logits, float[batch, 4, ?, 8] keys, float[batch, 4, ?, 8] values)
{CONSTANTS} {{
  {HEADS}
  keys = Concat <axis = 2> (past_keys, k)
  values = Concat <axis = 2> (past_values, v)
  {ATTEND_AND_FEED}
  unembedding = Transpose(embedding)
  logits = MatMul(hidden, unembedding)
}}"""

CONTROL_FLOW = """
(float[batch, 16] x) => (float[batch, 16] y, int64[2, ?] positive)
<int64 trips = {3}, bool yes = {1}, float zero = {0}> {
  drive = MatMul(x, w_in)
  start = Tanh(x)
  state, history = Loop(trips, yes, start) <body = step (int64 i, bool go, float[?, 16] h)
      => (bool go_on, float[?, 16] next, float[?, 16] seen) {
    go_on = Identity(go)
    mixed = MatMul(h, w_state)
    driven = Add(mixed, drive)
    next = Tanh(driven)
    seen = Identity(h)
  }>
  total = ReduceSum <keepdims = 0> (history)
  is_high = Greater(total, zero)
  y = If(is_high) <
    then_branch = high () => (float[?, 16] doubled) { doubled = Add(state, start) },
    else_branch = low () => (float[?, 16] flipped) { flipped = Neg(state) }>
  above = Greater(y, zero)
  positive = NonZero(above)
}"""

# For the server examples' toy engine.
SQUARES = """
(float[n] x) => (float[n] y) { a = Mul(x, x) b = Add(x, x) c = Neg(b) y = Add(a, c) }"""
CUBES = """
(float[n] x) => (float[n] y) { a = Mul(x, x) b = Neg(x) c = Mul(a, b) d = Neg(c) y = Add(d, a) }"""

TRANSFORMER_WEIGHTS: Weights = {
    "embedding": (50, 32),
    "wq": (32, 32),
    "wk": (32, 32),
    "wv": (32, 32),
    "gamma": (32,),
    "beta": (32,),
    "w_up": (32, 128),
    "w_down": (128, 32),
}

MODELS: dict[str, tuple[str, Weights]] = {
    "residual_cnn": (
        RESIDUAL_CNN,
        {
            "w_stem": (8, 3, 3, 3),
            "w1": (8, 8, 3, 3),
            "w2": (8, 8, 3, 3),
            "w3": (16, 8, 3, 3),
            "w4": (16, 16, 3, 3),
            "w5": (16, 8, 1, 1),
            "w_head": (16, 10),
            **dict.fromkeys(("gamma", "beta", "mean", "variance"), (8,)),
        },
    ),
    "branchy_cnn": (
        BRANCHY_CNN,
        {
            "w_wide1": (32, 8, 1, 1),
            "w_wide2": (32, 8, 3, 3),
            "w_narrow1": (4, 32, 3, 3),
            "w_narrow2": (4, 32, 1, 1),
            "w_out": (16, 8, 1, 1),
        },
    ),
    "transformer_encoder": (TRANSFORMER_ENCODER, TRANSFORMER_WEIGHTS),
    "cached_decoder": (CACHED_DECODER, TRANSFORMER_WEIGHTS),
    "control_flow": (CONTROL_FLOW, {"w_in": (16, 16), "w_state": (16, 16)}),
    "squares": (SQUARES, {}),
    "cubes": (CUBES, {}),
}


def weight(name: str, shape: tuple[int, ...]) -> onnx.TensorProto:
    # NumPy promises that RandomState's stream never changes. Vectors may be variances.
    random = np.random.RandomState(zlib.crc32(name.encode()))
    low, high = (0.5, 1.0) if len(shape) == 1 else (-0.25, 0.25)
    return onnx.numpy_helper.from_array(random.uniform(low, high, shape).astype(np.float32), name)


def main(folder: Path) -> None:
    for name, (text, weights) in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {name} {text}')
        model.graph.initializer.extend(weight(*item) for item in weights.items())
        onnx.checker.check_model(model)
        onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
