"""Each operator is put at the peak with one long axis, along which it must or must not be cut."""

import re

import numpy as np
import onnx
import pytest
from support.serving import floats
from support.splitting import assert_equivalent, split
from support.workspace import parse

pytestmark = [pytest.mark.long, pytest.mark.unsanitized]

BYTES = np.random.default_rng(0).integers(0, 9, 4096, np.uint8)
CONSTANTS = {
    "vector": floats(16),
    "matrix": floats(16, 16),
    "filters": floats(16, 16, 3, 3),
    "halves": floats(16, 8, 3, 3),
    "qkv": floats(16, 48),
    "qkv_bias": floats(48),
    "variance": np.ones(16, "f"),
    "row_scales": np.full(16, 0.25, "f"),
    "one": np.float32(1),
    "zero": np.uint8(9),
    "levels": BYTES[:256].reshape(16, 16),
    "level_filters": BYTES[:2304].reshape(16, 16, 3, 3),
    "nibbles": BYTES[:128].reshape(16, 1, 8),
    "last": np.int64([-1]),
    "short_axes": np.int64([1, 3]),
    "picks": np.int64([3, 1] * 8),
    "doubled": np.float32([1, 1, 2, 2]),
    "frame": np.int64([0, 0, 2, 1, 0, 0, 3, 0]),
}
QUANTIZE = "q = QuantizeLinear(big, one, zero)"

# The operator reads [n, 16, h, 16], or with "rows" [n, h, 16], and these of n and h can be cut.
CASES = {
    "z = ArgMax<axis = 3>(big)": "nh",
    "z = Attention(big, big, big)": "nh",
    "z = Attention<is_causal = 1>(big, big, big)": "n",
    "z = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], dilations = [1, 1]>(big)": "nh",
    "z = BatchNormalization(big, vector, vector, vector, variance)": "nh",
    "z = Conv<pads = [2, 2, 2, 2], dilations = [2, 2], group = 2>(big, halves, vector)": "nh",
    "z = ConvTranspose<strides = [3, 1], pads = [1, 1, 0, 1]>(big, filters)": "nh",
    "z = DepthToSpace<blocksize = 2>(big)": "nh",
    "z = Gather<axis = 3>(big, picks)": "nh",
    "z = GroupNormalization<num_groups = 2>(big, vector, vector)": "n",
    "z = Hardmax<axis = 2>(big)": "n",
    "z = InstanceNormalization(big, vector, vector)": "n",
    "z = LRN<size = 3>(big)": "nh",
    "z = LayerNormalization(big, vector)": "nh",
    "z = LpNormalization(big)": "nh",
    "z = LpPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(big)": "nh",
    'z = Pad<mode = "edge">(big, frame)': "nh",
    'z = Pad<mode = "wrap">(big, frame)': "n",
    "z = Pad(big, frame, one)": "nh",
    "z = RMSNormalization(big, vector)": "nh",
    "z = ReduceMean(big, last)": "nh",
    'z = Resize<mode = "cubic">(big, "", doubled)': "nh",
    'z = Resize<mode = "linear", antialias = 1>(big, "", doubled)': "nh",
    'z = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(big, "", doubled)': "n",
    'z = Resize(big, "", doubled)': "nh",
    "z, rest = Split<axis = 3, num_outputs = 2>(big)": "nh",
    "z = com.microsoft.FastGelu(big, vector)": "nh",
    'z = com.microsoft.FusedConv<activation = "Relu", pads = [1, 1, 1, 1]>(big, filters, vector, big)': "nh",
    "z = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(big, matrix)": "nh",
    "z = com.microsoft.MatMulNBits<K = 16, N = 16, bits = 4, block_size = 16>(big, nibbles, row_scales)": "nh",
    f"{QUANTIZE} z = ConvInteger<pads = [1, 1, 1, 1]>(q, level_filters, zero)": "nh",
    f"{QUANTIZE} z = MatMulInteger(q, levels, zero, zero)": "nh",
    f"{QUANTIZE} z = QLinearMatMul(q, one, zero, levels, one, zero, one, zero)": "nh",
    f"{QUANTIZE} z = com.microsoft.MatMulIntegerToFloat(q, levels, one, row_scales, zero)": "nh",
    f"{QUANTIZE} z = com.microsoft.QLinearAdd(q, one, zero, q, one, zero, one, zero)": "nh",
    "rows z = com.microsoft.Attention<num_heads = 2>(big, qkv, qkv_bias)": "n",
    "rows z = com.microsoft.MultiHeadAttention<num_heads = 2>(big, big, big)": "nh",
    'rows z, "", "", sum = com.microsoft.SkipLayerNormalization(big, big, vector)': "nh",
}


def model_for(text):
    """The input and the output are small, so only the operator's tensors are large."""
    has_rows = text.startswith("rows")
    source, spread = ("n, h, 1", floats(16)) if has_rows else ("n, 1, h, 16", floats(16, 1, 1))
    graph = f"""(float[{source}] x) => (float[?, ?, ?{"" if has_rows else ", ?"}] y) {{
        scaled = Mul(x, spread)
        big = Round(scaled)
        {text.removeprefix("rows")}
        numbers = Cast<to = 1>(z)
        y = ReduceL1(numbers, {"last" if has_rows else "short_axes"}) }}"""
    used = {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", graph)}
    return parse(graph, 23, spread=spread * 3, **used)


@pytest.mark.parametrize("axis", "nh")
@pytest.mark.parametrize("text", CASES)
def test_operator_is_cut_along_the_axes_that_it_does_not_mix(ws, text, axis):
    model = model_for(text)
    # RunKernels that refuse an empty tensor get no more pieces than the smallest size has elements.
    low = (
        4
        if re.search(r"= (Attention|GroupNorm|LpNorm|LRN|Batch|Pad<|com.microsoft.Multi)", text)
        else 1
    )
    top = {"n": 1, "h": 5} | {axis: 48}
    flags = " ".join(
        f"--dim={name}={low if name == axis else size}..{size}" for name, size in top.items()
    )
    flags += " --allow=views,inplace --max-extra-work=1"
    lowest = split(ws, model, f"{flags} --budget=1", status=3)
    budget = max(lowest["arena_bytes"], lowest["unsplit_arena_bytes"] // 3)
    split(ws, model, f"{flags} --budget={budget}")

    graph = onnx.load(ws.folder / "split.onnx").graph
    shapes = {info.name: info.type.tensor_type.shape.dim for info in graph.value_info}
    pieces = [shapes[node.output[0]] for node in graph.node if node.output[0].endswith("/z")]
    long_axis = 0 if axis == "n" else len(pieces[0]) - 2 if pieces else 0
    assert (len({dims[long_axis].dim_param for dims in pieces}) > 1) == (axis in CASES[text])
    assert_equivalent(ws, [top | {axis: size} for size in (low, low + 1, low + 2, 29, 48)])
