"""ONNX Runtime's own operators that have a CPU kernel."""

from .draw import Combination, data, indices, ints, makes
from .math import gemm_operands, matmul_shapes
from .windows import conv_operands, image

OWN = "com.microsoft"
SCALE = (data(), data(dtype="uint8"))


def channels_last(x):
    return x.transpose(0, *range(2, x.ndim), 1)


@makes("Gelu FastGelu QuickGelu ScaledSiLU SampleOp Trilu", OWN)
def unary(d, op):
    return Combination(data(*d.sizes(d.randint(2, 4))))


@makes("Inverse", OWN)
def inverse(d, op):
    return Combination(data(*d.sizes(d.flag()), *[d.size()] * 2))


@makes(
    "BiasGelu SkipLayerNormalization SkipSimplifiedLayerNormalization GatedRMSNorm GatedAdd", OWN
)
def along_last_axis(d, op):
    x = data(*d.sizes(3))
    row = data(x.shape[-1])
    others = {"BiasGelu": [row], "GatedRMSNorm": [row, x], "GatedAdd": [x, x[..., :1]]}
    return Combination(x, *others.get(op, [x, row]))


@makes("MurmurHash3", OWN)
def murmur(d, op):
    return Combination(indices(*d.sizes(2), dtype="int32"), positive=d.maybe(d.flag()))


@makes("FusedConv QLinearConv", OWN)
def conv(d, op):
    x, weights, window = conv_operands(d, "float32" if op == "FusedConv" else "uint8")
    if op == "FusedConv":
        return Combination(x, weights, activation="Relu", **window)
    is_last = d.flag()
    x = channels_last(x) if is_last else x
    return Combination(x, *SCALE, weights, *SCALE, *SCALE, channels_last=is_last, **window)


@makes("NhwcMaxPool QLinearAveragePool QLinearGlobalAveragePool MaxpoolWithMask", OWN)
def pool(d, op):
    x, is_last = image(d, d.size(), 2, "uint8"), d.flag()
    window = d.window(2, dilates=op == "NhwcMaxPool")
    if op == "MaxpoolWithMask":
        return Combination(data(*x.shape), data(*x.shape, dtype="int32"), **window)
    window["ceil_mode"] = d.flag()
    if op == "NhwcMaxPool":
        return Combination(channels_last(x), **window)
    inputs = (channels_last(x) if is_last else x, *SCALE, *SCALE)
    return Combination(*inputs, channels_last=is_last, **({} if "Global" in op else window))


@makes("FusedMatMul TransposeMatMul", OWN)
def fused_matmul(d, op):
    (a, b), flips = matmul_shapes(d), {"transA": d.flag(), "transB": d.flag()}
    a, b = (
        data(*dims[:-2], *dims[-2:][:: -1 if flip else 1])
        for dims, flip in zip((a, b), flips.values(), strict=True)
    )
    return Combination(a, b, **flips)


@makes("DynamicQuantizeMatMul MatMulIntegerToFloat MatMulInteger16", OWN)
def integer_matmul(d, op):
    a, b = matmul_shapes(d)
    if op == "MatMulInteger16":
        return Combination(data(*a, dtype="int16"), data(*b, dtype="int16"))
    if op == "DynamicQuantizeMatMul":
        return Combination(data(*a), data(*b, dtype="int8"), data())
    return Combination(data(*a, dtype="uint8"), data(*b, dtype="int8"), data(), data())


@makes("FusedGemm QGemm", OWN)
def gemm(d, op):
    a, b, flips = gemm_operands(d, "uint8" if op == "QGemm" else "float32")
    if op == "FusedGemm":
        return Combination(a, b, activation="Relu", **flips)
    return Combination(a, *SCALE, b, *SCALE, *[None, *SCALE] * d.flag(), **flips)


@makes("MatMulNBits", OWN)
def low_bit_matmul(d, op):
    blocks, columns = d.sizes(2, 3)
    inputs = data(*d.sizes(d.size(2)), 32 * blocks), data(columns, blocks, 16, dtype="uint8")
    return Combination(*inputs, data(columns, blocks), K=32 * blocks, N=columns, block_size=32)


@makes("QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu DequantizeLinear", OWN)
def quantized(d, op):
    shape = d.sizes(d.size(3))
    count = 2 if op in ("QLinearAdd", "QLinearMul") else 1
    operands = [data(*d.broadcastable(shape), dtype="uint8") for _ in range(count)]
    inputs = [each for x in operands for each in (x, *SCALE)]
    return Combination(*inputs, *(SCALE if op[0] == "Q" else ()))


@makes("Attention", OWN)
def attention(d, op):
    batch, length, width, heads, size, past = d.sizes(6, 4)
    inputs = data(batch, length, width), data(width, 3 * heads * size), data(3 * heads * size)
    cache = [None, data(2, batch, heads, past, size)] * d.flag()
    return Combination(*inputs, *cache, num_heads=heads, outputs=2 if cache else d.size(2))


@makes("MultiHeadAttention", OWN)
def multi_head_attention(d, op):
    batch, queries, keys, heads, size, value_size, past = d.sizes(7, 4)
    is_by_head = d.flag()
    key_value = [
        data(batch, heads, keys, each) if is_by_head else data(batch, keys, heads * each)
        for each in (size, value_size)
    ]
    caches = [None] * 3 + [data(batch, heads, past, each) for each in (size, value_size)]
    inputs = data(batch, queries, heads * size), *key_value, *caches * d.flag()
    return Combination(*inputs, num_heads=heads, outputs=d.choice([1, 3, 4]))


@makes("GroupQueryAttention", OWN)
def group_query_attention(d, op):
    (length, heads, group), past, spare = d.sizes(3, 3), d.randint(0, 4), d.choice([0, 9])
    widths = [8 * heads * group, 8 * heads, 8 * heads]
    qkv = d.choice(
        [[data(1, length, w) for w in widths], [data(1, length, sum(widths)), None, None]]
    )
    cache = data(1, heads, past + spare, 8)
    lengths = ints([past + length - 1], "int32"), ints(past + length, "int32")
    counts = {"num_heads": heads * group, "kv_num_heads": heads}
    return Combination(*qkv, cache, cache, *lengths, outputs=3, **counts)


@makes("RotaryEmbedding MRotaryEmbedding", OWN)
def rotary(d, op):
    batch, length, heads = d.sizes(3)
    x = d.choice([data(batch, length, heads * 6), data(batch, heads, length, 6)])
    if op == "RotaryEmbedding":
        return Combination(x, indices(batch, length), data(9, 3), data(9, 3))
    return Combination(x, indices(3, batch, length), *[data(9, 3)] * 2, mrope_section=[1, 1, 1])


@makes("LinearAttention", OWN)
def linear_attention(d, op):
    batch, length, query_heads, heads, key_size, value_size = d.sizes(6, 4)
    widths = query_heads * key_size, heads * key_size, heads * value_size
    return Combination(
        *(data(batch, length, width) for width in widths),
        d.maybe(data(batch, heads, key_size, value_size)),
        q_num_heads=query_heads,
        kv_num_heads=heads,
        update_rule="linear",
        outputs=2,
    )


@makes("LinearAttentionGate", OWN)
def linear_attention_gate(d, op):
    x = data(*d.sizes(3))
    return Combination(x, *[data(x.shape[-1])] * 2, x, outputs=2)


@makes("GatedDeltaNet", OWN)
def gated_delta_net(d, op):
    batch, length, heads, group, key_size, value_size = d.sizes(6, 3)
    tokens = d.choice([[batch, length], [batch * length]])
    limits = ints(range(0, batch * length + 1, length), "int32") if len(tokens) == 1 else None
    qkv = [data(*tokens, heads, key_size)] * 2 + [data(*tokens, heads * group, value_size)]
    packed = [data(*tokens, heads * (2 * key_size + group * value_size)), None, None]
    gates = [data(*tokens, heads * group)] * 2
    state = d.maybe(data(batch, heads * group, value_size, key_size))
    return Combination(*d.choice([qkv, packed]), d.maybe(limits), *gates, state, outputs=2)


@makes("CausalConvWithState VarlenCausalConvWithState", OWN)
def causal_conv(d, op):
    (batch, channels, length, taps), dilation, is_last = d.sizes(4), d.size(3), d.flag()
    weights, common = data(channels, 1, taps), {"dilation": dilation, "outputs": 2}
    if op.startswith("Varlen"):
        limits = ints(range(0, batch * length + 1, length), "int32")
        state = data(batch, channels, (taps - 1) * dilation)
        return Combination(data(batch * length, channels), weights, limits, None, state, **common)
    x = data(batch, length, channels) if is_last else data(batch, channels, length)
    return Combination(x, weights, channels_last=is_last, **common)


@makes("BranchwiseRMSNorm HyperConnectionPreMix HyperConnectionPostMix", OWN)
def branches(d, op):
    (rows, count, width), is_flat = d.sizes(3, 6, 2), d.flag()
    streams = data(rows, count * width) if is_flat else data(rows, count, width)
    others = {
        "BranchwiseRMSNorm": [data(count, width)],
        "HyperConnectionPreMix": [data(rows, count)],
        "HyperConnectionPostMix": [data(rows, width), data(rows, count)],
    }[op]
    return Combination(streams, *others, num_branches=count if is_flat else None)


@makes("EngramGate", OWN)
def engram_gate(d, op):
    key = data(*d.sizes(4))
    return Combination(key, key, key[:, :, 0], *[key[0, 0]] * 3, outputs=d.size(2))


@makes("NGramHashMapping", OWN)
def ngram_hashes(d, op):
    longest, heads = d.randint(2, 4), d.size()
    tables = data(longest, dtype="int64"), data((longest - 1) * heads, dtype="int64")
    sizes = {"max_ngram_size": longest, "n_head_per_ngram": heads, "pad_id": 0}
    return Combination(indices(*d.sizes(2)), *tables, outputs=2, **sizes)


@makes("NGramRepeatBlock", OWN)
def ngram_block(d, op):
    batch = d.size()
    return Combination(indices(batch, d.size()), data(batch, d.size()), ngram_size=2)


@makes("CDist", OWN)
def distances(d, op):
    width = d.size()
    return Combination(data(d.size(), width), data(d.size(), width), metric="euclidean")


@makes("CropAndResize", OWN)
def crop_and_resize(d, op):
    count = d.size()
    regions = data(count, 4), indices(count, dtype="int32")
    return Combination(image(d, d.size(), 2), *regions, ints(d.sizes(2), "int32"))


@makes("GridSample", OWN)
def grid_sample(d, op):
    x = image(d, d.size(), 2)
    return Combination(x, data(len(x), *d.sizes(2), 2), mode="bilinear")


@makes("UnfoldTensor", OWN)
def unfold(d, op):
    x = data(*d.sizes(d.size(3), 9))
    return Combination(x, dim=d.maybe(d.axis(x.ndim)), size=d.size(3), step=d.maybe(d.size(3)))


@makes("GatherND", OWN)
def gather_nd(d, op):
    x = data(*d.sizes(d.size(3)))
    return Combination(x, indices(*d.shape(0, 2), d.size(x.ndim)))


@makes("Pad", OWN)
def pad(d, op):
    x = data(*d.sizes(d.size(3)))
    return Combination(x, ints(d.sizes(2 * x.ndim, 3, 0)))


@makes("ExpandDims", OWN)
def expand_dims(d, op):
    x = data(*d.shape())
    return Combination(x, ints(d.axis(x.ndim + 1), "int32"))


@makes("DynamicQuantizeLSTM", OWN)
def quantized_lstm(d, op):
    direction, (width, hidden) = d.choice(["forward", "bidirectional"]), d.sizes(2)
    passes = 1 if direction == "forward" else 2
    weights = [data(passes, rows, 4 * hidden, dtype="uint8") for rows in (width, hidden)]
    scales = [data(passes), data(passes, dtype="uint8")] * 2
    inputs = data(*d.sizes(2), width), *weights, *[None] * 5, *scales
    return Combination(*inputs, direction=direction, hidden_size=hidden, outputs=3)


@makes("QEmbedLayerNormalization", OWN)
def quantized_embedding(d, op):
    tokens, width = indices(*d.sizes(2), dtype="int32"), d.size()
    tables = [data(9, width, dtype="uint8")] * 3 + [data(width, dtype="uint8")] * 2
    scales = [SCALE[0]] * 5 + [SCALE[1]] * 5
    return Combination(tokens, tokens, *tables, tokens, *scales, outputs=2)


@makes("MatMulBnb4", OWN)
def four_bit_matmul(d, op):
    blocks, columns = d.sizes(2, 3)
    weights = data(8 * blocks * columns, dtype="uint8"), data(blocks * columns)
    sizes = {"K": 16 * blocks, "N": columns, "block_size": 16, "quant_type": d.flag()}
    return Combination(data(*d.sizes(d.size(2)), 16 * blocks), *weights, **sizes)


@makes("MoE QMoE", OWN)
def experts(d, op):
    x, count = data(*d.sizes(d.size(2)), 8), d.size(3)
    routes = data(x.size // 8, count)
    if op == "MoE":
        return Combination(x, routes, data(count, 8, 8), None, data(count, 8, 8))
    up, down = ([data(count, n, 8, dtype="uint8"), data(count, n)] for n in (16, 8))
    kind = {"activation_type": "swiglu", "swiglu_fusion": 1, "expert_weight_bits": 8}
    return Combination(x, routes, *up, None, *down, **kind)


@makes("DecoderMaskedMultiHeadAttention", OWN)
def masked_attention(d, op):
    batch, heads, past, spare = d.sizes(4, 3)
    qkv, caches = [data(batch, 1, heads * 8)] * 3, [data(batch, heads, past + spare, 8)] * 2
    inputs = *qkv, None, None, *caches, ints([past], "int32")
    return Combination(*inputs, num_heads=heads, past_present_share_buffer=1, outputs=3)


@makes("WordConvEmbedding", OWN)
def word_embedding(d, op):
    filters, window, width = d.sizes(3, 4)
    words = data(d.size(), window + d.size(), dtype="int32")
    return Combination(words, data(filters, 1, window, width), data(filters), data(3, width))


@makes("MoEGroupRouter", OWN)
def group_router(d, op):
    groups, width = d.randint(1, 3), d.size()
    experts = groups * d.randint(2, 4)
    inputs = d.choice(
        [
            (data(*d.sizes(d.size(2)), experts), data(experts)),
            (data(d.size(), width), data(experts), data(experts, width)),
        ]
    )
    return Combination(*inputs, top_k=1, n_group=groups, topk_group=1)


@makes("VarlenNGramHashMapping", OWN)
def packed_ngram_hashes(d, op):
    longest, heads, batch = d.randint(2, 4), d.size(), d.size()
    tables = data(longest, dtype="int64"), data((longest - 1) * heads, dtype="int64")
    limits = ints(range(0, 2 * batch + 1, 2), "int32")
    sizes = {"max_ngram_size": longest, "n_head_per_ngram": heads, "pad_id": 0}
    return Combination(indices(2 * batch), *tables, limits, outputs=2, **sizes)


@makes("AttnLSTM", OWN)
def attention_lstm(d, op):
    direction = d.choice(["forward", "bidirectional"])
    passes = 1 if direction == "forward" else 2
    length, batch, width, hidden, depth, steps, memory = d.sizes(7, 4)
    cell = data(passes, 4 * hidden, width + memory), data(passes, 4 * hidden, hidden)
    attention = data(passes, hidden, depth), data(passes, memory, depth), data(passes, depth)
    inputs = data(length, batch, width), *cell, *[None] * 5, *attention, data(batch, steps, memory)
    return Combination(*inputs, direction=direction, hidden_size=hidden, outputs=3)
