"""The common rules for ONNX Runtime's own operators, held against what the kernels give."""

import re

import numpy as np
import pytest
from support.workspace import parse

# Inputs are written TYPE[DIMS], and the constants below by name.
CASES = [
    "Gelu(float[2,8])",
    "FastGelu(float[2,8])",
    "QuickGelu(float[2,8])",
    "BiasGelu(float[2,8], float[8])",
    "SkipLayerNormalization(float[2,3,8], float[2,3,8], float[8], float[8]) -> y, , , sum",
    "SkipSimplifiedLayerNormalization(float[2,3,8], float[2,3,8], float[8]) -> y, , , sum",
    "EmbedLayerNormalization(int32[2,3], int32[2,3], float[5,8], float[4,8], float[2,8], float[8], float[8]) -> y, mask, sum",
    "Attention <num_heads = 2, qkv_hidden_sizes = [8, 8, 4]> (float[2,3,6], float[6,20], float[20])",
    "Attention <num_heads = 2> (float[2,3,8], float[8,24], float[24], , float[2,2,2,5,4]) -> y, present",
    "QAttention <num_heads = 2> (uint8[2,3,8], int8[8,24], float[24], s, s)",
    "MultiHeadAttention <num_heads = 2> (float[2,3,8], float[2,5,8], float[2,5,12])",
    "MultiHeadAttention <num_heads = 2> (float[2,3,8], float[2,3,8], float[2,3,8], , , , float[2,2,5,4], float[2,2,5,4]) -> y, k, v",
    "GroupQueryAttention <num_heads = 4, kv_num_heads = 2> (float[1,1,32], float[1,1,16], float[1,1,16], float[1,2,5,8], float[1,2,5,8], five, six) -> y, k, v",
    "GroupQueryAttention <num_heads = 4, kv_num_heads = 2> (float[1,6,64], , , float[1,2,9,8], float[1,2,9,8], five, six) -> y, k, v",
    "RotaryEmbedding(float[2,3,16], int64[2,3], float[4,4], float[4,4])",
    "MatMulNBits <K = 32, N = 5, bits = 4, block_size = 32> (float[2,3,32], uint8[5,1,16], float[5,1])",
    "GatherBlockQuantized <block_size = 16> (uint8[4,16], int64[2,3], float[4,2])",
    'FusedConv <activation = "Tanh", strides = [2, 2]> (float[1,2,7,7], float[4,2,3,3])',
    'FusedGemm <activation = "Tanh", transB = 1> (float[2,3], float[5,3])',
    "FusedMatMul <transA = 1, transBatchB = 1> (float[2,4,3], float[4,2,5])",
    "DynamicQuantizeMatMul(float[2,4], int8[4,3], s)",
    "MatMulIntegerToFloat(uint8[2,4], int8[4,3], s, s)",
    "QGemm(uint8[2,4], s, z, uint8[4,3], s, z)",
    "QLinearConv <channels_last = 1> (uint8[1,7,6,2], s, z, uint8[4,2,3,3], s, z, s, z)",
    "QLinearAdd(uint8[2,1], s, z, uint8[3], s, z, s, z)",
    "QLinearMul(uint8[2,1], s, z, uint8[3], s, z, s, z)",
    "QLinearSigmoid(uint8[2,3], s, z, s, z)",
    "QLinearLeakyRelu(uint8[2,3], s, z, s, z)",
    "QLinearSoftmax <opset = 13> (uint8[2,3], s, z, s, z)",
    "QLinearConcat <axis = 1> (s, z, uint8[2,3], s, z, uint8[2,4], s, z)",
    "QLinearWhere(bool[4,1], uint8[3], s, z, uint8[1], s, z, s, z)",
    "QLinearAveragePool <kernel_shape = [2, 2]> (uint8[1,2,5,5], s, z, s, z)",
    "QLinearGlobalAveragePool <channels_last = 1> (uint8[1,5,5,2], s, z, s, z)",
    "NhwcMaxPool <kernel_shape = [2, 2]> (uint8[1,5,4,2])",
    "QuantizeLinear(float[2,3], s, z)",
    "DequantizeLinear(uint8[2,3], s, z)",
    ".LayerNormalization <axis = 1> (float[2,3,8], float[3,8]) -> y, mean, deviation",
    ".SimplifiedLayerNormalization(float[2,3,8], float[8])",
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: re.search(r"\w+", case)[0])
def test_planned_size_is_what_the_kernel_writes(ws, case):
    inputs = []

    def declare(match):
        inputs.append(f"{match[0]} in{len(inputs)}")
        return f"in{len(inputs) - 1}"

    call, _, outputs = re.sub(r"\w+\[[\d,]+\]", declare, case).partition(" -> ")
    call = call[1:] if call.startswith(".") else "com.microsoft." + call
    constants = {
        "s": np.float32(0.1),
        "z": np.uint8(100),
        "five": np.int32([5]),
        "six": np.int32(6),
    }
    model = parse(
        f"({', '.join(inputs)}) => (float[] y) {{ {outputs or 'y'} = {call} }}", 14, **constants
    )
    # The run refuses a slot that is too small, and reports those that are too large.
    ws.plan(model, "--strict", run=False)
    assert "every slot was filled exactly" in ws.cli("verify", ws.model, ws.output, "--run").stdout


def test_contrib_operators_that_the_data_sizes_are_bounded_on_request(ws):
    model = """(float[5] x, float[3,4] costs) => (float[?] y, int32[?,?] path) {
        y, places, counts = com.microsoft.Unique(x)  path = com.microsoft.DynamicTimeWarping(costs) }"""
    assert ws.plan(model).dynamic() == {"y", "counts", "path"}
    plan = ws.plan(model, "--bound-dynamic")
    assert [plan[name]["shape"] for name in ("y", "places", "path")] == [[5], [5], [2, 7]]
