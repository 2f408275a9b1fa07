"""Compiling models that run in stages."""

import memplan
import numpy as np
import onnx
import pytest
from support import staged
from support.compiling import compile_and_compare
from support.serving import assert_same, floats, stock
from support.staged import MERGED_DIMS, MERGED_STATE, ONE, ZERO, durations
from support.workspace import parse

pytestmark = pytest.mark.in_process

CHANNELS = 256


def vocoder():
    graph = """(float[n] durations) => (float[1, 1, ?] audio) {
      sum = ReduceSum<keepdims = 0>(durations)  frames = Max(sum, one)
      times = Range(zero, frames, one)  phase = Cos(times)  signal = Unsqueeze(phase, outer)
      wide = Conv<pads = [1, 1]>(signal, up)  bent = Tanh(wide)  gate = Sigmoid(wide)
      gated = Mul(bent, gate)  audio = Conv<pads = [1, 1]>(gated, down)
    }"""
    weights = {"up": floats(CHANNELS, 1, 3), "down": floats(1, CHANNELS, 3) / CHANNELS}
    return parse(graph, zero=ZERO, one=ONE, outer=[0, 1], **weights)


def test_a_later_stage_runs_in_pieces_once_it_is_large(ws):
    frames = 60000
    requests = map(durations, (1, 300, 16383, 16384, frames))
    _, session = compile_and_compare(ws, vocoder(), requests, dims={"n": (1, 4)})
    one_tensor = frames * CHANNELS * 4
    assert session.arenas.stats().fallback_peak_bytes < 0.75 * one_tensor
    assert "runs in pieces" in ws.cli("inspect", "compiled").stdout
    ws.cli("verify", "compiled")


def test_found_ranges_leave_a_later_stage_in_pieces_and_planned(ws):
    frames, channels = 5000, 4096
    model = parse(
        """(float[batch, n] durations) => (float[batch, 1, ?] audio) {
          sum = ReduceSum<keepdims = 0>(durations)  frames = Max(sum, one)
          times = Range(zero, frames, one)  column = Unsqueeze(durations, last)
          aligned = Mul(column, times)  phase = Sin(aligned)  signal = ReduceMean(phase, middle)
          wide = Conv<pads = [1, 1]>(signal, up)  bent = Tanh(wide)  gate = Sigmoid(wide)
          gated = Mul(bent, gate)  audio = Conv<pads = [1, 1]>(gated, down)
        }""",
        zero=ZERO,
        one=ONE,
        last=[2],
        middle=[1],
        up=floats(channels, 1, 3),
        down=floats(1, channels, 3) / channels,
    )
    requests = [{"durations": np.full((rows, 2), frames / 2 / rows, "f")} for rows in (1, 2)]
    (ws.folder / "request").mkdir()
    first = onnx.numpy_helper.from_array(requests[0]["durations"], "durations")
    onnx.save_tensor(first, ws.folder / "request/input_0.pb")
    options = {"find_ranges": True, "data": ws.folder / "request"}
    _, session = compile_and_compare(ws, model, requests[:1], **options)
    assert session.arenas.stats().fallback_peak_bytes < 0.75 * frames * channels * 4
    assert_same(session.run(None, requests[1]), stock(model).run(None, requests[1]))


def test_splitting_a_later_stage_does_not_round_the_float16_that_it_takes(ws):
    model = parse(
        """(float[n] durations, float16[1] x) => (float16[1, 1, ?] audio) {
          large = Mul(x, x)  sum = ReduceSum<keepdims = 0>(durations)  frames = Max(sum, one)
          times = Range(zero, frames, one)  phase = Sin(times)  half = Cast<to = 10>(phase)
          signal = Unsqueeze(half, outer)  wide = Conv<pads = [1, 1]>(signal, up)
          bent = Tanh(wide)  gate = Sigmoid(wide)  gated = Mul(bent, gate)
          low = Conv<pads = [1, 1]>(gated, down)  loud = Add(low, large)  audio = Div(loud, x)
        }""",
        zero=ZERO,
        one=ONE,
        outer=[0, 1],
        up=floats(CHANNELS, 1, 3).astype("f2"),
        down=(floats(1, CHANNELS, 3) / CHANNELS).astype("f2"),
    )
    requests = [durations(frames) | {"x": np.float16([300])} for frames in (5, 20000)]
    compile_and_compare(ws, model, requests, dims={"n": (1, 4)})


def test_a_compiled_state_keeps_its_cache_without_rounding_float16(ws):
    model = staged.half_around_a_cache()
    _, session = compile_and_compare(
        ws, model, [], dims=staged.HALF_DIMS, state={"past": "present"}
    )
    state = session.new_state()
    for feeds in staged.HALF_STEPS:
        assert session.run(["y"], feeds, state=state)[0].tolist() == [300] * 4
        assert state.arrays()["past"].shape == (1, 2)


def test_weights_within_branches_are_compiled(ws):
    model = parse(
        """(float[n, 128] x, bool c) => (float[n, 128] y) { y = If(c) <
          then_branch = t () => (float[] r) { e = MatMul(x, w)  r = Tanh(e) },
          else_branch = f () => (float[] r) { e = MatMul(x, w)  r = Sin(e) }> }""",
        w=floats(128, 128) / 128,
    )
    for branch in model.graph.node[0].attribute:
        branch.g.initializer.extend(
            parse("() => () {}", w=floats(128, 128) / 128).graph.initializer
        )
    del model.graph.initializer[:]
    requests = [{"x": floats(3, 128), "c": np.array(c)} for c in (True, False)]
    compile_and_compare(ws, model, requests, dims={"n": (1, 8)})


def test_a_compiled_merged_decoder_takes_a_state(ws):
    model = staged.merged(width=64)
    _, session = compile_and_compare(ws, model, [], dims=MERGED_DIMS, state=MERGED_STATE)
    for actual, expected in staged.converse(session, stock(model), width=64):
        assert_same(actual, expected)


def test_the_one_line_serves_any_size_from_one_folder(ws):
    model = staged.timed(width=4096)
    session = memplan.InferenceSession(ws.write(model), dims={"n": (1, 4)})
    for feeds in map(durations, (2000, 3, 9000)):
        assert_same(session.run(None, feeds), stock(model).run(None, feeds))
    assert session.stats().stock_runs == 0


def test_a_constant_two_subgraphs_deep_is_compiled(ws):
    model = parse(
        """(float[n, 4] x, int64 trips) => (float[n, 4] y) {
          y = Loop(trips, "", x) <body = step (int64 i, bool go, float[] p)
              => (bool again, float[] next) {
            again = Identity(go)  is_later = Cast<to = 9>(i)
            next = If(is_later) <
              then_branch = t () => (float[] a) {
                w = Constant<value = float[4] {1, 2, 3, 4}>()  a = Add(p, w) },
              else_branch = f () => (float[] b) { b = Sin(p) }>
          }>
        }"""
    )
    compile_and_compare(ws, model, [{"x": floats(3, 4), "trips": np.array(3)}], dims={"n": (1, 8)})


def test_a_branch_that_captures_float16_is_compiled(ws):
    model = parse(
        """(float16[n, 4] x, bool c) => (float16[n, 4] y) {
          a = Exp(x)
          y = If(c) <then_branch = t () => (float16[] r) { r = Mul(a, x) },
                     else_branch = f () => (float16[] r) { r = Sin(a) }>
        }"""
    )
    requests = [{"x": floats(3, 4).astype("f2"), "c": np.array(c)} for c in (True, False)]
    compile_and_compare(ws, model, requests, dims={"n": (1, 8)})


GATE = "count = Shape<end = 1>(hints)  any = Min(count, one)  gate = Cast<to = 1>(any)  y = Mul(x, gate)"
LATER_STAGES = {
    "no other reader": "found = NonZero(x)  s = ReduceSum<keepdims = 0>(found)  z = Cast<to = 1>(s)",
    "read in a branch too": """z = If(flag) <then_branch = t () => (float a) { a = ReduceSum<keepdims = 0>(hints) },
        else_branch = e () => (float b) { b = ReduceSum<keepdims = 0>(x) }>""",
}


@pytest.mark.parametrize("rest", LATER_STAGES)
def test_empty_input_gets_no_arithmetic_that_was_worked_out_for_others(ws, rest):
    model = parse(
        f"(float[n, 4] x, float[m, 8] hints, bool flag) => (float[n, 4] y, float z) {{ {GATE}  {LATER_STAGES[rest]} }}",
        one=[1],
    )
    some, none = (
        {"x": floats(2, 4), "hints": floats(m, 8), "flag": np.array(False)} for m in (3, 0)
    )
    _, session = compile_and_compare(ws, model, [some], dims={"n": (1, 4), "m": (1, 9)})
    with pytest.raises(memplan.MemplanError, match="m is 0"):
        session.run(None, none)
    session = memplan.InferenceSession(ws.model, memory="1GiB")
    for feeds in (some, none):
        assert_same(session.run(None, feeds), stock(model).run(None, feeds))


@pytest.mark.parametrize(("width", "is_in_stages"), [(16, False), (600, True)])
def test_small_loop_is_left_to_onnx_runtime(ws, width, is_in_stages):
    model = parse(
        f"""(float[s, n, {width}] x, float[n, {width}] h) => (float[n, {width}] end, float[s, n, {width}] y) {{
        end, y = Scan(h, x) <num_scan_inputs = 1, body = cell (float[n, {width}] a, float[n, {width}] v)
            => (float[n, {width}] c, float[n, {width}] d) {{ p = MatMul(a, w)  sum = Add(p, v)  c = Tanh(sum)  d = Neg(c) }}> }}""",
        w=floats(width, width) / width,
    )
    requests = [{"x": floats(steps, 2, width), "h": floats(2, width)} for steps in (1, 50)]
    compile_and_compare(ws, model, requests, dims={"s": (1, 50), "n": (1, 2)})
    assert ("stage" in ws.cli("inspect", "compiled").stdout) == is_in_stages
