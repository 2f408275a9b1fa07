"""Fused attention is written out so that it can be split, and then gives what its kernel gives."""

import memplan
import numpy as np
import pytest
from support.compiling import compile_and_compare, memory_for
from support.serving import floats
from support.workspace import parse

pytestmark = [pytest.mark.in_process, pytest.mark.long, pytest.mark.unsanitized]

MULTI_HEAD, PROJECTED = "com.microsoft.MultiHeadAttention", "com.microsoft.Attention"
CONSTANTS = {"matrix": floats(16, 48) / 4, "biases": floats(48)}
CASES = [
    "Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v)",
    "Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1, scale = 0.1>(q, k, v)",
    f"{MULTI_HEAD}<num_heads = 2>(q, k, v, biases, mask)",
    f'{MULTI_HEAD}<num_heads = 2, unidirectional = 1>(q, k, v, "", mask)',
    f'{MULTI_HEAD}<num_heads = 2, mask_filter_value = -2.0>(q, k, v, "", lengths)',
    f"{PROJECTED}<num_heads = 2>(q, matrix, biases, mask)",
    f"{PROJECTED}<num_heads = 4, unidirectional = 1>(q, matrix, biases, lengths)",
]


def request(seq, length):
    mask = (np.arange(seq) < length).astype(np.int32)
    return {"q": floats(1, seq, 16), "mask": mask[None], "lengths": np.int32([length])}


@pytest.mark.parametrize("call", CASES)
def test_attention_in_pieces_gives_the_fused_kernels_values(ws, call):
    model = parse(
        f"""(float[1, seq, 16] q, int32[1, seq] mask, int32[1] lengths) => (float[1, seq, 16] y) {{
        k = Sin(q)  v = Cos(q)  y = {call} }}""",
        23,
        **{name: value for name, value in CONSTANTS.items() if name in call},
    )
    dims = {"seq": (1, 1024)}
    memory = memory_for(ws, model, 0.5, dims=dims)
    requests = [request(1, 1), request(7, 3), request(701, 1), request(1024, 1000)]
    bill, _ = compile_and_compare(ws, model, requests, dims=dims, memory=memory)
    assert bill.is_split
    assert bill.arena_bytes + bill.scratch_bytes <= 1024 * 1024 * 4  # The scores of one head.


def test_queries_whose_keys_are_all_masked_get_what_the_kernel_gives_them(ws):
    model = parse(
        f"""(float[1, seq, 16] q, float[1, 1, seq, seq] bias, int32[1] lengths) => (float[1, seq, 16] y) {{
        y = {MULTI_HEAD}<num_heads = 4, unidirectional = 1>(q, q, q, "", lengths, bias) }}"""
    )
    requests = []
    for padding in (-1e4, np.finfo("f").min, -np.inf):
        bias = np.zeros((1, 1, 1000, 1000), "f")
        bias[..., :10] = padding
        requests.append({"q": floats(1, 1000, 16), "bias": bias, "lengths": np.int32([900])})
    bill, session = compile_and_compare(ws, model, requests, dims={"seq": (1, 1024)})
    assert bill.is_split
    with pytest.raises(memplan.MemplanError):
        session.run(None, requests[0] | {"lengths": np.int32([-1])})
