"""A Session on plans with stages."""

import threading

import memplan
import numpy as np
import pytest
from support import staged
from support.serving import assert_same, floats, stock
from support.staged import MERGED_DIMS, MERGED_STATE, ONE, ZERO, durations
from support.workspace import ROOT, parse

pytestmark = pytest.mark.in_process

MIB = 1 << 20


def session_of(model, dims=None, unplanned=0, state=None, **options):
    plan = memplan.plan(model, dims=dims, allow="all", state=state)
    assert plan.profiles[0].stages
    assert plan.profiles[0].unplanned_tensors == unplanned
    return memplan.Session(model, plan, 1, **options)


def compare(model, requests, dims=None, unplanned=0):
    session, reference = session_of(model, dims, unplanned), stock(model)
    for feeds in requests:
        assert_same(session.run(None, feeds), reference.run(None, feeds))
    return session


def test_any_size_that_the_data_gives_runs_in_one_block():
    model = staged.timed()
    session = compare(model, map(durations, (3, 9000, 0, 1, 500)), {"n": (1, 4)}, unplanned=1)
    # `wide` and `wave` share their bytes. From the pool they would take twice this.
    assert 9000 * 1024 <= session.arenas.stats().fallback_peak_bytes < 9000 * 1024 * 1.3


def test_a_size_beyond_what_a_float_counts_to():
    model = parse(
        "(int64[1] n) => (int64 y) { ones = Expand(one, n)  same = Abs(ones)  y = Size(same) }",
        one=np.int8([1]),
    )
    compare(model, [{"n": np.array([size])} for size in (2, 2**24 + 3)], unplanned=1)


def test_a_size_at_which_the_model_is_invalid_is_an_error_and_the_next_request_works():
    model = parse(
        """(float[n] x) => (float[?, 3] y) {
          keep = Greater(x, zero)  some = Compress(x, keep)  rows = Reshape(some, three)  y = Exp(rows)
        }""",
        zero=ZERO,
        three=[-1, 3],
    )
    session = compare(model, [{"x": np.float32([1, 2, -1, 3])}], {"n": (1, 8)}, unplanned=1)
    with pytest.raises(memplan.MemplanError, match=r"stage 1: .*some_0=2.*Reshape"):
        session.run(None, {"x": np.float32([1, -2, 3])})
    assert session.run(None, {"x": np.ones(6, "f")})[0].shape == (2, 3)


def test_a_budget_that_a_later_stage_exceeds_names_the_size():
    model, budget = staged.timed(), memplan.MemoryBudget(8 * MIB)
    session = session_of(model, {"n": (1, 4)}, unplanned=1, budget=budget)
    with pytest.raises(MemoryError, match=r"the data asks for times_0=50000, so stage 1 needs"):
        session.run(None, durations(50000))
    assert_same(session.run(None, durations(4000)), stock(model).run(None, durations(4000)))


def test_carried_values_swap_and_grow_while_a_capture_stays():
    requests = [
        {"x": floats(n, 4), "trips": np.array(trips)} for n, trips in [(2, 5), (3, 0), (1, 40)]
    ]
    compare(staged.GROWING, requests, {"n": (1, 3)})


def test_the_output_of_one_if_outlives_the_next():
    branches = """<then_branch = t () => (float[] r) { e = Exp(x)  r = Neg(e) },
                   else_branch = f () => (float[] r) { e = Sin(x)  r = Abs(e) }>"""
    model = parse(
        f"(float[64] x, bool c, bool d) => (float[64] y) {{ a = If(c) {branches}"
        f" b = If(d) {branches} y = Sub(a, b) }}"
    )
    flags = [(True, False), (False, True), (True, True)]
    compare(model, [{"x": floats(64), "c": np.array(c), "d": np.array(d)} for c, d in flags])


def test_a_branch_is_planned_only_for_the_sizes_that_take_it():
    model = parse(
        """(float[n, 4] x) => (float y) {
          shape = Shape(x)  n = Gather(shape, zero)  is_one = Equal(n, one)
          y = If(is_one) <
            then_branch = t () => (float r) {
              row = Squeeze(x, first)  e = Exp(row)  r = ReduceSum<keepdims = 0>(e) },
            else_branch = f () => (float r) { e = Sin(x)  r = ReduceSum<keepdims = 0>(e) }>
        }""",
        zero=0,
        one=1,
        first=[0],
    )
    compare(model, [{"x": floats(n, 4)} for n in (1, 5, 2)], {"n": (1, 5)})


def test_no_output_is_an_input_or_another_output():
    model = parse(
        """(float[4] x, int64 trips) => (float[4] a, float[4] b) {
          a, b = Loop(trips, "", x, x) <body = step (int64 i, bool go, float[] u, float[] v)
              => (bool again, float[] w, float[] w) { again = Identity(go)  e = Exp(u)  w = Sin(e) }>
        }"""
    )
    session, x = session_of(model), floats(4)
    for trips in (0, 2):
        arrays = [x, *session.run(None, {"x": x, "trips": np.array(trips)})]
        assert len({array.ctypes.data for array in arrays}) == 3
        np.testing.assert_equal(arrays[1], arrays[2])


def test_random_nodes_of_two_stages_draw_other_numbers():
    model = parse(
        """(float[64] x) => (float[64] a, float[?] b) {
          keep = Greater(x, zero)  some = Compress(x, keep)
          a = RandomNormalLike(x)  b = RandomNormalLike(some)
        }""",
        zero=ZERO,
    )
    a, b = session_of(model, unplanned=1).run(None, {"x": np.ones(64, "f")})
    assert not np.allclose(a, b)


def test_float16_is_not_rounded_where_a_stage_would_end():
    model = parse(
        """(float16[4] x, float[4] m) => (float16[?] y) {
          keep = Greater(m, zero)  at = NonZero(keep)  half = Cast<to = 10>(at)
          count = ReduceSum<keepdims = 0>(half)  large = Mul(x, x)
          sum = Add(large, count)  y = Div(sum, x)
        }""",
        zero=ZERO,
    )
    feeds = {"x": np.full(4, 300, "f2"), "m": np.ones(4, "f")}
    session = memplan.Session(model, memplan.plan(model), 1)
    assert_same(session.run(None, feeds), stock(model).run(None, feeds))


def test_float16_is_not_rounded_where_a_stage_would_end_beside_a_state():
    model = staged.half_around_a_cache("e = Exp(new)  a = Concat<axis = 1>(past, e)")
    plan = memplan.plan(model, dims=staged.HALF_DIMS, state={"past": "present"})
    session, past = memplan.Session(model, plan, 1), floats(1, 0)
    state = session.new_state()
    for feeds in staged.HALF_STEPS:
        y, past = stock(model).run(None, feeds | {"past": past})
        assert y.tolist() == [300] * 4
        assert_same([*session.run(["y"], feeds, state=state), state.arrays()["past"]], [y, past])


def test_a_state_that_needs_stages_which_would_round_is_refused():
    model = staged.half_around_a_cache()
    plan = memplan.plan(model, dims=staged.HALF_DIMS, state={"past": "present"})
    with pytest.raises(memplan.MemplanError, match=r"would round float16.*compile the model"):
        memplan.Session(model, plan, 1)


def test_float16_from_constants_is_rounded_where_a_body_captures_it():
    model = parse(
        """(float16[4] x, int64 trips) => (float16[4] y) {
          large = Mul(k, k)
          y = Loop(trips, "", x) <body = step (int64 i, bool go, float16[] p)
              => (bool again, float16[] next) { again = Identity(go)  next = Div(large, p) }>
        }""",
        k=np.float16([300, 1.001, 2, 3]),
    )
    feeds = {"x": np.full(4, 300, "f2"), "trips": np.array(1)}
    session = memplan.Session(model, memplan.plan(model), 1)
    np.testing.assert_equal(session.run(None, feeds), stock(model).run(None, feeds))


def test_a_default_can_be_replaced_in_any_stage():
    model = parse(
        """(float[4] x, float[1] scale) => (float[?] y) {
          scaled = Mul(x, scale)  keep = Greater(scaled, zero)  some = Compress(x, keep)
          y = Mul(some, scale)
        }""",
        zero=ZERO,
        scale=[ONE],
    )
    x = np.float32([1, -2, 3, 4])
    compare(model, [{"x": x}, {"x": x, "scale": np.float32([-3])}], unplanned=1)


def test_each_profile_has_stages_of_its_own():
    model, profiles = staged.GROWING, [{"n": (1, 2)}, {"n": (3, 9)}]
    session = memplan.Session(model, memplan.plan(model, profiles=profiles, allow="all"), 1)
    for feeds in ({"x": floats(n, 4), "trips": np.array(3)} for n in (2, 9)):
        assert_same(session.run(None, feeds), stock(model).run(None, feeds))


def test_an_empty_cache_is_taken_on_the_first_step_and_only_there():
    model, empty = staged.merged(), floats(1, 0, 4)
    feeds = {"x": floats(1, 2, 4), "audio": floats(1, 7, 4), "past": empty, "heard": empty}
    session = compare(model, [feeds | {"cached": np.array([False])}], MERGED_DIMS)
    with pytest.raises(memplan.MemplanError, match='input "heard" is'):
        session.run(None, feeds | {"cached": np.array([True])})


def test_a_state_keeps_the_cache_that_later_steps_leave_empty():
    model = staged.merged()
    session = session_of(model, MERGED_DIMS, state=MERGED_STATE)
    for actual, expected in staged.converse(session, stock(model), steps=[3] + [2] * 15):
        assert_same(actual, expected)


def test_a_failure_in_a_stage_leaves_the_state_as_it_was():
    model, budget = staged.merged(width=1024), memplan.MemoryBudget(16 * MIB)
    dims = MERGED_DIMS | {"t": (1, 3000), "p": (0, 4000)}
    plan = memplan.plan(model, dims=dims, allow="all", state=MERGED_STATE, outputs="external")
    session = memplan.Session(model, plan, 1, budget=budget)
    state, audio = session.new_state(), floats(1, 7, 1024)

    def step(length, cached):
        feeds = {"x": floats(1, length, 1024), "audio": audio, "cached": np.array([cached])}
        return session.run(["y"], feeds, state=state)

    step(2, cached=False)
    before = state.arrays()
    with pytest.raises(MemoryError):
        step(3000, cached=True)
    assert_same(state.arrays().values(), before.values())
    step(1, cached=True)
    assert state.arrays()["past"].shape == (1, 3, 1024)


def test_stored_stages_still_fit_the_models_that_are_made_for_them():
    model, plan = (ROOT / f"tests/data/stages-3.{kind}" for kind in ("onnx", "memplan"))
    assert len(memplan.load(plan).profiles[0].stages) > 4
    memplan.load(plan).verify(model)
    session = memplan.Session(model, plan, 1)
    for feeds in ({"x": floats(n, 4)} for n in range(1, 9)):
        assert_same(session.run(None, feeds), stock(model).run(None, feeds))


def test_threads_share_a_session():
    model = staged.timed()
    session, wrong = session_of(model, {"n": (1, 4)}, unplanned=1, arena_count=3), []
    expected = {n: stock(model).run(None, durations(n))[0] for n in range(100, 4000, 300)}

    def serve():
        for frames, y in expected.items():
            if not np.allclose(session.run(None, durations(frames))[0], y, atol=1e-5):
                wrong.append(frames)

    threads = [threading.Thread(target=serve) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (wrong, session.stats().runs) == ([], 3 * len(expected))


def stacking(declared, rest, element="Sin(p)"):
    return parse(
        f"""(float[n, 4] x, int64 trips) => (float[] y) {{
          last, stack = Loop(trips, "", x) <body = step (int64 i, bool go, float[] p)
              => (bool again, float[] next, float[{declared}] element) {{
            again = Identity(go)  next = Neg(p)  element = {element} }}>
          {rest}
        }}""",
        first=[0],
    )


@pytest.mark.parametrize("dims", [{"n": 3}, {"n": (1, 8)}])
@pytest.mark.parametrize(
    "model",
    [
        stacking("?, ?", "y = Neg(stack)"),
        stacking("n, 4", "y = Neg(stack)"),
        stacking("", "y = Neg(stack)"),
        stacking("", "y = Neg(stack)", element="ReduceSum(x, first)"),
        stacking("?, ?", "sizes = Shape(stack)  y = Cast<to = 1>(sizes)"),
        stacking("", "sum = ReduceSum<keepdims = 0>(stack, first)  y = Add(sum, last)"),
        stacking("n, 4", "row = Unsqueeze(x, first)  y = Concat<axis = 0>(row, stack)"),
    ],
)
def test_after_no_trips_a_stack_has_the_shape_that_onnx_runtime_gives(model, dims):
    plan = memplan.plan(model, dims=dims, allow="all")
    assert any("body" in stage.place for stage in plan.profiles[0].stages)
    session = memplan.Session(model, plan, 1)
    for feeds in ({"x": floats(3, 4), "trips": np.array(trips)} for trips in (0, 2)):
        assert_same(session.run(None, feeds), stock(model).run(None, feeds))


@pytest.mark.parametrize("operands", ["r, x", "x, r", "r, r, x"])
def test_a_join_passes_over_a_branch_that_gives_nothing(operands):
    model = parse(
        f"""(float[n, 4] x, bool c) => (float[?, 4] y) {{
          r = If(c) <then_branch = t () => (float[] a) {{ a = Sin(x) }},
                     else_branch = f () => (float[] b) {{ b = Constant<value = float[0, 0] {{}}>() }}>
          all = Concat<axis = 0>({operands})  y = Exp(all)
        }}"""
    )
    compare(model, [{"x": floats(3, 4), "c": np.array(c)} for c in (False, True)], {"n": (1, 8)})


def test_a_join_passes_over_an_empty_member_of_a_sequence():
    model = parse(
        """(float[3, 4] x, int64 trips) => (float[?, 4] y) {
          none = Constant<value = float[0, 0] {}>()  start = SequenceConstruct(none)
          all = Loop(trips, "", start) <body = step (int64 i, bool go, seq(float[]) some)
              => (bool again, seq(float[]) more) {
            again = Identity(go)  member = Sin(x)  more = SequenceInsert(some, member) }>
          joined = ConcatFromSequence<axis = 0>(all)  y = Exp(joined)
        }"""
    )
    session = memplan.Session(model, memplan.plan(model, allow="all"), 1)
    feeds = {"x": floats(3, 4), "trips": np.array(2)}
    assert_same(session.run(None, feeds), stock(model).run(None, feeds))


@pytest.mark.parametrize("use", ["Exp(w)", "Flatten<axis = 0>(w)"])
def test_a_default_that_only_a_body_reads_can_be_replaced(use):
    model = parse(
        f"""(float[3, 4] x, int64 trips, float[4] w) => (float[3, 4] y) {{
          y = Loop(trips, "", x) <body = step (int64 i, bool go, float[] p)
              => (bool again, float[] next) {{ again = Identity(go)  e = {use}  next = Add(p, e) }}>
        }}""",
        w=floats(4),
    )
    feeds = {"x": floats(3, 4), "trips": np.array(2)}
    compare(model, [feeds, feeds | {"w": np.float32([1, 2, 3, 4])}])


@pytest.mark.parametrize(
    ("fill", "drain"),
    [
        ("Concat<axis = 1>(past, x)", "Slice(past, two, end, time)"),
        ("Concat<axis = 1>(past, x)", "Constant<value = float[1, 0] {}>()"),
        ("Identity(x)", "Slice(past, two, end, time)"),
    ],
)
def test_a_branch_can_empty_a_state(fill, drain):
    model = parse(
        f"""(float[1, n] x, bool fills, float[1, p] past) => (float[1, 1] y, float[1, ?] present) {{
          y = ReduceSum(past)
          present = If(fills) <then_branch = t () => (float[] a) {{ a = {fill} }},
                               else_branch = f () => (float[] b) {{ b = {drain} }}>
        }}""",
        two=[2],
        end=[999],
        time=[1],
    )
    session = session_of(model, {"n": (1, 4), "p": (0, 60)}, state={"past": "present"})
    state, past = session.new_state(), floats(1, 0)
    for fills in (True, False, False, True, False):
        feeds = {"x": np.float32([[1, 2, 3, 4]]), "fills": np.array(fills)}
        y, past = stock(model).run(None, feeds | {"past": past})
        assert_same([*session.run(["y"], feeds, state=state), state.arrays()["past"]], [y, past])


def test_a_branch_is_planned_though_the_widest_data_dim_would_overflow_in_it():
    model = parse(
        """(float[n] x, float frames) => (float[?] y) {
          times = Range(zero, frames, one)  phase = Sin(times)
          sum = ReduceSum<keepdims = 0>(phase)  is_positive = Greater(sum, zero)
          y = If(is_positive) <
            then_branch = t () => (float[] r) {
              column = Unsqueeze(x, second)  square = Mul(column, x)  deep = Unsqueeze(square, third)
              cube = Mul(deep, phase)  r = ReduceSum<keepdims = 0>(cube, both) },
            else_branch = f () => (float[] r) { r = Neg(phase) }>
        }""",
        zero=ZERO,
        one=ONE,
        second=[1],
        third=[2],
        both=[0, 1],
    )
    plan = memplan.plan(model, dims={"n": (1, 2**15)}, allow="all")
    assert plan.profiles[0].unplanned_tensors == 1
    feeds = {"x": floats(3), "frames": np.array(3, "f")}
    assert_same(memplan.Session(model, plan, 1).run(None, feeds), stock(model).run(None, feeds))
