"""Standard operators that compute."""

import numpy as np

from .draw import Combination, data, floats, indices, ints, makes


@makes("""Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli Ceil Celu Clip Cos Cosh Elu Erf Exp Floor
    Gelu HardSigmoid HardSwish Hardmax Identity IsInf IsNaN LeakyRelu Log LogSoftmax LpNormalization
    MeanVarianceNormalization Mish Neg RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Size Softmax Softplus Softsign Sqrt Tan Tanh ThresholdedRelu""")
def unary(d, op):
    shape = d.shape(1 if op.endswith("max") else 0)
    return Combination(data(*shape, dtype=d.choice(["float32"] * 3 + ["float16"])))


@makes("Not BitwiseNot")
def unary_of_bits(d, op):
    return Combination(data(*d.shape(), dtype="bool" if op == "Not" else "int32"))


@makes("""Add Sub Mul Div Pow Mod Equal Greater GreaterOrEqual Less LessOrEqual And Or Xor BitwiseAnd
    BitwiseOr BitwiseXor BitShift PRelu Max Min Sum Mean Where""")
def broadcasting(d, op):
    shape = d.shape()
    count = d.size(3) if op in ("Max", "Min", "Sum", "Mean") else 2
    is_integer = op.startswith("Bit") or op == "Mod"
    dtype = "bool" if op in ("And", "Or", "Xor") else "uint8" if is_integer else "float32"
    inputs = [data(*d.broadcastable(shape), dtype=dtype) for _ in range(count)]
    if op == "Where":
        inputs.insert(0, data(*d.broadcastable(shape), dtype="bool"))
    return Combination(*inputs, direction="LEFT" if op == "BitShift" else None)


@makes("Cast")
def cast(d, op):
    return Combination(data(*d.shape()), to=d.choice([1, 2, 5, 7, 9, 10, 11]))


@makes("CastLike")
def cast_like(d, op):
    return Combination(data(*d.shape()), data(1, dtype=d.choice(["int8", "float64"])))


@makes("Dropout DynamicQuantizeLinear")
def with_side_outputs(d, op):
    return Combination(data(*d.shape()), outputs=2 if op == "Dropout" else 3)


@makes("QuantizeLinear DequantizeLinear")
def quantize(d, op):
    narrow = d.choice(["uint8", "int8", "int16"])
    x = data(*d.shape(), dtype="float32" if op == "QuantizeLinear" else narrow)
    return Combination(x, data(), d.maybe(data(dtype=narrow)))


@makes("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""")
def reduce(d, op):
    x = data(*d.shape())
    axes, keepdims = d.axes(x.ndim), d.maybe(d.flag())
    if d.flag():
        return Combination(x, axes=axes or None, keepdims=keepdims, opset=12)
    return Combination(x, d.maybe(ints(axes)), keepdims=keepdims, noop_with_empty_axes=d.flag())


@makes("ArgMax ArgMin")
def arg_reduce(d, op):
    x = data(*d.shape(1))
    return Combination(x, axis=d.maybe(d.axis(x.ndim)), keepdims=d.maybe(d.flag()))


@makes("CumSum")
def cumulative(d, op):
    x = data(*d.shape(1))
    return Combination(x, ints(d.axis(x.ndim)), exclusive=d.flag())


@makes("Det")
def determinant(d, op):
    return Combination(data(*d.shape(0, 2), *[d.size()] * 2))


def matmul_shapes(d):
    batch, inner = d.shape(0, 2), d.size()
    a = d.choice([[inner], *[[*d.broadcastable(batch), d.size(), inner]] * 3])
    return a, d.choice([[inner], *[[*d.broadcastable(batch), inner, d.size()]] * 3])


@makes("MatMul MatMulInteger QLinearMatMul")
def matmul(d, op):
    a, b = (
        data(*dims, dtype="float32" if op == "MatMul" else "uint8") for dims in matmul_shapes(d)
    )
    scale = (data(), data(dtype="uint8"))
    return Combination(a, *scale, b, *scale, *scale) if op[0] == "Q" else Combination(a, b)


def gemm_operands(d, dtype="float32"):
    (m, k, n), flips = d.sizes(3), {"transA": d.flag(), "transB": d.flag()}
    a, b = data(m, k, dtype=dtype), data(k, n, dtype=dtype)
    return a.T if flips["transA"] else a, b.T if flips["transB"] else b, flips


@makes("Gemm")
def gemm(d, op):
    a, b, flips = gemm_operands(d)
    return Combination(a, b, d.maybe(data(1)), **flips)


@makes("Einsum")
def einsum(d, op):
    sizes, batch = dict(zip("abcD", d.sizes(4), strict=True)), d.maybe(d.sizes(d.size(2), 3))
    terms = ["".join(d.sample("abcD", d.size(3))) for _ in range(d.size(3))]
    shapes = [[d.choice([1, *[sizes[label]] * 3]) for label in term] for term in terms]
    used = sorted(set("".join(terms)))
    result = "".join(d.sample(used, d.randint(0, len(used))))
    if batch:
        terms, result = ["..." + term for term in terms], "..." + result
        shapes = [[d.choice([1, dim]) for dim in batch] + shape for shape in shapes]
    equation = ",".join(terms) + d.choice(["", " -> " + result, "->" + result])
    return Combination(*(data(*shape) for shape in shapes), equation=equation)


@makes("BatchNormalization InstanceNormalization GroupNormalization LRN")
def channel_norm(d, op):
    x = data(d.size(), 4, *d.sizes(2))
    if op == "BatchNormalization":
        trains = d.flag()
        return Combination(x, *[data(4)] * 4, training_mode=trains, outputs=1 + 2 * trains)
    if op == "LRN":
        return Combination(x, size=3)
    return Combination(x, data(4), data(4), num_groups=2 if op[0] == "G" else None)


@makes("LayerNormalization SimplifiedLayerNormalization RMSNormalization")
def layer_norm(d, op):
    x = data(*d.sizes(d.size(4)), dtype=d.choice(["float32", "float16"]))
    axis = d.axis(x.ndim)
    outputs, opset = {"L": (3, d.choice([16, 21])), "S": (2, 16), "R": (1, 23)}[op[0]]
    scale = data(*x.shape[axis:], dtype=x.dtype)
    return Combination(x, scale, axis=axis, outputs=d.size(outputs), opset=opset)


@makes("RNN GRU LSTM")
def recurrent(d, op):
    direction = d.choice([None, "reverse", "bidirectional"])
    passes, (width, hidden) = 2 if direction == "bidirectional" else 1, d.sizes(2)
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    inputs = data(*d.sizes(2), width), data(passes, rows, width), data(passes, rows, hidden)
    outputs = 3 if op == "LSTM" else 2
    return Combination(*inputs, direction=direction, hidden_size=hidden, outputs=outputs)


@makes("Attention")
def attention(d, op):
    batch, kv_heads, group, queries, keys, size, value_size, past = d.sizes(8, 3)
    shapes = [
        (kv_heads * group, queries, size),
        (kv_heads, keys, size),
        (kv_heads, keys, value_size),
    ]
    is_flat = d.flag()
    qkv = [data(batch, n, h * s) if is_flat else data(batch, h, n, s) for h, n, s in shapes]
    heads = {"q_num_heads": kv_heads * group, "kv_num_heads": kv_heads} if is_flat else {}
    caches = [None, *(data(batch, kv_heads, past, s) for s in (size, value_size))] * d.flag()
    return Combination(*qkv, *caches, **heads, outputs=d.choice([1, 3, 4]), opset=23)


@makes("RotaryEmbedding")
def rotary(d, op):
    batch, heads, length, half = d.sizes(4, 3)
    x = d.choice([data(batch, heads, length, 2 * half), data(batch, length, 2 * half * heads)])
    return Combination(x, *[data(batch, length, half)] * 2, num_heads=heads, opset=23)


@makes("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d, op):
    batch, classes, *rest = d.sizes(d.randint(2, 4))
    reduction = d.choice([None, "none", "sum"])
    return Combination(data(batch, classes, *rest), indices(batch, *rest), reduction=reduction)


@makes("Multinomial")
def multinomial(d, op):
    return Combination(data(*d.sizes(2)), sample_size=d.maybe(d.size()), dtype=d.maybe(7))


@makes("RandomNormal RandomUniform")
def random_of_shape(d, op):
    return Combination(shape=d.sizes(d.size(3)), dtype=d.maybe(11))


@makes("Range")
def number_range(d, op):
    start, limit, delta = d.randint(-9, 9), d.randint(-30, 30), d.choice([-3, -1, 1, 2, 7])
    if d.flag():
        return Combination(*(ints(n) for n in (start, limit, delta)))
    unit = d.choice([0.1, 0.3, 1 / 3, 0.7])
    return Combination(*(floats(np.float32(n) * unit) for n in (start, limit, delta)))


@makes("HannWindow HammingWindow BlackmanWindow")
def signal_window(d, op):
    return Combination(ints(d.randint(2, 20)), output_datatype=d.maybe(11))


@makes("MelWeightMatrix")
def mel_weights(d, op):
    return Combination(ints(d.size()), ints(d.randint(8, 33)), ints(8000), floats(0), floats(3000))


@makes("DFT")
def dft(d, op):
    x = data(*d.sizes(d.randint(2, 3), 9), d.size(2))
    length, axis = d.maybe(ints(d.size(12))), d.maybe(d.choice([-2, *range(1, x.ndim - 1)]))
    inverse = d.flag()
    kind = {"onesided": d.flag() if x.shape[-1] == 1 + inverse else 0, "inverse": inverse}
    if d.flag():
        return Combination(x, length, axis=axis, **kind, opset=17)
    return Combination(x, length, axis and ints(axis), **kind)


@makes("STFT")
def stft(d, op):
    frame = d.randint(2, 9)
    signal = data(d.size(2), frame + d.randint(0, 20), 1)
    sizing = d.choice([(data(frame), None), (None, ints(frame)), (data(frame), ints(frame))])
    return Combination(signal, ints(d.size()), *sizing, onesided=d.maybe(d.flag()))
