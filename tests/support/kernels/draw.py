"""What a generator of combinations is written with."""

import random
from dataclasses import dataclass

import numpy as np

GENERATORS = {}


def makes(names, domain=""):
    """Registers a function of (draw, op) that returns a Combination."""

    def register(generator):
        for name in names.split():
            GENERATORS[f"{domain}:{name}" if domain else name] = generator
        return generator

    return register


@dataclass
class Constant:
    """An input whose values the planner sees. Of any other it sees only the shape."""

    values: np.ndarray


def ints(values, dtype="int64"):
    return Constant(np.array(values, dtype))


def floats(values):
    return Constant(np.array(values, "float32"))


def data(*dims, dtype="float32"):
    return np.ones(dims, dtype)


def indices(*dims, dtype="int64"):
    return np.zeros(dims, dtype)


class Combination:
    """An input or attribute that is None is left out."""

    def __init__(self, *inputs, outputs=1, opset=21, **attributes):
        self.inputs = inputs
        self.outputs = outputs
        self.opset = opset
        self.attributes = {name: value for name, value in attributes.items() if value is not None}

    def __repr__(self):
        shown = [
            x.values.tolist() if isinstance(x, Constant) else x if x is None else x.shape
            for x in self.inputs
        ]
        return f"opset {self.opset} {shown} {self.attributes}"


class Draw(random.Random):
    def size(self, most=6):
        return self.randint(1, most)

    def sizes(self, count, most=6, least=1):
        return [self.randint(least, most) for _ in range(count)]

    def shape(self, least_rank=0, most_rank=4):
        """Now and then a dim is 0."""
        choices = [0, *[1, 1, 2, 3, 4, 5] * 6]
        return [self.choice(choices) for _ in range(self.randint(least_rank, most_rank))]

    def broadcastable(self, shape):
        return [self.choice([1, dim, dim]) for dim in shape[self.randint(0, len(shape)) :]]

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank, least=0):
        chosen = self.sample(range(rank), self.randint(min(least, rank), rank))
        return [axis - self.choice([0, rank]) for axis in chosen]

    def flag(self):
        return self.randint(0, 1)

    def maybe(self, value):
        return self.choice([None, value])

    def window(self, rank, dilates=True):
        """The attributes of a convolution or a pool."""
        mode = self.choice([None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
        has_pads = self.random() < (0.7 if mode in (None, "NOTSET") else 0.15)
        return {
            "kernel_shape": self.sizes(rank, 4),
            "strides": self.maybe(self.sizes(rank, 4)),
            "dilations": self.maybe(self.sizes(rank, 3)) if dilates else None,
            "pads": self.sizes(2 * rank, self.randint(0, 2), 0) if has_pads else None,
            "auto_pad": mode,
        }
