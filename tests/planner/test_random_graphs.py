"""Seeded random graphs are planned with random features, verified and run."""

import os
import random
import re

import numpy as np
import pytest
from support.workspace import parse

pytestmark = pytest.mark.long

FEATURES = ["views", "inplace", "inplace-norm", "concat", "reorder", "fold"]
WIDTH = 64


class RandomGraph:
    """Every value is [rows, WIDTH]. Rows are a count, or "n" for those of the input."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows = {"x": "n", "k": 2, "w": 2}
        self.constants = {
            "w": np.linspace(-1, 1, 2 * WIDTH, dtype="f").reshape(2, WIDTH),
            "gain": np.ones(WIDTH, "f"),
        }
        self.lines = []
        steps = [
            self.unary,
            self.binary,
            self.binary,
            self.view,
            self.concat,
            self.concat,
            self.split,
            self.slice,
            self.reduce,
            self.branch,
        ]
        for _ in range(self.random.randint(4, 28)):
            self.random.choice(steps)(self.pick())

    def pick(self, rows=None):
        names = [name for name in self.rows if rows is None or self.rows[name] in rows]
        return self.random.choice(names[-4:] if self.random.random() < 0.7 else names)

    def add(self, call, *rows):
        names = [f"v{len(self.rows) + i}" for i in range(len(rows))]
        self.lines.append(f"{', '.join(names)} = {call}")
        self.rows.update(zip(names, rows, strict=True))

    def ints(self, *values):
        self.constants[f"c{len(self.constants)}"] = np.int64(values)
        return list(self.constants)[-1]

    def unary(self, a):
        self.add(
            self.random.choice(
                ["Sin({})", "Neg({})", "Softmax({})", "LayerNormalization({}, gain)", "Gelu({})"]
            ).format(a),
            self.rows[a],
        )

    def binary(self, a):
        operands = self.random.sample([a, self.pick([self.rows[a], 1])], 2)
        self.add(
            f"{self.random.choice(['Add', 'Sub', 'Max'])}({', '.join(operands)})", self.rows[a]
        )

    def view(self, a):
        self.add(
            self.random.choice(
                [f"Identity({a})", f"Reshape({a}, {self.ints(-1, WIDTH)})", f"Dropout({a})"]
            ),
            self.rows[a],
        )

    def concat(self, a):
        pieces = [a] + [self.pick([1, 2, 3, 4]) for _ in range(self.random.randint(0, 2))]
        self.random.shuffle(pieces)
        rows = [self.rows[piece] for piece in pieces]
        total = sum(rows) if isinstance(self.rows[a], int) else f"unique{len(self.rows)}"
        self.add(f"Concat <axis = 0> ({', '.join(pieces)})", total)

    def split(self, a):
        if isinstance(self.rows[a], int) and self.rows[a] > 1:
            first = self.random.randrange(1, self.rows[a])
            self.add(
                f"Split({a}, {self.ints(first, self.rows[a] - first)})", first, self.rows[a] - first
            )

    def slice(self, a):
        start = self.random.choice([0, -1])
        self.add(f"Slice({a}, {self.ints(start)}, {self.ints(1 if start == 0 else 999)})", 1)

    def reduce(self, a):
        self.add(f"ReduceMean({a}, {self.ints(0)})", 1)

    def branch(self, a):
        b, n = self.pick([self.rows[a]]), len(self.rows)
        self.add(
            f"""If(go) <then_branch = t () => (float[] t{n}) {{ t{n} = Neg({a}) }},
            else_branch = e () => (float[] e{n}) {{ e{n} = Add({a}, {b}) }}>""",
            self.rows[a],
        )

    def model(self, more_inputs="", more_outputs=()):
        outputs = ", ".join(
            f"float[] {name}"
            for name in sorted(
                {
                    "y",
                    *more_outputs,
                    *self.random.sample(list(self.rows)[3:], min(2, len(self.rows) - 3)),
                }
            )
        )
        body = "\n".join([*self.lines, f"y = Cos({list(self.rows)[-1]})"])
        return parse(
            f"(float[n, {WIDTH}] x, float[2, {WIDTH}] k, bool go{more_inputs}) => ({outputs}) {{ {body} }}",
            **self.constants,
        )


@pytest.mark.parametrize("seed", range(int(os.environ.get("MEMPLAN_RANDOM_GRAPHS", "120"))))
def test_plan_runs_and_one_more_feature_never_costs(ws, seed):
    graph = RandomGraph(seed)
    choose = graph.random.choice
    model = graph.model()
    features = [feature for feature in FEATURES if graph.random.random() < 0.75]
    flags = f"--dim n={choose(['1', '3', '1..3', '1..300'])} --inputs {choose(['arena', 'external'])} --outputs {choose(['arena', 'external'])} --align {choose([1, 256, 256, 512])}"
    engine = {
        "operators": {choose(["Add", "Concat", "Split"]): {"workspace_bytes": choose([0, 300])}}
    }
    plan = ws.plan(model, f"{flags} --allow {','.join([*features, 'none'])}", engine)
    assert plan.profile["proved"]
    arena = plan.arena
    size = max(plan.profile["dims"][0]["min"], plan.profile["dims"][0]["max"] // 2)
    assert ws.resolve(f"n={size}").arena <= arena
    ws.cli("verify", ws.model, "exact", "--run")
    fewer = graph.random.sample(features, max(len(features) - 1, 0))
    assert (
        arena
        <= ws.plan(model, f"{flags} --allow {','.join([*fewer, 'none'])}", engine, run=False).arena
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("MEMPLAN_RANDOM_GRAPHS", "120"))))
def test_planner_never_fails_its_own_verification_with_state_and_empty_tensors(ws, seed):
    graph = RandomGraph(seed)
    choose = graph.random.choice
    graph.rows |= {"past_a": "p", "past_b": "p"}
    for _ in range(graph.random.randint(0, 8)):
        choose([graph.unary, graph.view, graph.slice, graph.concat, graph.binary])(graph.pick())
    for name in "ab":
        kept, added = (
            choose([f"past_{name}"] * 3 + [graph.pick()]),
            choose(["x", "x", graph.pick()]),
        )
        graph.lines.append(f"next_{name} = Concat <axis = 0> ({kept}, {added})")
    states = f", float[p, {WIDTH}] past_a, float[p, {WIDTH}] past_b"
    model = ws.write(graph.model(states, ["next_a", "next_b"]))
    dims = f"--dim=n={choose(['0..3', '1..40', '0'])},p={choose(['0..16', '0', '2..9'])}"
    done = ws.cli("plan", model, dims, "--state=past_*=next_*", "--allow=all", status=None)
    assert "its own verification" not in done.stderr
    assert done.returncode == 0 or re.search("the state|--state|is invalid at", done.stderr)
