"""Seeded random networks with a peak worth splitting. Each is valid from its smallest size on."""

import random

import numpy as np
from support.workspace import parse


class Network:
    def __init__(self, seed, opsets):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.random.choice(opsets)
        self.lines, self.constants = [], {}

    def one_of(self, *choices):
        return self.random.choice(choices)

    def add(self, op, *inputs, **attributes):
        listed = ", ".join(
            f"{name} = {value}".replace("'", '"') for name, value in attributes.items()
        )
        self.lines.append(
            f"v{len(self.lines)} = {op} {f'<{listed}>' if listed else ''} ({', '.join(inputs)})"
        )
        return f"v{len(self.lines) - 1}"

    def constant(self, values, dtype=np.int64):
        self.constants[f"c{len(self.constants)}"] = np.asarray(values, dtype)
        return list(self.constants)[-1]

    def weights(self, *shape, fan_in=1):
        return self.constant(self.numbers.standard_normal(shape) / fan_in**0.5, np.float32)

    def with_lists(self, op, data, since, attributes=None, **lists):
        """The lists are attributes before opset `since`, and operands from then on."""
        if self.opset < since:
            return self.add(op, data, **lists, **attributes or {})
        return self.add(op, data, *map(self.constant, lists.values()), **attributes or {})

    def model(self, signature, last):
        text = "\n".join([*self.lines, f"y = Identity({last})"])
        return parse(f"{signature} {{ {text} }}", self.opset, **self.constants)


class Cnn(Network):
    def __init__(self, seed):
        super().__init__(seed, [9, 10, 11, 13, 17, 19])
        self.top = {
            "n": self.one_of(1, 1, 2),
            "h": self.random.randint(40, 70),
            "w": self.random.randint(24, 50),
        }
        self.channels = 3
        x = self.quantized("x") if self.opset >= 13 and seed % 3 == 0 else self.convolve("x", 24)
        layers = [
            self.conv,
            self.conv,
            self.depthwise,
            self.pool,
            self.residual,
            self.branches,
            self.pad,
            self.upsample,
            self.normalize,
            self.subsample,
        ]
        for _ in range(self.random.randint(2, 6)):
            x = self.random.choice(layers)(x)
        self.graph = self.model(
            "(float[n, 3, h, w] x) => (float[?, 2, ?, ?] y)", self.convolve(x, 2)
        )

    def window(self, keeps_size, may_dilate=True):
        kernel = [self.one_of(1, 2, 3, 3, 5) for _ in range(2)]
        strides = [1, 1] if keeps_size else [self.one_of(1, 1, 2, 3) for _ in range(2)]
        if self.random.random() < 0.3 and all(k >= s for k, s in zip(kernel, strides, strict=True)):
            return {
                "kernel_shape": kernel,
                "strides": strides,
                "auto_pad": self.one_of('"SAME_UPPER"', '"SAME_LOWER"'),
            }
        dilations = [self.one_of(1, 1, 2) if may_dilate else 1 for _ in range(2)]
        totals = [(k - 1) * d for k, d in zip(kernel, dilations, strict=True)]
        before = [self.random.randint(0, total) for total in totals]
        pads = before + [total - pad for total, pad in zip(totals, before, strict=True)]
        return {"kernel_shape": kernel, "strides": strides, "pads": pads} | (
            {"dilations": dilations} if may_dilate else {}
        )

    def convolve(self, x, channels, group=1, keeps_size=True):
        window = self.window(keeps_size)
        shape = [channels, self.channels // group, *window["kernel_shape"]]
        self.channels = channels
        x = self.add(
            "Conv",
            x,
            self.weights(*shape, fan_in=np.prod(shape[1:])),
            self.weights(channels),
            group=group,
            **window,
        )
        return self.add(self.one_of("Tanh", "LeakyRelu", "Softsign"), x)

    def conv(self, x):
        return self.convolve(x, self.one_of(8, 24, 48), self.one_of(1, 1, 2), keeps_size=False)

    def depthwise(self, x):
        return self.convolve(x, self.channels, self.channels, keeps_size=False)

    def pool(self, x):
        op, window = self.one_of("MaxPool", "AveragePool"), self.window(False, may_dilate=False)
        if self.opset >= 10 and "pads" in window:
            window["ceil_mode"] = self.one_of(0, 1)
        if op == "AveragePool":
            window["count_include_pad"] = self.one_of(0, 1)
        return self.add(op, x, **window)

    def residual(self, x):
        channels = self.channels
        return self.add(self.one_of("Add", "Mul"), x, self.convolve(self.convolve(x, 48), channels))

    def branches(self, x):
        channels, parts = self.channels, []
        for _ in range(2):
            self.channels = channels
            parts.append(self.convolve(self.convolve(x, 32), 8))
        self.channels = 16
        return self.add("Concat", *parts, axis=1)

    def pad(self, x):
        mode = self.one_of("constant", "edge", "reflect")
        if mode == "reflect":  # It needs more than a pixel.
            x = self.with_lists("Pad", x, 11, pads=[0, 0, 1, 1, 0, 0, 2, 2])
        amounts = [self.random.randint(0, 3) for _ in range(4)]
        return self.with_lists(
            "Pad", x, 11, {"mode": f'"{mode}"'}, pads=[0, 0, *amounts[:2], 0, 0, *amounts[2:]]
        )

    def upsample(self, x):
        if self.opset < 11 or self.random.random() < 0.3:
            kernel, pad = self.one_of((2, 0), (3, 1), (4, 1))
            weights = self.weights(self.channels, 8, kernel, kernel, fan_in=self.channels)
            self.channels = 8
            return self.add(
                "ConvTranspose",
                x,
                weights,
                strides=[2, 2],
                pads=[pad] * 4,
                output_padding=[self.one_of(0, 1), 0],
            )
        mode = self.one_of("nearest", "linear", "cubic")
        coordinates = self.one_of("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
        scales = self.constant([1, 1, self.one_of(2, 3, 1.5), 2], np.float32)
        return self.add(
            "Resize",
            x,
            self.constant([], np.float32),
            scales,
            mode=f'"{mode}"',
            coordinate_transformation_mode=f'"{coordinates}"',
            nearest_mode=self.one_of('"floor"', '"round_prefer_floor"'),
        )

    def normalize(self, x):
        if self.random.random() < 0.4:
            return self.add("Mul", x, self.add("Sigmoid", self.add("GlobalAveragePool", x)))
        operands = [self.weights(self.channels) for _ in range(3)]
        return self.add(
            "BatchNormalization", x, *operands, self.constant([0.5] * self.channels, np.float32)
        )

    # Only for the input: the last bit of a computed value could move it by a whole step.
    def quantized(self, x):
        one, zero = self.constant(1, np.float32), self.constant(9, np.uint8)
        levels = self.add("QuantizeLinear", x, one, zero)
        weights = self.constant(self.numbers.integers(0, 9, (32, self.channels, 3, 3)), np.uint8)
        scales = self.constant(self.numbers.uniform(0.01, 0.02, 32), np.float32)
        levels = self.add(
            "QLinearConv",
            levels,
            one,
            zero,
            weights,
            scales,
            self.constant([4] * 32, np.uint8),
            one,
            zero,
            pads=[1] * 4,
        )
        self.channels = 32
        return self.add("DequantizeLinear", levels, scales, axis=1)

    def subsample(self, x):
        if self.opset < 10:
            return x
        x = self.with_lists("Pad", x, 11, pads=[0, 0, 1, 1, 0, 0, 0, 0])
        return self.with_lists(
            "Slice", x, 10, starts=[1, 0], ends=[2**62, -1], axes=[2, 3], steps=[2, 1]
        )


class Transformer(Network):
    WIDTH, HEADS = 32, 4

    def __init__(self, seed):
        super().__init__(seed, [11, 13, 14, 17, 20, 23])
        self.top = {"n": self.one_of(1, 1, 3), "t": self.random.randint(70, 200)}
        x = "x"
        for _ in range(self.random.randint(1, 3)):
            x = self.add(
                "Add",
                x,
                self.one_of(self.mlp, self.attention, self.fused_attention)(self.normalize(x)),
            )
        self.graph = self.model(
            "(float[n, t, 32] x, float[n, 1, t, t] mask) => (float[n, t, 32] y)", x
        )

    def normalize(self, x):
        gain = self.weights(self.WIDTH)
        if self.opset >= 17:
            return self.add("LayerNormalization", x, gain)
        if self.random.random() < 0.5:
            return self.add("com.microsoft.SkipLayerNormalization", x, "x", gain)
        return self.add("Mul", self.add("Sub", x, self.add("ReduceMean", x, axes=[-1])), gain)

    def shape_like(self, x, *last):
        leading = self.add("Gather", self.add("Shape", x), self.constant([0, 1]))
        return self.add("Concat", leading, self.constant(last), axis=0)

    def project(self, x, inner, outer):
        if self.random.random() < 0.6:
            return self.add("MatMul", x, self.weights(inner, outer, fan_in=inner))
        rows = self.add(
            "Gemm",
            self.add("Flatten", x, axis=2),
            self.weights(outer, inner, fan_in=inner),
            self.weights(outer),
            transB=1,
        )
        return self.add("Reshape", rows, self.shape_like(x, outer))

    def mlp(self, x):
        hidden = self.project(x, self.WIDTH, 256)
        gated = self.add("Mul", hidden, self.add("Sigmoid", hidden))
        return self.project(
            self.one_of(gated, self.add("com.microsoft.BiasGelu", gated, self.weights(256))),
            256,
            self.WIDTH,
        )

    def heads(self, x, count):
        projected = self.project(x, self.WIDTH, count * 8)
        return self.add(
            "Transpose",
            self.add("Reshape", projected, self.shape_like(x, count, 8)),
            perm=[0, 2, 1, 3],
        )

    def repeated_heads(self, x):
        spread = self.add(
            "Expand",
            self.with_lists("Unsqueeze", self.heads(x, 2), 13, axes=[2]),
            self.constant([1, 1, 2, 1, 1]),
        )
        return self.add("Reshape", spread, self.constant([0, self.HEADS, -1, 8]))

    def merged(self, heads):
        return self.add(
            "Reshape", self.add("Transpose", heads, perm=[0, 2, 1, 3]), self.constant([0, 0, -1])
        )

    def attention(self, x):
        keys, values = (
            self.one_of(self.repeated_heads, lambda x: self.heads(x, self.HEADS))(x)
            for _ in range(2)
        )
        scores = self.add(
            "MatMul", self.heads(x, self.HEADS), self.add("Transpose", keys, perm=[0, 1, 3, 2])
        )
        return self.merged(
            self.add("MatMul", self.add("Softmax", self.add("Add", scores, "mask"), axis=3), values)
        )

    # Its bias is as large as the scores, so that the operator is at the peak.
    def fused_attention(self, x):
        bias = self.add("Mul", "mask", self.weights(self.HEADS, 1, 1))
        if self.opset < 23:
            projections = [self.project(x, self.WIDTH, self.WIDTH) for _ in range(3)]
            return self.add(
                "com.microsoft.MultiHeadAttention",
                *projections,
                '""',
                '""',
                bias,
                num_heads=self.HEADS,
                unidirectional=self.one_of(0, 1),
            )
        count, is_causal = self.one_of(2, 4), self.one_of(0, 1)
        if self.random.random() < 0.5:
            return self.merged(
                self.add(
                    "Attention",
                    self.heads(x, self.HEADS),
                    self.heads(x, count),
                    self.heads(x, count),
                    bias,
                    is_causal=is_causal,
                )
            )
        # ONNX Runtime's inference refuses this form unless it knows the widths.
        projections = [
            self.add("MatMul", x, self.weights(self.WIDTH, 8 * heads, fan_in=self.WIDTH))
            for heads in (self.HEADS, count, count)
        ]
        return self.add(
            "Attention",
            *projections,
            bias,
            is_causal=is_causal,
            q_num_heads=self.HEADS,
            kv_num_heads=count,
        )
