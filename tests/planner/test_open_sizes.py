"""Sizes that engines disagree on, or that a branch, a sequence or a caller decides."""

import numpy as np
import onnx
import pytest
from support.workspace import parse

BRANCHES = """(float[n] x, bool c) => (float[?] y) {
    either = If(c) <then_branch = t () => (float[?] a) { a = Concat <axis = 0> (x, x) },
                    else_branch = e () => (float[?] b) { b = Pad(x, five) }>
    %s }"""


def warnings_of(plan):
    return "\n".join(plan.json["warnings"])


@pytest.mark.parametrize(("dims", "size"), [("n=2", 7), ("n=9", 18), ("n=1..100", 200)])
def test_if_is_planned_for_its_larger_branch(ws, dims, size):
    plan = ws.plan(parse(BRANCHES % "y = Exp(either)", five=[0, 5]), f"--dim {dims}")
    assert plan["y"]["shape"] == [size]
    assert plan.profile["proved"]


def test_no_piece_is_placed_after_a_size_that_a_branch_decides(ws):
    tail = "z = Exp(x)  y = Concat <axis = 0> (either, z)"
    plan = ws.plan(parse(BRANCHES % tail, five=[0, 5]), "--dim n=9 --allow concat")
    assert "z" not in plan.shared()


def test_if_stays_dynamic_where_what_follows_fits_only_the_smaller_branch(ws):
    model = parse(BRANCHES % "y = Reshape(either, target)", five=[0, 5], target=[14])
    assert ws.plan(model, "--dim n=9", run=False).dynamic() == {"either"}


def test_disputed_size_gets_the_larger_and_a_warning(ws):
    plan = ws.plan("""(float[1,1,9] x) => (float[?,?,?] y) {
        p = MaxPool <kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER"> (x)
        y = Exp(p) }""")
    assert plan["y"]["shape"] == [1, 1, 9]
    assert "(MaxPool): engines or the specification disagree" in warnings_of(plan)


@pytest.mark.parametrize(("dims", "is_dynamic"), [("100", 0), ("1403", 1), ("2..2000", 1)])
def test_no_size_is_taken_from_rounding_to_16_bits(ws, dims, is_dynamic):
    model = parse(
        """(float[n] x) => (float[?] y) { size = Shape(x)  half = Cast <to = 10> (size)
            more = Mul(half, factor)  count = Cast <to = 7> (more)  y = Expand(one, count) }""",
        factor=np.float16(1.5),
        one=np.ones(1, "f"),
    )
    assert ("y" in ws.plan(model, f"--dim n={dims}", run=False).dynamic()) == is_dynamic


def test_members_of_a_sequence_keep_their_own_shapes_over_a_range(ws):
    model = parse(
        """(float[n,6] x) => (float[?,?] y) { parts = SplitToSequence <axis = 1> (x, sizes)
            last = SequenceAt(parts, minus)  rest = SequenceErase(parts, zero)
            more = SequenceInsert(rest, x, zero)  count = SequenceLength(more)
            joined = ConcatFromSequence <axis = 1> (more)  y = Expand(joined, one) }""",
        sizes=[1, 2, 3],
        minus=-1,
        zero=0,
        one=[1],
    )
    plan = ws.plan(model, "--dim n=1..1000")
    assert (plan["last"]["shape"], plan["y"]["shape"]) == ([1000, 3], [1000, 11])
    assert plan.profile["proved"]
    assert ws.resolve("n=7")["y"]["shape"] == [7, 11]


def test_sequence_whose_length_changes_with_the_dims_is_not_called_proved(ws):
    model = """(float[n,6] x) => (float[?,?] y) {
        rows = SplitToSequence(x)  y = ConcatFromSequence <axis = 1> (rows) }"""
    plan = ws.plan(model, "--dim n=1..100000", run=False)
    assert not plan.profile["proved"] or "y" in plan.dynamic()
    assert ws.plan(model, "--dim n=5")["y"]["shape"] == [1, 30]


GROWN = """(float[n,3] x) => (float[?,?] y) { start = SequenceConstruct(x)
    dims = Shape(x)  trips = Gather(dims, zero)
    all = Loop(trips, , start) <body = b (int64 i, bool go, seq(float[?,?]) s) => (bool on, seq(float[?,?]) t) {
        on = Identity(go)  row = ReduceSum(x, first)  STEP }>
    more = SequenceInsert(all, x)  y = ConcatFromSequence <axis = 0> (more)
    count = SequenceLength(more)  counted = Range(zero, count, one) }"""


def grown(step):
    return parse(GROWN.replace("STEP", step), zero=0, one=1, first=[0])


def test_sequence_that_grows_by_a_member_each_trip_is_sized_and_proved(ws):
    plan = ws.plan(grown("t = SequenceInsert(s, row)"), "--dim n=1..9")
    assert (plan["y"]["shape"], plan["counted"]["shape"]) == ([27, 3], [11])
    assert plan.profile["proved"]
    assert ws.resolve("n=4")["y"]["shape"] == [12, 3]


def test_sequence_that_grows_only_at_some_sizes_is_not_called_proved(ws):
    step = """many = Greater(trips, one)  t = If(many) <
        then_branch = a () => (seq(float[?,?]) p) { p = SequenceInsert(s, row) },
        else_branch = b () => (seq(float[?,?]) q) { q = SequenceInsert(s, x, zero) }>"""
    plan = ws.plan(grown(step), "--dim n=1..9")
    assert "y" in plan.dynamic() or not plan.profile["proved"]


def test_sequence_that_grows_for_as_long_as_the_data_says_stays_dynamic(ws):
    model = """(float[2] x, int64 trips) => (float[?] y) { start = SequenceConstruct(x)
        all = Loop(trips, , start) <body = b (int64 i, bool go, seq(float[2]) s) => (bool on, seq(float[2]) t) {
            on = Identity(go)  t = SequenceInsert(s, x) }>
        y = ConcatFromSequence <axis = 0> (all) }"""
    assert "y" in ws.plan(model, run=False).dynamic()


def test_initializer_that_is_an_input_can_be_bound(ws):
    model = parse(
        "(float[2] x, float[m] past) => (float[?] y) { y = Concat <axis = 0> (past, x) }",
        past=np.ones(1, "f"),
    )
    alone = ws.plan(model)
    assert alone["y"]["shape"] == [3]
    assert 'input "past" has a default, which decides sizes' in warnings_of(alone)
    for flag in ("--dim m=1..9", "--shape past=9"):
        bound = ws.plan(model, flag)
        assert (bound["y"]["shape"], bound["past"]["placement"]) == ([11], "external")
        assert not warnings_of(bound)


@pytest.mark.parametrize(
    ("call", "shape", "size"),
    [
        ("Gemm <transB = 1> (x, w)", [2, 3, 5], 120),
        ("SwiGLU(x, x)", [2, 3, 4], 96),
        ("Pack <bits = 3> (codes)", [4], 4),
        ("Pack <radix = 3, group_size = 5, output_type = 12> (codes)", [1], 4),
        ("Cast <to = 27> (x)", [2, 3, 4], 18),
    ],
)
def test_operators_of_opset_29(ws, call, shape, size):
    inputs = "float[2,3,4] x, float[5,4] w, uint8[10] codes"
    plan = ws.plan(
        parse(f"({inputs}) => (float[?] z) {{ y = {call}  z = Size(y) }}", 29), run=False
    )
    assert (plan["y"]["shape"], plan["y"]["bytes"]) == (shape, size)


def test_newer_opset_warns_and_is_never_called_invalid(ws):
    graph = """(float[2] x, float[3] w) => (float[2] y) {
        y = Relu(x)  a = Add(x, w)  b = Exp <base = 2> (x) }"""
    plan = ws.plan(parse(graph, 99), run=False)
    assert plan.dynamic() == {"a", "b"}
    assert "opset is newer" in warnings_of(plan)


def test_blocked_convolution_writes_only_over_what_it_adds_to(ws):
    model = parse(
        """(float[1,16,4,4] x) => (float[1,16,4,4] y) { a = Exp(x)  b = Neg(x)
            c = com.microsoft.nchwc.Conv(a, w, bias, b)  y = Tanh(c) }""",
        w=np.ones((16, 16, 1, 1), "f"),
        bias=np.ones(16, "f"),
    )
    model.opset_import.add(domain="com.microsoft.nchwc", version=1)
    engine = {"allow_lists": {"inplace": {"add": ["com.microsoft.nchwc:Conv"]}}}
    assert ws.plan(model, "--allow inplace", engine, run=False).shared()["c"] == "b"


def named(*dims):
    model = parse("(float[2,2] x) => (float[?,?] y) { y = Exp(x) }")
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, dims, strict=True):
        dim.dim_param = name
    return model


def test_odd_dim_names_are_suggested_whole_and_quoted(ws):
    error = ws.error(named("batch-size", "rows, all"))
    assert "--dim batch-size=1 --dim 'rows, all=1..512'" in error
    assert ws.plan(named("a-b", "c,d"), "--dim a-b=3,c,d=4")["y"]["shape"] == [3, 4]


def test_declared_zero_and_text_format_are_named(ws):
    assert "declares a dim of 0" in ws.error(
        "(float[0] x, float[3] w) => (float[3] y) { y = Add(x, w) }"
    )
    for text in (onnx.printer.to_text(named("a", "b")), str(named("a", "b"))):
        assert "in a text format" in ws.error(text.encode())
