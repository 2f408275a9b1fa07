"""The ranges and ties that `compile --find-ranges` finds around one request."""

import json

import memplan
import numpy as np
import onnx
import pytest
from support.drop_in import options
from support.serving import assert_same, floats, stock
from support.workspace import parse

pytestmark = pytest.mark.in_process


def found_for(ws, model, feeds):
    """Returns the ranges as text, and a check that a request is served as stock serves it."""
    (ws.folder / "request").mkdir()
    for number, (name, feed) in enumerate(feeds.items()):
        onnx.save_tensor(
            onnx.numpy_helper.from_array(feed, name), ws.folder / f"request/input_{number}.pb"
        )
    printed = ws.cli(
        "compile",
        ws.write(model),
        "-o",
        "out",
        "--find-ranges",
        "--data",
        "request",
        "--threads",
        1,
    ).stdout
    session, reference = memplan.Session(ws.folder / "out"), stock(ws.model)

    def serve(**others):
        assert_same(session.run(None, others), reference.run(None, others))

    serve(**feeds)
    return printed.partition("planned for ")[2].partition("\n")[0], serve


def test_unnamed_axes_that_must_agree_become_one_dim_even_at_size_1(ws):
    model = parse(
        "(float[?, 4] x, float[4, ?] z) => (float[?, 4] y) { t = Transpose(z)  s = Add(x, t)  y = Tanh(s) }"
    )
    ranges, serve = found_for(ws, model, {"x": floats(1, 4), "z": floats(4, 1)})
    assert ranges == "axis0=1..16384"
    serve(x=floats(900, 4), z=floats(4, 900))


def test_name_that_is_reused_for_other_sizes_ties_nothing(ws):
    model = parse(
        "(float[n] x, float[n] z) => (float[?] y) { c = Concat<axis = 0>(x, z)  y = Tanh(c) }"
    )
    _, serve = found_for(ws, model, {"x": floats(5), "z": floats(9)})
    serve(x=floats(70), z=floats(2))


def test_input_that_is_broadcast_keeps_its_size(ws):
    model = parse(
        "(float[n, 4] x, float[m, 4] z) => (float[?, 4] y) { s = Add(x, z)  y = Tanh(s) }"
    )
    _, serve = found_for(ws, model, {"x": floats(5, 4), "z": floats(1, 4)})
    serve(x=floats(70, 4), z=floats(1, 4))


def positions(length):
    return parse(
        """(float[seq] x, float[past] cache, float[total] mask) => (float[?] y) {
        all = Concat<axis = 0>(cache, x)  masked = Mul(all, mask)  end = Shape(all)
        own = Slice(table, zero, end)  y = Add(masked, own) }""",
        table=floats(length),
        zero=[0],
    )


@pytest.mark.parametrize(("seq", "past"), [(7, 0), (1, 0), (1, 30)])
def test_mask_is_tied_to_a_sum_which_a_table_limits(ws, seq, past):
    def request(seq, past):
        return {"x": floats(seq), "cache": floats(past), "mask": floats(seq + past)}

    ranges, serve = found_for(ws, positions(300), request(seq, past))
    assert "seq+past<=300" in ranges
    serve(**request(1, 299))
    serve(**request(299, 1))


@pytest.mark.parametrize("length", [9, 512])
def test_end_of_a_table_is_found_exactly(ws, length):
    model = parse(
        "(float[n] x) => (float[n] y) { end = Shape(x)  own = Slice(table, zero, end)  y = Add(x, own) }",
        table=floats(512),
        zero=[0],
    )
    assert found_for(ws, model, {"x": floats(length)})[0] == "n=1..512"


def test_model_that_needs_multiples_of_a_stride_gets_wide_ranges(ws):
    model = parse(
        """(float[1, 1, h, w] x) => (float[1, 1, h, w] y) { p = MaxPool<kernel_shape = [14, 14], strides = [14, 14]>(x)
        r = Resize(p, "", scales)  y = Add(x, r) }""",
        scales=np.float32([1, 1, 14, 14]),
    )
    _, serve = found_for(ws, model, {"x": floats(1, 1, 28, 42)})
    serve(x=floats(1, 1, 14 * 40, 14))


def test_memory_follows_the_request_and_a_far_larger_row_is_compiled_for(ws):
    model = parse(
        """(float[n, 3, h, w] x) => (float[n, 1, h, w] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)  b = Tanh(a)  y = Conv<pads = [1, 1, 1, 1]>(b, second) }""",
        first=floats(64, 3, 3, 3) / 5,
        second=floats(1, 64, 3, 3) / 24,
    )
    session, peaks = (
        memplan.InferenceSession(
            ws.write(model), options(), dims={"n": 1, "h": (1, 16), "w": (1, 16)}
        ),
        [],
    )
    for size, compilations in ((16, 1), (40, 2), (200, 2), (1024, 3), (40, 3)):
        feeds = {"x": floats(1, 3, size, size)}
        assert_same(session.run(None, feeds), stock(ws.model).run(None, feeds))
        assert (session.stats().compilations, session.stats().stock_runs) == (compilations, 0)
        peaks.append(session.stats().peak_working_bytes)
    assert peaks[1] < 2 << 20
    assert peaks[3] < 64 * 4 * 1024**2 / 2  # Half of one tensor.


def test_bill_of_a_model_without_rows_is_that_of_the_request(ws):
    model = parse(
        "(float[n] x) => (float[n] y) { a = Tanh(x)  b = CumSum(a, axis)  y = Add(a, b) }", axis=0
    )
    found_for(ws, model, {"x": floats(100_000)})
    assert memplan.Session(ws.folder / "out").run(None, {"x": floats(3)})[0].shape == (3,)
    assert json.loads(ws.cli("inspect", "out", "--json").stdout)["arena_bytes"] <= 4 << 20


def test_model_that_amplifies_rounding_keeps_the_fusions_of_stock(ws):
    """With its width a constant, ONNX Runtime would move the scale into the product."""
    model = parse(
        """(float[1, n, 48] x) => (float[1, n, 64] y) {
        s = Shape(x)  w = Gather(s, two)  f = Cast<to = 1>(w)  r = Sqrt(f)  flat = Concat<axis = 0>(one, any, w)
        same = Reshape(x, flat)  d = Div(same, r)  p = MatMul(d, weights)  q = Div(p, third)  m = Mul(q, huge)  y = Sin(m) }""",
        two=[2],
        one=[1],
        any=[-1],
        weights=floats(48, 64),
        third=np.float32(1 / 3),
        huge=floats(64) * 1e7,
    )
    found_for(ws, model, {"x": floats(1, 5, 48)})


def test_an_unnamed_axis_of_a_state_is_not_tied_to_the_samples_beside_it(ws):
    model = parse(
        """(float[?, ?] samples, float[1, ?, 1] state) => (float[1, ?, 1] next) {
          level = ReduceMean(samples, time)  next = Add(state, level)
        }""",
        time=[1],
    )
    session = memplan.InferenceSession(ws.write(model), state={"state": "next"})
    samples = floats(1, 576)
    outputs = session.run(["next"], {"samples": samples}, state=session.new_state())
    assert_same(outputs, [samples.mean().reshape(1, 1, 1)])
