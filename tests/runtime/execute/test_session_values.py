"""A Session takes and gives all that ONNX Runtime does, and gives its values."""

import subprocess
import sys

import memplan
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from support.serving import RANDOM, assert_same, floats, stock
from support.workspace import CUSTOM_OPS, parse

pytestmark = pytest.mark.in_process


def session_of(model, **options):
    return memplan.Session(model, memplan.plan(model, **{"allow": "all", **options}), 1)


def with_ml(graph):
    model = parse(graph)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    return model


def test_unseeded_random_nodes_draw_their_own_numbers():
    model = parse(
        "(float[64] x) => (float[64] a, float[64] b) { a = RandomNormalLike(x)  b = RandomNormalLike(x) }"
    )
    session = session_of(model)
    draws = [tuple(draw) for _ in range(2) for draw in session.run(None, {"x": floats(64)})]
    assert len(set(draws)) == 4


def test_float16_keeps_single_precision_between_nodes():
    model = parse(
        """(float[n,8] x) => (float[n,8] y) { half = Cast <to = 10> (x)  square = Mul(half, half)
        flat = Reshape(square, same)  mean = ReduceMean(flat, one)  root = Sqrt(mean)  ratio = Div(half, root)
        wide = Cast <to = 1> (ratio)  shifted = Add(wide, x)  y = Sub(shifted, x) }""",
        one=[1],
        same=[0, 0],
    )
    session, feeds = session_of(model, dims={"n": (1, 4)}), {"x": 300 * floats(3, 8)}
    assert_same(session.run(None, feeds), stock(model).run(None, feeds))
    assert 0.5 < abs(session.run(None, feeds)[0]).mean() < 1
    assert session.stats().unbound_tensors == 7


def test_tensor_that_is_read_later_than_planned_is_left_unbound():
    model = parse(
        """(float[4,64] x) => (float[1,64] y) { a = Exp(x)  rows = SplitToSequence(a)  b = Neg(x)  c = Sin(b)
        last = ArgMax <keepdims = 0> (c)  row = ReduceMax <keepdims = 0> (last)  y = SequenceAt(rows, row) }"""
    )
    plan = memplan.plan(model)
    tensors = plan.profiles[0].tensors
    assert tensors["a"].offset in (tensors["b"].offset, tensors["c"].offset)
    session, feeds = memplan.Session(model, plan, 1), {"x": floats(4, 64)}
    assert_same(session.run(None, feeds), stock(model).run(None, feeds))
    assert session.stats().unbound_tensors == 1


def test_unbound_view_does_not_outlive_the_slot_that_it_shares():
    model = parse(
        """(float[64] x, int64[2] dims) => (float[?,?] y, float[64] c) { a = Exp(x)  view = Reshape(a, dims)
        b = Neg(x)  c = Sin(b)  scale = ReduceMax <keepdims = 0> (c)  y = Mul(view, scale) }"""
    )
    feeds = {"x": floats(64), "dims": np.array([8, 8])}
    assert_same(session_of(model, allow=()).run(None, feeds), stock(model).run(None, feeds))


UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh Elu Erf Exp Floor HardSigmoid HardSwish
    LeakyRelu Log LogSoftmax LpNormalization Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softmax
    Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
BINARY = "Add And BitwiseAnd BitwiseOr BitwiseXor Div Max Min Mul Or Pow PRelu Sub Sum Xor"
# `a` is what the node may overwrite; `same` has its shape, and `row` and `channels` one axis of it.
IN_PLACE = [
    *(f"{op}(a)" for op in UNARY.split()),
    *(f"{op}({operands})" for op in BINARY.split() for operands in ("a, same", "row, a", "a, a")),
    *(f"{op} <axis = 1> (a)" for op in ("Softmax", "LogSoftmax", "LpNormalization")),
    *(f"Cast <to = {to}> (a)" for to in (1, 2, 3, 4, 5, 6, 7, 9, 11, 12, 13)),
    'BitShift <direction = "LEFT"> (a, same)',
    "Mod <fmod = 1> (a, same)",
    "Where(mask, a, same)",
    "Where(mask, row, a)",
    "ScatterElements(a, indices, same)",
    "ScatterND(a, first, updates)",
    "BatchNormalization(a, channels, channels, channels, channels)",
    "GroupNormalization <num_groups = 2> (a, channels, channels)",
    "InstanceNormalization(a, channels, channels)",
    "LayerNormalization(a, row, row)",
    "RMSNormalization(a, row)",
    "SimplifiedLayerNormalization(a, row)",
    "com.microsoft.BiasGelu(a, row)",
    "com.microsoft.SkipLayerNormalization(a, same, row, row, row)",
    "com.microsoft.SkipSimplifiedLayerNormalization(a, same, row)",
]
TYPES = [*map(np.dtype, "f4 f8 f2 i1 i2 i4 i8 u1 u2 u4 u8 ?".split())]


@pytest.mark.parametrize("call", IN_PLACE)
def test_every_operator_that_may_be_planned_in_place_is_right_for_every_type(call, monkeypatch):
    """The types are side by side in one graph, to spare a plan for each."""
    monkeypatch.delenv("MEMPLAN_ONNXRUNTIME", raising=False)  # The same kernels, to the bit.
    as_it_stands = onnxruntime.SessionOptions()
    as_it_stands.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    shape, outputs = (2, 4, 37), {}
    whole = onnx.ModelProto()
    for kind in TYPES:
        draw = lambda *dims, kind=kind: RANDOM.uniform(1, 3, dims).astype(kind)  # noqa: E731
        constants = {"x": draw(*shape), "same": draw(*shape), "row": draw(37), "channels": draw(4)}
        constants |= {
            "mask": floats(*shape) > 0,
            "indices": np.zeros(shape, int),
            "first": [[1]],
            "updates": draw(1, 4, 37),
        }
        model = parse(
            f"() => (y) {{ a = Identity(x)  b = {call}  y = Identity(b) }}", 23, **constants
        )
        model = onnx.compose.add_prefix(model, f"{kind}_")
        try:
            (outputs[f"{kind}_y"],) = onnxruntime.InferenceSession(
                model.SerializeToString(), as_it_stands
            ).run(None, {})
        except Exception:  # The operator does not take this type.
            continue
        whole.MergeFrom(model)
    whole.ClearField("opset_import")
    whole.opset_import.extend(model.opset_import)
    plan = memplan.plan(whole, allow="inplace,inplace-norm")
    found = memplan.Session(whole, plan, 1).run(list(outputs), {})
    for own, (name, expected) in zip(found, outputs.items(), strict=True):
        np.testing.assert_array_equal(own, expected, err_msg=name)
    if call not in ("PRelu(row, a)", "PRelu(a, a)"):  # Its slope is never written over.
        assert "in_place" in {tensor.sharing for tensor in plan.profiles[0].tensors.values()}


def test_strings_keep_every_character():
    model = parse(
        "(string[n] s, float[n] x) => (string[?] t, float[n] y) { t = Concat <axis = 0> (s, s)  y = Neg(x) }"
    )
    session, words = session_of(model, dims={"n": (1, 4)}), ["a\0b", "", "naïve ☃"]
    for feed in (words, np.array(words, object), np.array(words)):
        t, _ = session.run(None, {"s": feed, "x": [1, 2, 3]})
        assert (t.dtype, t.tolist()) == (object, 2 * words)


def test_sequences_go_in_and_out_also_when_empty():
    model = parse(
        "(seq(float[?]) s, float[2] x) => (seq(float[?]) t) { a = Neg(x)  t = SequenceInsert(s, a) }"
    )
    session = session_of(model)
    for members in ([], [floats(3), floats(0)], [[1.0, 2.0]]):
        (found,) = session.run(None, {"s": members, "x": [1.0, 2.0]})
        assert [member.tolist() for member in found] == [*map(list, members), [-1, -2]]


def test_maps_go_in_and_out():
    model = with_ml("""(map(string, float) counts) => (seq(map(int64, float)) chances) {
        row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (counts)
        chances = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 9]> (row) }""")
    assert session_of(model).run(None, {"counts": {"b": 2.5}}) == [[{7: 0, 9: 2.5}]]


def test_optionals_may_be_absent_in_and_out():
    model = parse(
        "(optional(float[2]) a, float[2] x) => (optional(float[2]) b, float[2] y) { b = Identity(a)  y = Neg(x) }"
    )
    session, x = session_of(model), floats(2)
    for feeds in ({"x": x}, {"x": x, "a": None}):
        assert session.run(["b"], feeds) == [None]
    assert_same(session.run(None, {"x": x, "a": x}), [x, -x])


@pytest.mark.parametrize("shapes", [None, {"gain": [2]}])
def test_input_with_a_default_may_be_given_or_left_out(shapes):
    model = parse(
        "(float[n,2] x, float[2] gain) => (float[n,2] y) { y = Mul(x, gain) }", gain=floats(2)
    )
    session, x = session_of(model, dims={"n": (1, 4)}, shapes=shapes), floats(3, 2)
    for feeds in ({"x": x, "gain": x[0]}, {"x": x}):
        assert_same(session.run(None, feeds), stock(model).run(None, feeds))


def test_default_that_the_plan_was_made_from_cannot_be_replaced():
    model = parse(
        "(float[8] x, int64[1] start) => (float[?] y) { a = Neg(x)  b = Slice(a, start, end)  y = Neg(b) }",
        start=[0],
        end=[4],
    )
    with pytest.raises(memplan.MemplanError, match="plan it with --shape"):
        session_of(model).run(None, {"x": floats(8), "start": [1]})


@pytest.mark.parametrize("kind", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "uint4"])
def test_narrow_types_have_their_values(kind):
    given = np.array([[0, 1, 2], [3, 4, 6], [7, 1, 0]]).astype(getattr(ml_dtypes, kind))
    number = onnx.helper.np_dtype_to_tensor_dtype(given.dtype)
    name = onnx.TensorProto.DataType.Name(number).lower()
    model = parse(f"""({name}[3,3] x, float[3,3] z) => (float[3,3] y, {name}[3,3] t) {{
        y = Cast <to = 1> (x)  t = Cast <to = {number}> (z) }}""")
    y, t = session_of(model).run(None, {"x": given.T, "z": given.astype("f")})
    assert (y.tolist(), t.dtype, t.astype("f").tolist()) == (
        given.T.astype("f").tolist(),
        given.dtype,
        given.astype("f").tolist(),
    )


def test_narrow_output_is_refused_by_name_without_ml_dtypes(ws):
    ws.write("(float[2] x) => (bfloat16[2] y) { y = Cast <to = 16> (x) }")
    code = f"""import memplan, sys
sys.modules["ml_dtypes"] = None
memplan.Session("{ws.model}", memplan.plan("{ws.model}")).run(None, dict(x=[1, 2]))"""
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'output "y": it is bfloat16, which NumPy lacks; install ml_dtypes' in error


def test_values_of_the_wrong_kind_are_named():
    session = session_of(
        parse("(seq(float[?]) s, float[2] x) => (seq(float[?]) t) { t = SequenceInsert(s, x) }")
    )
    for feeds, text in [
        ({"s": floats(2), "x": floats(2)}, r'input "s": the model takes seq\(tensor\(float32\)\)'),
        ({"s": [np.zeros(2)], "x": floats(2)}, 'input "s": it is float64'),
        ({"s": [], "x": None}, 'input "x": the model takes tensor'),
        ({"s": [], "x": ["a", "b"]}, 'input "x": it cannot be made a tensor'),
        ({"s": [], "x": {1: 2}}, 'input "x": the model takes tensor'),
    ]:
        with pytest.raises(memplan.MemplanError, match=text):
            session.run(None, feeds)


def test_custom_operators_run_and_get_dead_bytes_only_if_they_give_them_back(ws):
    ws.write(
        parse(
            """(float[64] x) => (float[64] y) { wide = Tile(x, times)  a = Slice(wide, zero, end)  b = custom.Double(a)
        c = custom.Hoarder(b)  again = Tile(c, times)  y = Slice(again, zero, end) }""",
            times=[16],
            zero=[0],
            end=[64],
        )
    )
    engine = {
        "operators": {
            f"custom:{op}": {"outputs": [{"like_input": 0}]} for op in ("Double", "Hoarder")
        }
    }
    plan = memplan.plan(ws.model, engine=engine)
    with pytest.raises(memplan.MemplanError, match=r"Double|Hoarder"):
        memplan.Session(ws.model, plan, 1)
    session = memplan.Session(ws.model, plan, 1, custom_op_libraries=[CUSTOM_OPS])
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(CUSTOM_OPS))
    reference = onnxruntime.InferenceSession(ws.model, options)
    for _ in range(3):
        feeds = {"x": floats(64)}
        assert_same(session.run(None, feeds), reference.run(None, feeds))
    stats = session.stats()
    assert (stats.allocations_in_arena, stats.allocations_in_pool, stats.unbound_tensors) == (
        2,
        4,
        0,
    )
    plan.verify(run=True, custom_op_libraries=[CUSTOM_OPS])


EDGE_CASES = {
    "folded float16": """(float[n] x) => (float16[n] y) <float c = {300}> { h = Cast <to = 10> (c)
        square = Mul(h, h)  small = Div(x, c)  half = Cast <to = 10> (small)  y = Mul(square, half) }""",
    "float16 cast back": """(float[n] x) => (float[n] y) <int64 k = {0}> { h = Cast <to = 10> (x)  a = Exp(h)
        c = CumSum(a, k)  f = Cast <to = 1> (c)  t = Transpose(c)  m = Max(t, t)  y = Neg(f) }""",
    "constant output": """(float[n] x) => (float[n] y, float w) {
        y = Neg(x)  w = Constant <value = float {1}> () }""",
    "no node": "(float[n] x) => (float[n] x) {}",
    "rounded range": """(float[n] x) => (float[?] y) <float tenth = {0.1}> {
        size = Size(x)  end = Cast <to = 1> (size)  r = Range(tenth, end, tenth)  y = Neg(r) }""",
    "no iteration": """(float[n] x) => (float[?] y, float[?, ?] z) <bool go = {1}, int64 zero = {0}> {
        y, s = Loop(zero, go, x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w, float[?] o) {
        d = Identity(c)  w = Neg(v)  o = Abs(v) }>  z = Neg(s) }""",
    "invalid branch": """(float[n] x) => (float[] y) <int64[2] dims = {2, 4}, bool go = {0}> {
        d = Abs(dims)  b = ConstantOfShape(d)  y = If(go) <then_branch = t () => (float[] p) {
        a = Constant <value = int64[1] {1}> ()  p = Squeeze(b, a) },
        else_branch = e () => (float[] q) { q = Identity(b) }> }""",
}


@pytest.mark.parametrize("allow", ["none", "all"])
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_case_gives_the_values_of_stock(case, allow, monkeypatch):
    monkeypatch.delenv("MEMPLAN_ONNXRUNTIME", raising=False)
    model, feeds = parse(EDGE_CASES[case]), {"x": np.float32([1.1, 2.3, 3.7])}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    session = session_of(model, dims={"n": (1, 4)}, allow=allow)
    for _ in range(2):
        for found, other in zip(session.run(None, feeds), expected, strict=True):
            np.testing.assert_array_equal(found, other, strict=True)
