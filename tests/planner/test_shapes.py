import numpy as np
import pytest
from support.workspace import parse

INT64_MAX = 2**63 - 1


def test_four_bit_tensors_pack_over_the_whole_tensor(ws):
    plan = ws.plan(
        """(float[9] x) => (int8[9] y) <float s = {0.25}, int4 z = {0}, int8 w = {0}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = QuantizeLinear(d, s, w) }""",
        "--allow all",
    )
    assert [plan[name]["bytes"] for name in "qdy"] == [5, 36, 9]


def test_shape_arithmetic_in_float32_and_extreme_slice_bounds(ws):
    plan = ws.plan(
        parse(
            """(float[1, 1, h, 10] x) => (float[?] y) {
        s = Shape(x) f = Cast <to = 1> (s) g = Mul(f, scale) c = Ceil(g) t = Cast <to = 7> (c)
        r = Resize(x, , , t) back = Slice(r, last, lowest, axis, last) y = Reshape(back, target)
        scaled = Resize(x, , scale) }""",
            scale=np.float32([1, 1, 0.5, 0.7]),
            last=[-1],
            lowest=[-INT64_MAX - 1],
            axis=[3],
            target=[0, -1],
        ),
        "--dim h=7",
    )
    assert plan["back"]["shape"] == [1, 1, 4, 7]
    assert plan["y"]["shape"] == [1, 28]
    assert plan["scaled"]["shape"] == [1, 1, 3, 7]


@pytest.mark.parametrize("opset", [10, 19, 22])
def test_pooling_drops_a_window_that_starts_in_the_padding(ws, opset):
    plan = ws.plan(
        parse(
            """(float[1, 1, 5] x) => (float[?] y) {
        y = MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x) }""",
            opset,
        )
    )
    assert plan["y"]["shape"] == [1, 1, 3]


def test_opset_7_attributes_resolve(ws):
    plan = ws.plan(
        parse(
            """(float[2, 6] x) => (float[?] y) {
        a = Slice <starts = [1], ends = [2]> (x) b, mask = Dropout(a) y = Unsqueeze <axes = [0]> (b) }""",
            7,
        ),
        "--allow all",
        run=False,
    )
    assert (plan["y"]["shape"], plan["mask"]["bytes"]) == ([1, 1, 6], 24)


def test_empty_tensors_and_an_empty_arena(ws):
    plan = ws.plan(
        parse(
            """(float[0, 4] x, float[1, 4] k) => (float[?] y) {
        a = Neg(x) b = Reshape <allowzero = 1> (a, zero) y = Concat <axis = 0> (b, k) }""",
            zero=[0, 4],
        ),
        "--allow all",
    )
    assert (plan["b"]["bytes"], plan.arena) == (0, 256)
    assert ws.plan("(float[4] x) => (float[4] y) { y = Neg(x) }", "--outputs external").arena == 0


def test_stale_declared_shapes_lose_with_a_warning(ws):
    plan = ws.plan(
        "(float[4] x) => (float[4] y) <float[4] a> { a = Neg(x) y = Exp(a) }", "--shape x=100"
    )
    assert plan["a"]["shape"] == [100]
    assert '"a" is declared as [4] but is [100]' in plan.json["warnings"][0]


def test_unused_and_absent_outputs(ws):
    plan = ws.plan(
        parse(
            """(float[3, 1, 2] x) => (float[?] y) {
        unused, , y = LSTM <hidden_size = 1> (x, w, r) }""",
            w=np.ones((1, 4, 2), "f"),
            r=np.ones((1, 4, 1), "f"),
        )
    )
    assert plan["unused"]["offset"] != plan["y"]["offset"]


def test_model_local_functions_with_attribute_references(ws):
    plan = ws.plan("""(float[2, 3] x) => (float[?] y) {
          a = custom.Twice <along = 1> (x) b = custom.Twice(a) s = custom.Dims(b) y = Expand(b, s) }
        <domain: "custom", opset_import: ["" : 21]> Twice <along: int = 0> (p) => (q) {
          q = Concat <axis: int = @along> (p, p) }
        <domain: "custom", opset_import: ["" : 21]> Dims (p) => (q) { q = Shape(p) }""")
    assert (plan["a"]["shape"], plan["y"]["shape"]) == ([2, 6], [4, 6])


UNKNOWABLE = """(float[3, 4] x) => (float y, int64[2] s) {
    found = NonZero(x) pairs = Transpose(found) s = Shape(pairs) f = Cast <to = 1> (pairs)
    rows = ReduceMax <axes = [0], keepdims = 0> (f) y = ReduceSum <keepdims = 0> (f) }"""


def test_known_dims_flow_through_dynamic_tensors(ws):
    model = parse(UNKNOWABLE, 17)
    plan = ws.plan(model)
    assert plan.dynamic() == {"found", "pairs", "f"}
    assert (plan["f"]["shape"], plan["rows"]["shape"]) == ([-1, 2], [2])
    assert "node 0 (NonZero)" in plan["f"]["cause"]
    assert "--strict" in ws.error(model, "--strict")


def test_upper_bound_from_the_engine_flows_downstream(ws):
    engine = {"tensors": {"found": {"max_shape": [2, 12]}}}
    plan = ws.plan(parse(UNKNOWABLE, 17), "--strict --allow all", engine)
    assert plan["f"]["shape"] == [12, 2]


def test_custom_operator_is_dynamic_until_the_engine_describes_it(ws):
    model = """(float[n] x) => (float[?] y) <float[9] a> {
        a, b, blob = custom.Thing(x) y = Add(a, b) rest = Neg(x) }"""
    plan = ws.plan(model, "--dim n=1..8", run=False)
    assert plan.dynamic() == {"a", "b", "blob", "y"}
    assert "unknown operator" in plan["y"]["cause"]
    outputs = [{"like_input": 0}, {"dtype": "float32", "shape": [2, "n"]}, {"bytes": "1KiB"}]
    plan = ws.plan(
        model, "--dim n=1..8", {"operators": {"custom:Thing": {"outputs": outputs}}}, run=False
    )
    assert (plan["y"]["shape"], plan["blob"]["bytes"], plan.dynamic()) == ([2, 8], 1024, set())


def test_strings_and_sequences_are_dynamic(ws):
    plan = ws.plan("""(float[4] x) => (float[?] y) {
        text = Cast <to = 8> (x) back = Cast <to = 1> (text)
        list = SequenceConstruct(back, x) y = ConcatFromSequence <axis = 0> (list) }""")
    assert plan.dynamic() == {"text", "list"}


def branch(name, body):
    return f"{name}_branch = {name} () => (float[] {name}_out) {{ {name}_out = {body} }}"


def test_two_conditionals_and_a_capture_two_levels_down(ws):
    inner = "If(d) <then_branch = p () => (float[] u) { u = Neg(a) }, else_branch = q () => (float[] v) { v = Abs(a) }>"
    plan = ws.plan(f"""(float[64] x, bool c, bool d) => (float[64] y) {{ a = Exp(x) b = Sin(x)
        first = If(c) <{branch("then", inner)}, {branch("else", inner)}>
        second = If(d) <{branch("then", "Cos(b)")}, {branch("else", "Identity(b)")}>
        y = Add(first, second) }}""")
    assert plan["a"]["last_step"] == 2
    assert plan["first"]["offset"] != plan["second"]["offset"]


def test_branches_of_different_shapes_take_the_larger_unless_the_condition_is_known(ws):
    branches = f"<{branch('then', 'Concat <axis = 0> (x, x)')}, {branch('else', 'Neg(x)')}>"
    plan = ws.plan(
        f"""(float[n] x, bool c) => (float[?] y, float[?] z) <int64 four = {{4}}> {{
        n = Size(x) small = Less(n, four) y = If(small) {branches} z = If(c) {branches} }}""",
        "--dim n=1..5",
    )
    assert (plan["y"]["shape"], plan["z"]["shape"]) == ([6], [10])


@pytest.mark.parametrize(
    ("trips", "dynamic"), [("three", set()), ("count", {"grown", "p", "q", "seen"})]
)
def test_loop_state_that_grows_swaps_or_is_ignored(ws, trips, dynamic):
    plan = ws.plan(
        f"""(float[2] x, float[5] w, int64 count) => (float[?] grown)
      <int64 three = {{3}}, bool yes = {{1}}> {{ a = Exp(x)
        grown, p, q, kept, seen = Loop({trips}, yes, x, x, w, x) <body = b
          (int64 i, bool go, float[?] g, float[?] s, float[?] t, float[2] ignored)
          => (bool on, float[?] g2, float[?] s2, float[?] t2, float[2] k, float[2] e) {{
            on = Identity(go) g2 = Concat <axis = 0> (g, a) s2 = Identity(t) t2 = Identity(s)
            k = Neg(a) e = Abs(a) }}> }}""",
        "--allow all",
    )
    assert plan.dynamic() == dynamic
    if not dynamic:
        assert [plan[name]["shape"] for name in ("grown", "p", "q", "seen")] == [
            [8],
            [5],
            [2],
            [3, 2],
        ]


def test_scan_outputs_get_slots(ws):
    plan = ws.plan("""(float[2] s, float[5, 2] x) => (float[?] y) { last, y = Scan(s, x) <num_scan_inputs = 1,
        body = b (float[2] sum, float[2] row) => (float[2] next, float[2] out) {
          next = Add(sum, row) out = Neg(next) }> }""")
    assert plan["y"]["shape"] == [5, 2]
