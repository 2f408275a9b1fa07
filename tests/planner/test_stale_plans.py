"""Whatever decided a plan is checked against the model, and saving one destroys nothing."""

import memplan
import numpy as np
import onnx
import pytest
from support.workspace import parse

pytestmark = pytest.mark.in_process

SLICE = "end = Add(start, one)  t = Neg(x)  u = Slice(t, start, end)  y = Mul(u, gain)"
STARTS = {
    "table": "start = Gather(table, one)",
    "branch": """start = If(yes) <
        then_branch = a () => (int64[1] p) { p = Cast <to = 7> (small) },
        else_branch = b () => (int64[1] q) { q = Identity(one) }>""",
    "function": "start = custom.Start()",
    "floats": """start = If(yes) <
        then_branch = a () => (int64[1] p) { f = Constant <value_floats = [VALUE.0]> ()  p = Cast <to = 7> (f) },
        else_branch = b () => (int64[1] q) { q = Identity(one) }>""",
}
START = """<domain: "custom", opset_import: ["": 21]> Start () => (index) {
    real = Constant <value = float[1] {VALUE}> ()  index = Cast <to = 7> (real) }"""
X = np.float32([1, 2, 3, 4])


def slicing(how, start, gain=1.0):
    body = STARTS[how].replace("VALUE", str(start))
    model = parse(
        f"(float[4] x) => (float[1] y) {{ {body}  {SLICE} }}",
        table=np.full(100, start),
        small=np.float32([start]),
        gain=np.float32([gain]),
        one=[1],
        yes=True,
    )
    model.functions.append(onnx.parser.parse_function(START.replace("VALUE", str(start))))
    return model


@pytest.mark.parametrize("how", STARTS)
def test_changed_constant_is_refused_and_a_changed_weight_is_not(how):
    plan = memplan.plan(slicing(how, 0), allow="all")
    assert memplan.Session(slicing(how, 0, gain=5), plan).run(None, {"x": X}) == [-5]
    with pytest.raises(memplan.MemplanError, match="other values of the constant"):
        memplan.Session(slicing(how, 2), plan)
    with pytest.raises(memplan.MemplanError, match="other values of the constant"):
        plan.verify(slicing(how, 2))


def test_default_that_decides_through_a_branch_cannot_be_fed():
    model = slicing("branch", 0)
    model.graph.input.append(onnx.helper.make_tensor_value_info("small", 1, [1]))
    session = memplan.Session(model, memplan.plan(model, allow="views"))
    with pytest.raises(memplan.MemplanError, match="takes it as a constant"):
        session.run(None, {"x": X, "small": np.float32([2])})


def test_stored_plan_that_lists_no_constants_runs_only_if_it_needs_no_list(request):
    data = request.path.parents[1] / "data"
    plan = memplan.load(data / "large-table-2.memplan")
    plan.verify(data / "large-table-2.onnx")
    with pytest.raises(memplan.MemplanError, match=r'constant "table".*plan the model again'):
        memplan.Session(data / "large-table-2.onnx", plan)
    assert memplan.Session(data / "format-2.onnx", data / "format-2.memplan").output_names


@pytest.mark.parametrize(
    ("update", "dims", "expected"),
    [
        ("Add(h, x)", {"p": 1}, [[8], [9]]),
        ("Concat <axis = 0> (h, x)", {"p": (0, 4)}, [[7, 1], [7, 1, 1]]),
    ],
)
def test_state_starts_from_its_default_also_after_a_reset(update, dims, expected):
    graph = f"(float[1] x, float[p] h) => (float[?] y, float[?] next) {{ next = {update}  y = Abs(next) }}"
    model = parse(graph, h=np.float32([7]))
    session = memplan.Session(model, memplan.plan(model, dims=dims, state={"h": "next"}))
    state = session.new_state()
    for _ in range(2):
        steps = [session.run(None, {"x": X[:1]}, state=state)[0].tolist() for _ in expected]
        assert steps == expected
        state.reset()


@pytest.mark.parametrize("make", [memplan.plan, memplan.record])
def test_save_keeps_the_model_its_weights_and_a_mode(tmp_path, make):
    model = parse("(float[512] x) => (float[512] y) { y = Add(x, w) }", w=np.ones(512, "f"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    made = make(tmp_path / "model.onnx")
    for name in ("model.onnx", "weights"):
        with pytest.raises(memplan.MemplanError, match="would overwrite an input"):
            made.save(tmp_path / name)
    (tmp_path / "kept").touch(mode=0o600)
    made.save(tmp_path / "kept")
    assert (tmp_path / "kept").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "kept").stat().st_size > 0


def test_save_keeps_a_model_whose_path_it_was_never_told(ws):
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    with pytest.raises(memplan.MemplanError, match="would overwrite an ONNX model"):
        memplan.plan(model).save(ws.write(model))


def test_bias_before_an_operator_whose_size_the_data_decides_may_be_retrained():
    graph = "(float[4] x) => (int64[1, ?] y) { t = Neg(bias)  a = Add(x, t)  y = NonZero(a) }"
    session = memplan.Session(parse(graph, bias=X % 3), memplan.plan(parse(graph, bias=X)))
    assert session.run(None, {"x": X})[0].tolist() == [[2, 3]]
