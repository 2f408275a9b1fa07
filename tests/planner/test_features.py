import json

import numpy as np
import pytest
from support.workspace import parse

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Clip Cos Cosh Elu Erf Exp Floor HardSigmoid
    HardSwish LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Tan Tanh ThresholdedRelu Softmax LogSoftmax LpNormalization""".split()
BINARY = {
    "float": [*"Add Sub Mul Div Pow Min Max Sum".split(), "Mod <fmod = 1>"],
    "uint8": ['BitShift <direction = "LEFT">', "BitwiseAnd", "BitwiseOr", "BitwiseXor"],
    "bool": ["And", "Or", "Xor"],
}
IN_PLACE = [
    *[("float", f"{op}(a)") for op in UNARY],
    *[
        (kind, f"{op}({pair})")
        for kind, ops in BINARY.items()
        for op in ops
        for pair in ("a, k", "k, a")
    ],
    ("bool", "Not(a)"),
    ("uint8", "BitwiseNot(a)"),
    ("float", "Cast <to = 6> (a)"),
    ("float", "PRelu(a, row)"),
    ("float", "Where(c, a, k)"),
    ("float", "Where(c, k, a)"),
    ("float", "Softmax <axis = 1> (a)"),
    ("float", "LogSoftmax <axis = 0> (a)"),
    ("float", "ScatterElements(a, where, k)"),
    ("float", "ScatterND(a, one, plane)"),
    ("float", "BatchNormalization(a, four, four, four, four)"),
    ("float", "InstanceNormalization(a, four, four)"),
    ("float", "GroupNormalization <num_groups = 2> (a, four, four)"),
    ("float", "LayerNormalization(a, row, row)"),
    ("float", "RMSNormalization(a, row)"),
    ("float", "SimplifiedLayerNormalization(a, row)"),
    ("float", "com.microsoft.BiasGelu(a, row)"),
    *[
        ("float", f"com.microsoft.Skip{kind}LayerNormalization({pair}, row)")
        for kind in ("", "Simplified")
        for pair in ("a, k", "k, a")
    ],
]


@pytest.mark.parametrize(("kind", "call"), IN_PLACE)
def test_standard_in_place_operator_gives_the_same_bits_in_place(ws, kind, call):
    random = np.random.default_rng(0)
    shape = (2, 4, 1100)
    other = random.uniform(1, 3, shape).astype({"float": "f", "uint8": "B", "bool": "?"}[kind])
    constants = {
        "k": other,
        "c": random.random(shape) < 0.5,
        "row": np.full(1100, 0.5, "f"),
        "four": np.full(4, 0.5, "f"),
        "where": np.indices(shape)[0][::-1],
        "one": [1],
        "plane": np.ones(shape[1:], "f"),
    }
    # The inputs run from -1 to 1. With "y" the only output, `--run` fails if it is all zero or NaN.
    source = "Add(x, k)" if call.startswith(("Acosh", "Cast", "Thresh")) else "Identity(x)"
    graph = f"({kind}[2, 4, 1100] x) => (float[] y) {{ a = {source} y = {call} }}"
    opset = 23 if "RMS" in call else 21
    plan = ws.plan(parse(graph, opset, **constants), "--allow inplace,inplace-norm")
    assert plan.shared() == {"y": "a"}


def test_what_is_not_on_a_list_stays_out_of_place_until_the_engine_adds_it(ws):
    model = (
        "(float[64, 64] x) => (float[?] y) { a = Exp(x) b = Transpose(a) c = Gelu(b) y = Neg(c) }"
    )
    assert ws.plan(model, "--allow all").shared() == {"y": "c"}
    engine = {
        "features": ["inplace"],
        "allow_lists": {"inplace": {"add": ["Gelu"], "remove": ["Neg"]}},
    }
    plan = ws.plan(model, engine=engine)
    assert (plan.shared(), plan.json["feature_operators"]) == ({"c": "b"}, {"inplace": ["Gelu"]})


def test_engine_may_call_its_own_operator_a_view_but_not_one_that_computes(ws):
    model = "(float[64] x) => (float[?] y) { a = Exp(x) b = Neg(a) y = custom.Relabel(b) }"
    engine = {
        "allow_lists": {"views": {"add": ["Neg", "custom:Relabel"]}},
        "operators": {"custom:Relabel": {"outputs": [{"like_input": 0}]}},
    }
    plan = ws.plan(model, "--allow views", engine, run=False)
    assert plan.shared() == {"y": "b"}
    assert plan.json["warnings"] == [
        "Neg is on the list for views, but may change values; it is run"
    ]


@pytest.mark.parametrize("inputs", ["external", "arena"])
def test_inputs_and_constants_are_never_written(ws, inputs):
    model = parse(
        "(float[64] x) => (float[?] y, float[?] z) { v = Identity(x) y = Neg(v) u = Identity(w) z = Neg(u) }",
        w=np.ones(64, "f"),
    )
    plan = ws.plan(model, f"--allow views,inplace --inputs {inputs}")
    assert plan.shared() == {"v": "x", "u": "w"}
    assert (plan["v"]["placement"], plan["u"]["placement"]) == (inputs, "constant")


@pytest.mark.parametrize(
    ("batch", "pieces", "in_place"),
    [("1", "a, b", [0, 1]), ("1..2", "a, b", []), ("1", "a, a", [0]), ("1", "a, odd, b", [0, 1])],
)
def test_concat_builds_in_place_only_where_it_holds(ws, batch, pieces, in_place):
    model = f"""(float[n, 64] x, float[n, 3] w) => (float[?] y) {{
        a = Exp(x) b = Neg(x) odd = Neg(w) y = Concat <axis = 1> ({pieces}) }}"""
    assert (
        ws.plan(model, f"--allow concat --dim n={batch}").profile["nodes"][3]["inputs_in_place"]
        == in_place
    )


def test_concat_that_would_lengthen_a_lifetime_is_declined(ws):
    model = parse(
        """(float[64] x) => (float[?] y) { early = Exp(x) big = Tile(x, many)
        top = ReduceMax(big) late = Tile(top, many) y = Concat <axis = 0> (early, late) }""",
        many=[128],
    )
    assert ws.plan(model, "--allow concat").profile["nodes"][4]["inputs_in_place"] == [1]


def test_input_that_broadcasts_somewhere_in_the_range_is_not_overwritten(ws):
    model = "(float[n] x, float[2] k) => (float[2] y) { a = Exp(x) y = Add(a, k) }"
    assert ws.plan(model, "--allow inplace --dim n=2").shared() == {"y": "a"}
    assert ws.plan(model, "--allow inplace --dim n=1..2").shared() == {}


def test_reversing_slice_and_shifting_pad_are_not_views(ws):
    model = parse(
        """(float[64] x) => (float[?] y) { a = Exp(x) b = Slice(a, last, lowest, zero, last)
        c = Pad(b, shift) y = Slice(c, zero, far) }""",
        last=[-1],
        lowest=[-99],
        zero=[0],
        far=[99],
        shift=[1, -1],
    )
    assert ws.plan(model, "--allow views,concat").shared() == {"y": "c"}


def test_folding_moves_bytes_but_never_random_draws(ws):
    model = parse(
        """(float[64] x) => (float[?] y) { t = Neg(w) u = Exp(t) r = RandomUniformLike(w)
        y = Sum(x, u, r) }""",
        w=np.ones(64, "f"),
    )
    plan = ws.plan(model, "--allow fold")
    assert [node["action"] for node in plan.profile["nodes"]] == ["folded", "folded", "run", "run"]
    assert plan.profile["folded_bytes"] == 256


def test_workspaces_are_packed_and_a_node_overrides_its_operator(ws):
    engine = {
        "operators": {"Neg": {"workspace_bytes": "1KiB"}},
        "nodes": {"#1": {"workspace_bytes": 10}},
    }
    plan = ws.plan("(float[64] x) => (float[?] y) { a = Neg(x) y = Neg(a) }", engine=engine)
    assert ([node["workspace_bytes"] for node in plan.profile["nodes"]], plan.arena) == (
        [1024, 10],
        1280,
    )


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ({"featurs": []}, 'did you mean "features"?'),
        ({"features": ["view"]}, 'did you mean "views"?'),
        (
            {"operators": {"Neg": {"workspace_bytes": -1}}},
            "operators.Neg.workspace_bytes: expected a whole number",
        ),
        ({"nodes": {"nope": {"workspace_bytes": 1}}}, 'no node "nope"'),
        ({"tensors": {"y": {"shape": [1, 2]}}}, "a shape has 2 dims"),
    ],
)
def test_bad_engine_file_names_the_place(ws, engine, message):
    assert message in ws.error("(float[4] x) => (float[4] y) { y = Neg(x) }", engine=engine)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_engine_file_as_windows_saves_it(ws, encoding):
    (ws.folder / "e.json").write_text("// ours\r\n" + json.dumps({"features": ["fold"]}), encoding)
    plan = ws.plan("(float[4] x) => (float[4] y) { y = Neg(x) }", "--engine e.json", run=False)
    assert plan.json["features"] == ["fold"]


@pytest.mark.parametrize(("flags", "arena"), [("", 3 + 12 + 24), ("--no-reuse", 4 + 12 + 24)])
def test_small_alignment_pads_nothing_but_keeps_elements_aligned(ws, flags, arena):
    plan = ws.plan(
        """(float[3] x) => (int8[3] a, float[3] b, double[3] c) {
          a = Cast <to = 3> (x)  b = Neg(x)  c = Cast <to = 11> (x) }""",
        f"--align 1 {flags}",
    )
    assert (plan.arena, plan["b"]["offset"] % 4, plan["c"]["offset"] % 8) == (arena, 0, 0)
