"""Draws models with nested control flow, functions, and sizes that the data decides.

Every tensor is [rows, 4]. Those that are known to have the same rows share a tag.
"""

import itertools

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WIDTH, OPSET = 4, 21
FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def declared(name, dtype=FLOAT, shape=None):
    return helper.make_tensor_value_info(name, dtype, shape)


class Scope:
    """One graph or function body. Sibling scopes use the same names, as exporters' do."""

    def __init__(self, random, functions, visible, depth):
        self.random, self.functions, self.depth = random, functions, depth
        self.tensors = dict(visible)  # Names to tags.
        self.nodes, self.numbers = [], itertools.count()

    def name(self):
        return f"t{self.depth}_{next(self.numbers)}"

    def inner(self, visible=()):
        visible = {**self.tensors, **dict(visible)}
        return Scope(self.random, self.functions, visible, self.depth + 1)

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, value, dtype=None):
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def keep(self, name, tag=None):
        self.tensors[name] = object() if tag is None else tag
        return name

    def pick(self):
        names = list(self.tensors)
        return names[-1 - min(int(self.random.exponential(2)), len(names) - 1)]

    def total(self, name):
        return self.node("ReduceSum", name, keepdims=0)

    def rows(self, name):
        return self.node("Gather", self.node("Shape", name), self.constant(0))

    def count(self):
        """From 0 to 3, by the data."""
        wave = self.node("Abs", self.node("Sin", self.total(self.pick())))
        return self.node("Cast", self.node("Mul", wave, self.constant(3.9, "f")), to=INT64)

    def listed(self, number):
        return self.node("Unsqueeze", number, self.constant([0]))

    def summed(self, name):
        return self.node("Tanh", self.node("ReduceSum", name, self.constant([0])))

    def result(self):
        """ONNX Runtime takes no outer tensor as a subgraph's output."""
        return self.node("Identity", self.pick())

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, "g", inputs, outputs)

    def grow(self, steps):
        plain = [self.unary, self.binary, self.product, self.concat, self.reduce, self.reshape]
        by_data = [self.non_zero, self.compress, self.counted, self.sliced]
        nested = [self.branch, self.branch, self.loop, self.scan, self.sequence, self.call]
        choices = plain * 2 + by_data + (nested if self.depth < 2 else [])
        for _ in range(steps):
            choices[self.random.integers(len(choices))]()
        return self

    def unary(self):
        x = self.pick()
        self.keep(self.node(self.random.choice(["Tanh", "Neg", "Sin"]), x), self.tensors[x])

    def binary(self):
        x = self.pick()
        alike = [name for name, tag in self.tensors.items() if tag in (self.tensors[x], 1)]
        self.keep(self.node("Sub", x, self.random.choice(alike)), self.tensors[x])

    def product(self):
        x, weight = self.pick(), self.constant(self.random.normal(size=(WIDTH, WIDTH)), "f")
        self.keep(self.node("Tanh", self.node("MatMul", x, weight)), self.tensors[x])

    def concat(self):
        self.keep(self.node("Concat", self.pick(), self.pick(), axis=0))

    def reduce(self):
        self.keep(self.summed(self.pick()), 1)

    def reshape(self):
        """Through the shape of a tensor that may belong to an earlier stage."""
        x = self.pick()
        alike = [name for name, tag in self.tensors.items() if tag == self.tensors[x]]
        flat = self.node("Cos", self.node("Flatten", x, axis=0))
        back = self.node("Reshape", flat, self.node("Shape", alike[0]), allowzero=1)
        self.keep(back, self.tensors[x])

    def mask(self, x):
        first = self.node("Gather", x, self.constant(0), axis=1)
        return self.node("Greater", first, self.constant(0, "f"))

    def non_zero(self):
        x = self.pick()
        places = self.node("Squeeze", self.node("NonZero", self.mask(x)), self.constant([0]))
        self.keep(self.node("Gather", x, places))

    def compress(self):
        x = self.pick()
        self.keep(self.node("Compress", x, self.mask(x), axis=0))

    def counted(self):
        steps = self.node("Range", self.constant(0), self.count(), self.constant(1))
        column = self.node("Unsqueeze", self.node("Cast", steps, to=FLOAT), self.constant([1]))
        self.keep(self.node("Add", column, self.summed(self.pick())))

    def sliced(self):
        self.keep(self.node("Slice", self.pick(), self.constant([0]), self.listed(self.count())))

    def branch(self):
        if self.random.random() < 0.3:
            condition = self.node("Greater", self.rows(self.pick()), self.constant(2))
        else:
            condition = self.node("Greater", self.total(self.pick()), self.constant(0, "f"))
        branches = {}
        for side in ("then_branch", "else_branch"):
            scope = self.inner().grow(self.random.integers(4))
            branches[side] = scope.graph([], [declared(scope.result()) for _ in range(2)])
        for name in self.node("If", condition, outputs=2, **branches):
            self.keep(name)

    def trips(self):
        small = self.node("Min", self.rows(self.pick()), self.constant(3))
        return self.random.choice([self.count(), self.constant(2), small])

    def body(self, carried):
        """A scope with a Loop's trip and condition, and so many carried tensors."""
        scope = self.inner()
        trip, going, *names = (scope.name() for _ in range(2 + carried))
        inputs = [declared(trip, INT64, []), declared(going, BOOL, [])]
        inputs += [declared(scope.keep(name)) for name in names]
        offset = scope.node("Add", scope.pick(), scope.node("Cast", trip, to=FLOAT))
        scope.keep(scope.node("Sin", offset))
        return scope.grow(self.random.integers(4)), inputs

    def loop(self):
        """Its carried values may swap, grow or be ignored, and the data may end it early."""
        scope, inputs = self.body(carried=2)
        going = scope.node("Less", scope.total(scope.pick()), scope.constant(2, "f"))
        outputs = [declared(going, BOOL), declared(scope.result()), declared(scope.result())]
        outputs.append(declared(scope.summed(scope.pick()), shape=[1, WIDTH]))
        arguments = (self.trips(), self.constant(True), self.pick(), self.pick())
        *carried, stacked = self.node(
            "Loop", *arguments, outputs=3, body=scope.graph(inputs, outputs)
        )
        for name in (*carried, self.node("Squeeze", stacked, self.constant([1]))):
            self.keep(name)

    def sequence(self):
        scope, inputs = self.body(carried=0)
        members = scope.name()
        longer = scope.node("SequenceInsert", members, scope.pick())
        inputs.append(helper.make_tensor_sequence_value_info(members, FLOAT, None))
        outputs = [declared(scope.node("Identity", inputs[1].name), BOOL)]
        outputs.append(helper.make_tensor_sequence_value_info(longer, FLOAT, None))
        trips = self.node("Add", self.trips(), self.constant(1))
        empty = self.node("SequenceEmpty", dtype=FLOAT)
        full = self.node(
            "Loop", trips, self.constant(True), empty, body=scope.graph(inputs, outputs)
        )
        self.keep(self.node("ConcatFromSequence", full, axis=0))

    def scan(self):
        scope = self.inner()
        state, element = scope.name(), scope.name()
        row = scope.node("Unsqueeze", element, scope.constant([0]))
        scope.keep(scope.node("Add", scope.keep(state, 1), row), 1)
        scope.grow(self.random.integers(3))
        flat = scope.node("Squeeze", scope.summed(scope.pick()), scope.constant([0]))
        outputs = [declared(scope.summed(scope.pick()), shape=[1, WIDTH])]
        outputs.append(declared(flat, shape=[WIDTH]))
        inputs = [declared(state, shape=[1, WIDTH]), declared(element, shape=[WIDTH])]
        read, written, backwards, reversed_output = self.random.integers(2, size=4).tolist()
        scanned = self.node("Concat", self.pick(), self.summed(self.pick()), axis=0)
        last, stacked = self.node(
            "Scan",
            self.summed(self.pick()),
            self.node("Transpose", scanned, perm=[read, 1 - read]),
            outputs=2,
            body=scope.graph(inputs, outputs),
            num_scan_inputs=1,
            scan_input_axes=[read],
            scan_input_directions=[backwards],
            scan_output_axes=[-written],
            scan_output_directions=[reversed_output],
        )
        self.keep(last, 1)
        self.keep(self.node("Transpose", stacked, perm=[written, 1 - written]))

    def call(self):
        scope = Scope(self.random, self.functions, {"a": object(), "b": object()}, self.depth + 1)
        result = scope.grow(self.random.integers(1, 4)).result()
        name, opsets = f"f{len(self.functions)}", opset_imports()
        function = helper.make_function("local", name, ["a", "b"], [result], scope.nodes, opsets)
        self.functions.append(function)
        for _ in range(self.random.integers(1, 3)):
            self.keep(self.node(name, self.pick(), self.pick(), domain="local"))


def opset_imports():
    return [helper.make_opsetid("", OPSET), helper.make_opsetid("local", 1)]


def draw(random):
    """A model that takes x as [n, 4]."""
    functions = []
    scope = Scope(random, functions, {"x": object()}, depth=0).grow(random.integers(3, 9))
    outputs = [declared(name) for name in list(scope.tensors)[-3:] if name != "x"]
    graph = scope.graph([declared("x", shape=["n", WIDTH])], outputs)
    return helper.make_model(
        graph, ir_version=10, opset_imports=opset_imports(), functions=functions
    )
