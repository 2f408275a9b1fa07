"""Models run from their plans, against ONNX Runtime's own session."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import onnx
import pytest
from support.serving import assert_same, floats, stock, tokens
from support.workspace import ROOT, parse

pytestmark = pytest.mark.in_process

MODELS = ROOT / "models"
ENCODER, CNN = MODELS / "transformer_encoder.onnx", MODELS / "residual_cnn.onnx"


def serve(model, requests, threads=1, **options):
    session = memplan.Session(model, memplan.plan(model, **options), threads)
    for feeds in requests:
        assert_same(session.run(None, feeds), stock(model).run(None, feeds))
    return session


@pytest.fixture(scope="module")
def encoder_plan():
    return memplan.plan(ENCODER, dims={"batch": (1, 4), "seq": (1, 64)}, allow="all")


@pytest.mark.parametrize("allow", [(), "all"])
@pytest.mark.parametrize("places", [{}, {"inputs": "arena", "outputs": "external"}])
def test_samples_give_onnx_runtimes_outputs_at_mixed_sizes(allow, places):
    options = {"allow": allow, **places}
    serve(
        ENCODER,
        [tokens(4, 64), tokens(1, 1), tokens(2, 7)],
        dims={"batch": (1, 4), "seq": (1, 64)},
        **options,
    )
    serve(CNN, [{"image": floats(n, 3, 32, 32)} for n in (3, 1)], dims={"batch": (1, 4)}, **options)
    serve(MODELS / "branchy_cnn.onnx", [{"image": floats(1, 8, 16, 16)}], **options)
    for bound in (False, True):
        requests = [{"x": floats(n, 16)} for n in (4, 1)]
        serve(
            MODELS / "control_flow.onnx",
            requests,
            dims={"batch": (1, 4)},
            bound_dynamic=bound,
            **options,
        )


def test_sessions_of_different_thread_counts_share_a_process():
    for threads in (2, 1, 0):
        serve(CNN, [{"image": floats(2, 3, 32, 32)}], threads, dims={"batch": 2})


def test_views_folded_nodes_and_shape_arithmetic_call_no_kernel():
    model = parse(
        """(float[n,4] x) => (float[?,?] y) { turned = Transpose(w)  dims = Shape(x)
            flat = Reshape(x, minus)  back = Reshape(flat, dims)  y = MatMul(back, turned) }""",
        w=floats(100, 4),
        minus=[-1],
    )
    assert (
        serve(model, [{"x": floats(3, 4)}], dims={"n": (1, 9)}, allow="all").stats().kernel_calls
        == 1
    )


def test_scratch_takes_dead_bytes_and_otherwise_the_pool():
    graph = """(float[n,64] x) => (float[n,64] y) { wide = Tile(x, times)  narrow = Slice(wide, zero, end, one)
        y = com.microsoft.BiasGelu(narrow, bias) }"""
    for times, in_arena in ((1, 0), (8, 1)):
        model = parse(graph, times=[1, times], zero=[0], end=[64], one=[1], bias=floats(64))
        stats = serve(model, [{"x": floats(8, 64)}], dims={"n": 8}).stats()
        assert (stats.allocations_in_arena, stats.allocations_in_pool) == (in_arena, 1 - in_arena)
    large = serve(model, [{"x": floats(5001, 64)}], dims={"n": 5001})
    assert large.stats().allocations_in_arena == 3  # A piece at a time.


def test_operator_that_the_engine_file_puts_in_place_is_left_unbound():
    model = parse("(float[300] x) => (float[300] y) { a = Neg(x)  b = Gelu(a)  y = Neg(b) }")
    engine = {"features": ["inplace"], "allow_lists": {"inplace": {"add": ["Gelu"]}}}
    assert memplan.plan(model, engine=engine).profiles[0].tensors["b"].sharing == "in_place"
    assert serve(model, [{"x": floats(300)}], engine=engine).stats().unbound_tensors == 1


def test_dims_are_found_within_expressions_and_across_profiles():
    model = parse("(float[a] x, float[b] z) => (float[?] y) { y = Concat <axis = 0> (x, z) }")
    requests = [{"x": floats(32 * n), "z": floats(n % 2 + 1)} for n in (1, 5, 8)]
    session = serve(
        model, requests, shapes={"x": ["32*n"]}, dims={"n": (1, 8)}, profiles=[{"b": 1}, {"b": 2}]
    )
    with pytest.raises(memplan.MemplanError, match=r'input "x" is \[33\]'):
        session.run(None, {"x": floats(33), "z": floats(1)})


def test_profiles_whose_graphs_differ_each_give_the_right_values():
    # With one row, the Transpose is a view.
    graph = (
        "(float[256,n] x) => (float[n,256] y) { a = Sin(x)  b = Transpose(a)  y = MatMul(b, w) }"
    )
    requests = [{"x": floats(256, rows)} for rows in (1, 9, 1)]
    profiles = [{"n": 1}, {"n": (2, 9)}]
    session = serve(parse(graph, w=floats(256, 256) / 16), requests, profiles=profiles, allow="all")
    assert session.stats().kernel_calls == 2 + 3 + 2


def test_strings_sequences_functions_and_constant_outputs_work_inside():
    model = parse("""(float[3] x) => (float[?] y, int64[2] fixed, float[3] x, string[3] words) {
        words = Cast <to = 8> (x)  back = Cast <to = 1> (words)  twice = custom.Twice(back)
        list = SequenceConstruct(twice, x)  y = ConcatFromSequence <axis = 0> (list)
        fixed = Constant <value_ints = [1, 2]> () }
        <domain: "custom", opset_import: ["" : 21]> Twice (a) => (b) { b = Add(a, a) }""")
    session, feeds = memplan.Session(model, memplan.plan(model), 1), {"x": floats(3)}
    names = ["x", "fixed", "y"]
    assert_same(session.run(names, feeds), stock(model).run(names, feeds))
    assert session.run(None, feeds)[3].tolist() == stock(model).run(None, feeds)[3].tolist()


@pytest.mark.parametrize("size", [2, 4096])
def test_held_outputs_stay_intact_and_stall_nothing(size):
    model = parse(
        "(float[4096] x) => (float[?] y) { a = Neg(x)  y = Slice(a, zero, end) }",
        zero=[0],
        end=[size],
    )
    session = memplan.Session(model, memplan.plan(model, allow="all"), 1)
    held = [session.run(None, {"x": np.full(4096, i, "f")}, timeout=60)[0] for i in range(5)]
    del session
    held[0] += 7
    assert [(output.min(), output.max()) for output in held] == [
        (7, 7),
        *((-i, -i) for i in range(1, 5)),
    ]


@pytest.mark.parametrize("size", [6, 600])
@pytest.mark.parametrize("rank", [2, 9])
def test_an_array_gives_the_same_however_numpy_holds_it(size, rank):
    shape = [1] * (rank - 2) + [2, size]
    model = parse(f"(int64{shape} x) => (int64{shape} y) {{ y = Neg(x) }}").SerializeToString()
    session = memplan.Session(model, memplan.plan(model))
    x = np.arange(2 * size).reshape(shape)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.int64, offset=1).reshape(shape)
    for feed in (x, np.asfortranarray(x), x[..., ::-1], unaligned, x.astype(np.longlong)):
        references = sys.getrefcount(feed)
        (y,) = session.run(None, {"x": feed})
        assert_same([y], [-feed])
        assert y.flags.writeable
        assert sys.getrefcount(feed) == references
    with pytest.raises(memplan.MemplanError, match="null character"):
        session.run(None, {"x\0y": x})


@pytest.mark.parametrize("dtype", ["FLOAT16", "BFLOAT16"])
def test_small_output_of_any_type_is_a_copy(dtype):
    to, kind = getattr(onnx.TensorProto, dtype), dtype.lower()
    model = parse(f"(float[4] x) => ({kind}[4] y) {{ y = Cast<to = {to}>(x) }}").SerializeToString()
    (y,) = memplan.Session(model, memplan.plan(model)).run(None, {"x": np.float32([1, 2, 3, 4])})
    assert y.tolist() == [1, 2, 3, 4]
    assert y.flags.owndata


def test_each_bad_request_is_named_and_the_next_one_works(encoder_plan):
    session, good = memplan.Session(ENCODER, encoder_plan, 1), tokens(2, 5)
    expected = stock(ENCODER).run(None, good)
    for names, feeds, text in [
        (None, {}, 'input "tokens" is missing'),
        (None, {**good, "extra": floats(1)}, 'input "extra": the model has no such input'),
        (None, {**good, "wq": floats(32, 32)}, "as a constant"),
        (None, {"tokens": floats(2, 5)}, "it is float32, and the model takes int64"),
        (None, {"tokens": np.array([["a"]])}, 'input "tokens": it is string'),
        (None, {"tokens": np.zeros(5, int)}, "of rank 2"),
        (None, tokens(1, 65), "so seq is 65, and the plan has seq=1..64"),
        (None, {"tokens": np.full((1, 1), 99)}, r"node 0 \(Gather\)"),
        (["scores"], good, 'no output "scores"'),
    ]:
        with pytest.raises(memplan.MemplanError, match=text):
            session.run(names, feeds)
        assert_same(session.run(None, good), expected)
    assert_same(session.run(None, {"tokens": np.asfortranarray(good["tokens"])}), expected)


def test_bad_sessions_are_refused(encoder_plan):
    other = memplan.ArenaSet([memplan.plan(CNN, dims={"batch": 1})], "cpu")
    for model, options, text in [
        (CNN, {}, "the plan is for another graph"),
        (ENCODER, {"arenas": other}, "not made with this plan"),
        (ENCODER, {"threads": -1}, "-1 threads"),
    ]:
        with pytest.raises(memplan.MemplanError, match=text):
            memplan.Session(model, encoder_plan, **options)


def test_external_data_is_read_and_never_made_up(tmp_path):
    path, feeds = tmp_path / "m.onnx", {"image": floats(1, 3, 32, 32)}
    onnx.save(
        onnx.load(CNN), path, save_as_external_data=True, location="weights", size_threshold=0
    )
    plan = memplan.plan(path, dims={"batch": 1}, allow="all")
    session = memplan.Session(path, plan, 1)
    (tmp_path / "weights").unlink()
    assert_same(session.run(None, feeds), stock(CNN).run(None, feeds))
    with pytest.raises(memplan.MemplanError, match='"weights" is absent'):
        memplan.Session(path, plan, 1)


def test_scratch_over_the_budget_fails_that_request_alone():
    model = parse(
        "(float[n] x) => (int64 y) { big = Expand(x, size)  found = NonZero(big)  y = Size(found) }",
        size=[64, 1],
    )
    plan = memplan.plan(model, dims={"n": (1, 1000)})
    session = memplan.Session(
        model, plan, 1, budget=memplan.MemoryBudget(plan.arena_bytes + 100_000)
    )
    with pytest.raises(MemoryError, match="limit"):
        session.run(None, {"x": np.ones(1000, "f")})
    assert session.run(None, {"x": np.ones(3, "f")}) == [384]


def test_eight_threads_serve_two_models_under_one_budget(encoder_plan):
    plans = [encoder_plan, memplan.plan(CNN, dims={"batch": (1, 4)}, allow="all")]
    budget = memplan.MemoryBudget(4 << 20)
    arenas = memplan.ArenaSet(plans, "cpu", "all", budget=budget)
    sessions = [
        memplan.Session(*pair, 1, arenas=arenas) for pair in zip((ENCODER, CNN), plans, strict=True)
    ]
    cases = [(0, tokens(n % 4 + 1, n)) for n in range(1, 65, 7)]
    cases += [(1, {"image": floats(n, 3, 32, 32)}) for n in range(1, 5)]
    expected = [sessions[model].run(None, feeds)[0].copy() for model, feeds in cases]

    def request(number):
        model, feeds = cases[number % len(cases)]
        return np.array_equal(sessions[model].run(None, feeds)[0], expected[number % len(cases)])

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(request, range(10_000)))
    stats = arenas.stats()
    assert stats.leased == 0
    assert budget.held_bytes <= stats.arena_bytes + 2 * stats.fallback_peak_bytes + (128 << 10)


def test_session_uses_the_python_modules_own_onnx_runtime(encoder_plan, tmp_path):
    encoder_plan.save(tmp_path / "plan")
    code = f"""import memplan, numpy, onnxruntime
session = memplan.Session("{ENCODER}", "{tmp_path}/plan", 1)
print(session.run(None, dict(tokens=numpy.ones((1, 3), int)))[0].shape, "libonnxruntime.so" in open("/proc/self/maps").read())"""
    environment = {
        name: value for name, value in os.environ.items() if name != "MEMPLAN_ONNXRUNTIME"
    }
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        == "(1, 3, 32) False\n"
    )


def test_run_and_verify_take_onnx_test_data(ws, encoder_plan):
    encoder_plan.save(ws.output)
    folder, feeds = ws.folder / "data/test_data_set_0", tokens(2, 9)
    folder.mkdir(parents=True)
    commands = [("run", ENCODER, ws.output), ("verify", ENCODER, ws.output, "--run")]
    assert 'no input_0.pb for "tokens"' in ws.cli(*commands[0], "--data", "data", status=1).stderr
    onnx.save_tensor(onnx.numpy_helper.from_array(feeds["tokens"]), folder / "input_0.pb")
    (hidden,) = stock(ENCODER).run(None, feeds)
    for command in commands:
        onnx.save_tensor(onnx.numpy_helper.from_array(hidden, "hidden"), folder / "output_0.pb")
        assert "of the output files" in ws.cli(*command, "--data", "data").stdout
        onnx.save_tensor(onnx.numpy_helper.from_array(hidden + 1), folder / "output_0.pb")
        assert (
            '"hidden" differs from its file' in ws.cli(*command, "--data", folder, status=1).stderr
        )
    assert "hidden  float32[4, 64, 32]" in ws.cli(*commands[0]).stdout
