"""Standard operators that move, select or make elements."""

import math

import numpy as np

from .draw import Combination, Constant, data, floats, indices, ints, makes


def with_dim(shape, axis, size):
    changed = list(shape)
    changed[axis] = size
    return changed


@makes("Reshape")
def reshape(d, op):
    shape = d.shape()
    cut = d.randint(0, len(shape))
    target = [math.prod(shape[:cut]), *d.sample(shape[cut:], len(shape) - cut)]
    target[d.randrange(len(target))] = d.choice([-1, -1, 0, target[0]])
    return Combination(data(*shape), ints(target), allowzero=d.maybe(d.flag()))


@makes("Flatten")
def flatten(d, op):
    x = data(*d.shape(1))
    return Combination(x, axis=d.maybe(d.randint(-x.ndim, x.ndim)))


@makes("Shape")
def shape_of(d, op):
    start, end = (d.maybe(d.randint(-5, 5)) for _ in range(2))
    return Combination(data(*d.shape()), start=start, end=end)


@makes("Squeeze Unsqueeze")
def squeeze(d, op):
    x = data(*d.shape())
    axes = d.axes(x.ndim + 1, 1)[:2]
    if op == "Squeeze":
        axes = [axis for axis in d.axes(x.ndim) if x.shape[axis] == 1]
    if d.flag():
        return Combination(x, axes=axes or None, opset=12)
    return Combination(x, d.choice([None, *[ints(axes)] * 3]))


@makes("Transpose")
def transpose(d, op):
    x = data(*d.shape(1))
    return Combination(x, perm=d.maybe(d.sample(range(x.ndim), x.ndim)))


@makes("Concat")
def concat(d, op):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    pieces = [data(*with_dim(shape, axis, size)) for size in d.sizes(d.size(3), 4, 0)]
    return Combination(*pieces, axis=axis)


@makes("Split")
def split(d, op):
    shape, sizes = d.shape(1), d.sizes(d.size(4), 4, 0)
    axis = d.axis(len(shape))
    x, common = data(*with_dim(shape, axis, sum(sizes))), {"axis": axis, "outputs": len(sizes)}
    return d.choice(
        [
            Combination(x, ints(sizes), **common),
            Combination(x, num_outputs=len(sizes), **common),
            Combination(x, split=d.maybe(sizes), opset=12, **common),
        ]
    )


@makes("Slice")
def slice_of(d, op):
    x = data(*d.shape(1))
    axes = d.axes(x.ndim, 1)
    places = [*range(-7, 8), -(2**63), 2**63 - 1, 2**31 - 1, -(2**31)]
    starts, ends = ([d.choice(places) for _ in axes] for _ in range(2))
    if d.random() < 0.1:
        return Combination(x, starts=starts, ends=ends, axes=axes, opset=9)
    steps = d.maybe(ints([d.choice([-3, -1, -1, 1, 2, 5]) for _ in axes]))
    return Combination(x, ints(starts), ints(ends), d.maybe(ints(axes)), steps)


@makes("Gather")
def gather(d, op):
    x = data(*d.shape(1))
    return Combination(x, indices(*d.shape(0, 2)), axis=d.maybe(d.axis(x.ndim)))


@makes("GatherElements ScatterElements Scatter")
def by_elements(d, op):
    x = data(*d.sizes(d.size(3)))
    places = indices(*(d.size(dim) for dim in x.shape))
    updates = None if op == "GatherElements" else data(*places.shape)
    inputs = [each for each in (x, places, updates) if each is not None]
    return Combination(*inputs, axis=d.axis(x.ndim), opset=9 if op == "Scatter" else 21)


@makes("GatherND")
def gather_nd(d, op):
    x = data(*d.sizes(d.size(4)))
    batch = d.randrange(x.ndim)
    places = indices(*x.shape[:batch], *d.shape(0, 2), d.size(x.ndim - batch))
    return Combination(x, places, batch_dims=batch)


@makes("ScatterND")
def scatter_nd(d, op):
    x = data(*d.sizes(d.size(3)))
    count, depth = d.size(), d.size(x.ndim)
    return Combination(x, indices(count, depth), data(count, *x.shape[depth:]))


@makes("Expand")
def expand(d, op):
    shape = d.shape()
    return Combination(data(*d.broadcastable(shape)), ints(d.broadcastable(shape)))


@makes("Tile")
def tile(d, op):
    x = data(*d.shape(1))
    return Combination(x, ints(d.sizes(x.ndim, 3, 0)))


@makes("Pad")
def pad(d, op):
    x = data(*d.shape(1))
    axes = d.maybe(d.axes(x.ndim, 1))
    pads = d.sizes(2 * (len(axes) if axes else x.ndim), 3, -1)
    if not axes and d.random() < 0.2:
        return Combination(x, pads=pads, opset=10)
    mode = d.choice([None, None, "edge", "reflect", "wrap"])
    return Combination(x, ints(pads), None, axes and ints(axes), mode=mode)


@makes("CenterCropPad")
def center_crop_pad(d, op):
    x = data(*d.sizes(d.size(3)))
    axes = d.maybe(d.axes(x.ndim, 1))
    return Combination(x, ints(d.sizes(len(axes) if axes else x.ndim)), axes=axes)


@makes("ConstantOfShape")
def constant_of_shape(d, op):
    return Combination(ints(d.shape()))


@makes("EyeLike")
def eye_like(d, op):
    return Combination(data(*d.sizes(2)), dtype=d.maybe(7))


@makes("Trilu")
def trilu(d, op):
    return Combination(data(*d.shape(2)))


@makes("ReverseSequence")
def reverse_sequence(d, op):
    x = data(*d.sizes(3))
    return Combination(x, data(x.shape[1], dtype="int64"))


@makes("TensorScatter")
def tensor_scatter(d, op):
    cache = data(*d.sizes(3))
    return Combination(cache, cache[:, :1], opset=24)


@makes("OneHot")
def one_hot(d, op):
    places = indices(*d.shape(1, 3))
    depth = d.choice([ints(d.size()), ints([d.size()]), floats(d.uniform(1, 6))])
    return Combination(places, depth, data(2), axis=d.maybe(d.axis(places.ndim + 1)))


@makes("TopK")
def top_k(d, op):
    x = data(*d.shape(1))
    axis = d.axis(x.ndim)
    return Combination(x, ints([d.randint(0, x.shape[axis])]), axis=axis, outputs=2)


def few_values(d, shape, dtype):
    return Constant(np.array(d.sizes(math.prod(shape), 2, 0), dtype).reshape(shape))


@makes("NonZero")
def non_zero(d, op):
    return Combination(few_values(d, d.shape(0, 3), "int64"))


@makes("Compress")
def compress(d, op):
    x = data(*d.sizes(d.size(3)))
    return Combination(x, few_values(d, [d.size()], "bool"), axis=d.maybe(d.axis(x.ndim)))


@makes("Unique")
def unique(d, op):
    shape = d.sizes(d.size(2), 4)
    return Combination(few_values(d, shape, "int64"), axis=d.maybe(d.axis(len(shape))), outputs=4)
