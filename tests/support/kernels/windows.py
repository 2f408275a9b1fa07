"""Standard operators on images."""

from .draw import Combination, data, floats, indices, ints, makes


def image(d, channels, rank, dtype="float32"):
    return data(d.size(2), channels, *d.sizes(rank, 14), dtype=dtype)


def conv_operands(d, dtype="float32", rank=None):
    rank, group, inputs, outputs = rank or d.size(3), *d.sizes(3, 2)
    window = d.window(rank)
    weights = data(group * outputs, inputs, *window["kernel_shape"], dtype=dtype)
    window["kernel_shape"] = d.maybe(window["kernel_shape"])
    return image(d, group * inputs, rank, dtype), weights, window | {"group": group}


@makes("Conv ConvInteger QLinearConv")
def conv(d, op):
    x, weights, window = conv_operands(d, "float32" if op == "Conv" else "uint8")
    scale = (data(), data(dtype="uint8"))
    inputs = (x, *scale, weights, *scale, *scale) if op[0] == "Q" else (x, weights)
    return Combination(*inputs, **window)


@makes("ConvTranspose")
def conv_transpose(d, op):
    x, weights, window = conv_operands(d)
    rank = x.ndim - 2
    strides = window["strides"] or [1] * rank
    wanted = [max(1, n * s + d.randint(-3, 1)) for n, s in zip(x.shape[2:], strides, strict=True)]
    return Combination(
        x,
        data(x.shape[1], *weights.shape[1:]),
        output_padding=d.maybe([d.randrange(stride) for stride in strides]),
        output_shape=d.choice([None, None, None, wanted]),
        **window,
    )


@makes("MaxPool AveragePool LpPool")
def pool(d, op):
    rank, opset = d.size(3), d.choice([12, 19, 22])
    is_modern = opset > 12 or op == "MaxPool"
    return Combination(
        image(d, d.size(2), rank),
        ceil_mode=d.maybe(d.flag()) if is_modern or op == "AveragePool" else None,
        outputs=d.size(2) if op == "MaxPool" else 1,
        opset=opset,
        **d.window(rank, dilates=is_modern),
    )


@makes("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(d, op):
    return Combination(image(d, d.size(), d.size(3)))


@makes("MaxUnpool")
def max_unpool(d, op):
    x = image(d, d.size(2), 2)
    window = d.window(2, dilates=False) | {"auto_pad": None}
    wanted = d.choice([None, None, ints([*x.shape[:2], 64, 61])])
    return Combination(x, indices(*x.shape), wanted, **window)


@makes("Resize Upsample")
def resize(d, op):
    x = data(d.size(2), d.size(2), *d.sizes(2, 40))
    scales = [d.choice([0.1, 0.3, 0.5, 0.7, 1, 1.1, 1.5, 1 / 3, 2.3]) for _ in range(2)]
    if op == "Upsample" or d.random() < 0.1:
        scales = [1, 1, *(max(scale, 1) for scale in scales)]
        return Combination(x, floats(scales), opset=9 if op == "Upsample" else 10)
    axes = d.choice([None, [2, 3], [3, 2], [-2, -1]])
    kept = [] if axes else list(x.shape[:2])
    if d.flag():
        mode = d.choice([None, "align_corners", "tf_crop_and_resize"])
        ends = [0.0] * len(kept) + [0.2, 0.1] + [1.0] * len(kept) + [0.7, 0.9]
        region = floats(ends) if mode == "tf_crop_and_resize" else None
        scales = floats([1] * len(kept) + scales)
        return Combination(x, region, scales, axes=axes, coordinate_transformation_mode=mode)
    policy = d.choice([None, "not_larger", "not_smaller"]) if axes else None
    sizes = ints(kept + d.sizes(2, 64))
    return Combination(x, None, None, sizes, axes=axes, keep_aspect_ratio_policy=policy)


@makes("DepthToSpace SpaceToDepth")
def blocks(d, op):
    block, batch, channels, height, width = d.sizes(5, 3)
    deep = data(batch, channels * block**2, height, width)
    wide = data(batch, channels, height * block, width * block)
    return Combination(deep if op == "DepthToSpace" else wide, blocksize=block)


@makes("Col2Im")
def col2im(d, op):
    block, moves = d.sizes(2, 3), d.sizes(2, 4)
    sizes = [b + m - 1 for b, m in zip(block, moves, strict=True)]
    x = data(d.size(2), d.size(2) * block[0] * block[1], moves[0] * moves[1])
    return Combination(x, ints(sizes), ints(block))


@makes("GridSample")
def grid_sample(d, op):
    x = image(d, d.size(), d.randint(2, 3))
    return Combination(x, data(len(x), *d.sizes(x.ndim - 2), x.ndim - 2))


@makes("AffineGrid")
def affine_grid(d, op):
    batch, rank = d.size(), d.randint(2, 3)
    return Combination(data(batch, rank, rank + 1), ints([batch, 1, *d.sizes(rank, 6, 2)]))


@makes("RoiAlign")
def roi_align(d, op):
    count = d.size()
    sizes = {"output_height": d.maybe(d.size()), "output_width": d.maybe(d.size())}
    return Combination(image(d, d.size(), 2), data(count, 4), indices(count), **sizes)


@makes("MaxRoiPool")
def max_roi_pool(d, op):
    regions = indices(d.size(), 5, dtype="float32")
    return Combination(image(d, d.size(), 2), regions, pooled_shape=d.sizes(2))


@makes("DeformConv")
def deform_conv(d, op):
    kernel, moves = d.sizes(2, 3), d.sizes(2, 4)
    x = data(1, 2, *(k + m - 1 for k, m in zip(kernel, moves, strict=True)))
    offsets = data(1, 2 * kernel[0] * kernel[1], *moves)
    return Combination(x, data(d.size(), 2, *kernel), offsets, opset=22)
