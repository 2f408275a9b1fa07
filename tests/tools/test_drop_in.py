"""InferenceSession, held to ONNX Runtime's own class."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import OrtValue
from support.drop_in import LARGE, SMALL, options, perceptron, rows
from support.serving import assert_same, floats, stock, tokens
from support.workspace import ROOT, parse

pytestmark = [pytest.mark.in_process, pytest.mark.unsanitized]

DECODER = ROOT / "models/cached_decoder.onnx"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A model that plans serve, and its cache, which the tests share to save compiling."""
    folder = tmp_path_factory.mktemp("served")
    onnx.save(perceptron(), folder / "model.onnx")
    return folder


@pytest.fixture
def pair(served, monkeypatch):
    monkeypatch.setenv("MEMPLAN_CACHE", str(served / "cache"))
    return memplan.InferenceSession(served / "model.onnx", options()), stock(served / "model.onnx")


def holds_stock(session):
    return session._late_stock._session is not None


def failure_of(call, *arguments):
    with pytest.raises(Exception) as raised:
        call(*arguments)
    return raised.type, str(raised.value)


def test_it_describes_the_model_as_stock_does_without_opening_it(pair):
    ours, theirs = pair
    assert isinstance(ours, onnxruntime.InferenceSession)
    for ask in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert [(type(x), str(x)) for x in getattr(ours, ask)()] == [
            (type(x), str(x)) for x in getattr(theirs, ask)()
        ]
    fields = [name for name in dir(theirs.get_modelmeta()) if not name.startswith("_")]
    assert [getattr(ours.get_modelmeta(), x) for x in fields] == [
        getattr(theirs.get_modelmeta(), x) for x in fields
    ]
    assert (ours.get_providers(), ours.get_provider_options()) == (
        theirs.get_providers(),
        theirs.get_provider_options(),
    )
    assert ours.get_session_options().intra_op_num_threads == 1
    assert not hasattr(ours, "something_else")
    assert not holds_stock(ours)
    assert len(ours.get_input_memory_infos()) == 1


def test_every_size_and_every_kind_of_feed_is_served_from_a_plan(pair):
    ours, theirs = pair
    x = floats(6, 16)
    for feed in (
        x,
        x[:1],
        floats(300, 16),
        x[::2],
        x.tolist(),
        OrtValue.ortvalue_from_numpy(x),
        x[:0],
    ):
        assert_same(ours.run(None, {"x": feed}), theirs.run(None, {"x": feed}))
    for names in (["total"], ("total", "y"), []):
        assert_same(ours.run(names, {"x": x}), theirs.run(names, {"x": x}))
    values = ours.run_with_ort_values(["y"], {"x": OrtValue.ortvalue_from_numpy(x)})
    assert_same([value.numpy() for value in values], theirs.run(["y"], {"x": x}))
    assert (ours.stats().runs, ours.stats().stock_runs) == (11, 0)
    assert not holds_stock(ours)


@pytest.mark.parametrize("count", [0, 1, 300])
def test_array_of_an_ort_value_outlasts_it_and_the_session(ws, count):
    model = ws.write(
        "(float[n, 16] x) => (float[n, 16] y, float total, bool[n, 16] z) { y = Neg(x)  total = ReduceSum<keepdims = 0>(y)  z = Less(x, y) }"
    )
    ours, x = memplan.InferenceSession(model, memory="1GiB"), floats(count, 16)
    kept = [
        value.numpy()
        for value in ours.run_with_ort_values(None, {"x": OrtValue.ortvalue_from_numpy(x)})
    ]
    ours.run(None, rows(count))
    assert ours.stats().stock_runs == 0
    del ours
    assert_same(kept, stock(model).run(None, {"x": x}))


@pytest.mark.parametrize(
    ("names", "feeds"),
    [
        (None, {}),
        (None, {"x": np.zeros((2, 16))}),
        (None, {"x": floats(2, 15)}),
        (None, {"x": floats(16)}),
        (None, {"x": floats(2, 16), "z": floats(1)}),
        (None, {"x": "text"}),
        (["z"], rows(2)),
    ],
)
def test_wrong_request_gets_the_error_of_stock_without_opening_it(pair, names, feeds):
    ours, theirs = pair
    ours.run(None, rows(2))
    assert failure_of(ours.run, names, feeds) == failure_of(theirs.run, names, feeds)
    assert not holds_stock(ours)


def test_kernel_that_fails_gives_the_error_of_stock_which_is_closed_again(ws, monkeypatch):
    monkeypatch.setattr("memplan._drop_in.late_stock._SECONDS_KEPT_FOR_ERRORS", 0.1)
    model = ws.write(
        parse(
            "(int64[n] i) => (float[n, 64] y) { g = Gather(table, i)  y = Tanh(g) }",
            table=floats(20_000, 64),
        )
    )
    ours, theirs = memplan.InferenceSession(model, options()), stock(model)
    good, bad = {"i": np.array([1, 2])}, {"i": np.array([1, 20_000])}
    for _ in range(2):  # Before there is a plan, and with one.
        assert failure_of(ours.run, None, bad) == failure_of(theirs.run, None, bad)
        assert_same(ours.run(None, good), theirs.run(None, good))
    assert ours.stats().stock_runs == 0
    deadline = time.monotonic() + 20
    while holds_stock(ours):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "model",
    [
        b"no model",
        "absent.onnx",
        7,
        parse(
            "(float[1] x) => (float[1] y) { y = custom.Unknown(x) }", w=floats(2 << 20)
        ).SerializeToString(),
    ],
    ids=["bytes", "absent", "number", "operator"],
)
def test_model_that_stock_refuses_gets_its_error(model):
    assert failure_of(memplan.InferenceSession, model) == failure_of(
        onnxruntime.InferenceSession, model
    )


@pytest.mark.parametrize("width", [SMALL, LARGE])
def test_binding_serves_arrays_values_and_addresses(ws, width):
    ours, theirs = memplan.InferenceSession(ws.write(perceptron(width)), options()), stock(ws.model)
    binding, count = ours.io_binding(), 4_000_000 // width
    assert isinstance(binding, onnxruntime.IOBinding)
    x, y = floats(count, 16), np.zeros((count, 16), np.float32)
    binding.bind_output("total")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for bind in (
        lambda: binding.bind_cpu_input("x", x),
        lambda: binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(x)),
        lambda: binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data),
    ):
        bind()
        np.add(x, 1, out=x)  # A binding does not copy on the CPU.
        ours.run_with_iobinding(binding)
        expected = theirs.run(["total", "y"], {"x": x})
        assert_same(binding.copy_outputs_to_cpu(), expected)
        assert_same([binding.get_outputs()[0].numpy(), y], expected)
    assert ours.stats().stock_runs == 0

    binding.clear_binding_outputs()
    binding.bind_output("y")
    binding.bind_cpu_input("x", x[:1])
    ours.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), theirs.run(["y"], {"x": x[:1]}))
    assert ours.stats().stock_runs == (width == SMALL)
    binding.clear_binding_inputs()
    assert "Missing Input: x" in failure_of(ours.run_with_iobinding, binding)[1]


def test_binding_of_the_stock_class_works_too(pair):
    ours, theirs = pair
    binding, feeds = onnxruntime.IOBinding(ours), rows(3)
    binding.bind_cpu_input("x", feeds["x"])
    binding.bind_output("y")
    ours.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), theirs.run(["y"], feeds))
    assert ours.stats().stock_runs == 1


def test_run_async_calls_back_with_outputs_or_an_error(pair):
    ours, theirs = pair
    answers, feeds = queue.Queue(), rows(5)
    ours.run_async(None, feeds, lambda *answer: answers.put(answer), "mine")
    outputs, user_data, error = answers.get(timeout=60)
    assert (user_data, error) == ("mine", "")
    assert_same(outputs, theirs.run(None, feeds))
    ours.run_async(None, {"x": floats(2, 3)}, lambda *answer: answers.put(answer), None)
    assert "invalid dimensions" in answers.get(timeout=60)[2]


LOOP = """(float[4] x, int64 trips) => (float[4] y) { y = Loop(trips, "", x) <body = step (int64 i, bool go, float[4] h)
    => (bool more, float[4] next) { more = Identity(go)  next = Tanh(h) }> }"""


def test_terminate_ends_a_run_before_it_starts_and_midway(pair, ws):
    ours, theirs = pair
    running = onnxruntime.RunOptions()
    ours.run(None, rows(2), running)
    running.terminate = True
    assert failure_of(ours.run, None, rows(2), running) == failure_of(
        theirs.run, None, rows(2), running
    )
    running.terminate = False
    endless = memplan.InferenceSession(ws.write(LOOP), options(), memory="1GiB")
    endless.run(None, {"x": floats(4), "trips": np.array(2)})
    threading.Timer(0.05, setattr, [running, "terminate", True]).start()
    feeds = {"x": floats(4), "trips": np.array(1 << 60)}
    assert "terminate flag" in failure_of(endless.run, None, feeds, running)[1]
    assert not holds_stock(endless)
    assert not holds_stock(ours)


def test_threads_that_start_at_once_compile_once(ws):
    ours, theirs = memplan.InferenceSession(ws.write(perceptron()), options()), stock(ws.model)
    requests = [rows(count) for count in range(1, 25)]
    with ThreadPoolExecutor(6) as threads:
        for feeds, outputs in zip(
            requests, threads.map(lambda x: ours.run(None, x), requests), strict=True
        ):
            assert_same(outputs, theirs.run(None, feeds))
    assert (ours.stats().compilations, ours.stats().stock_runs) == (1, 0)


def test_forked_child_serves_from_the_plan(served, cache):
    program = f"""
import os, memplan, numpy
session, feeds = memplan.InferenceSession({str(served / "model.onnx")!r}), {{"x": numpy.ones((3, 16), "f")}}
expected = session.run(None, feeds)[0]
if os.fork() == 0:
    os._exit(not (session.run(None, feeds)[0] == expected).all() or session.stats().stock_runs)
assert os.wait()[1] == 0"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=100)


def test_small_model_uses_stock_for_small_requests_and_says_so_once(ws, caplog):
    ours, theirs = memplan.InferenceSession(ws.write(perceptron(SMALL)), options()), stock(ws.model)
    for count, stock_runs in ((1, 1), (50_000, 1), (7, 2), (100_000, 2)):
        feeds = rows(count)
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))
        assert ours.stats().stock_runs == stock_runs
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "too small" in caplog.text
    assert "too small" in ours.stats().stock_reason


def with_call(method, *arguments):
    def prepare(folder):
        made = options()
        getattr(made, method)(*arguments)
        return made

    return prepare


OTHER_WEIGHT = floats(16, LARGE)
OTHER_VALUE = OrtValue.ortvalue_from_numpy(OTHER_WEIGHT)


@pytest.mark.parametrize(
    ("prepare", "reason"),
    [
        (with_call("add_initializer", "up", OTHER_VALUE), "weights of their own"),
        (with_call("add_external_initializers", ["up"], [OTHER_VALUE]), "weights of their own"),
        (
            with_call(
                "add_external_initializers_from_files_in_memory",
                ["data"],
                [np.ones(2 * OTHER_WEIGHT.size, "f").tobytes()],
                [2 * OTHER_WEIGHT.nbytes],
            ),
            "weights of their own",
        ),
        (
            with_call("add_session_config_entry", "session.strict_shape_type_inference", "1"),
            "strict_shape",
        ),
        (
            lambda folder: options(enable_profiling=True, profile_file_prefix=str(folder / "p")),
            "enable_profiling",
        ),
        (
            lambda folder: options(optimized_model_filepath=str(folder / "saved.onnx")),
            "optimized_model_filepath",
        ),
    ],
)
def test_option_that_no_plan_can_honour_goes_to_stock(ws, prepare, reason):
    onnx.save(perceptron(), ws.model, save_as_external_data=True, location="data")
    ours, theirs = (
        kind(ws.model, prepare(ws.folder))
        for kind in (memplan.InferenceSession, onnxruntime.InferenceSession)
    )
    feeds = rows(3)
    assert_same(ours.run(None, feeds), theirs.run(None, feeds))
    assert str(ours.get_inputs()[0]) == str(theirs.get_inputs()[0])
    assert reason in ours.stats().stock_reason


def test_weight_in_the_options_of_a_small_model_is_used_for_large_requests_too(ws):
    weight = OrtValue.ortvalue_from_numpy(floats(16, SMALL))
    given, feeds = with_call("add_initializer", "up", weight)(None), rows(50_000)
    ours = memplan.InferenceSession(ws.write(perceptron(SMALL)), given)
    assert_same(
        ours.run(None, feeds), onnxruntime.InferenceSession(ws.model, given).run(None, feeds)
    )


def test_optimization_level_and_config_entries_reach_the_plan(ws):
    model = ws.write(
        parse(
            """(float[n, 64] x) => (float[n, 20000] y) { h = MatMul(x, w)  b = Add(h, bias)  d = Div(b, root)  e = Erf(d)
            p = Add(e, one)  m = Mul(b, p)  y = Mul(m, half) }""",
            opset=17,
            w=floats(64, 20_000) / 8,
            bias=floats(20_000),
            root=np.float32(2**0.5),
            one=np.float32(1),
            half=np.float32(0.5),
        )
    )
    feeds, answers = {"x": floats(3, 64)}, []
    for level in ("ORT_ENABLE_ALL", "ORT_ENABLE_BASIC"):
        given = options(graph_optimization_level=getattr(onnxruntime.GraphOptimizationLevel, level))
        given.add_session_config_entry("optimization.enable_gelu_approximation", "1")
        ours = memplan.InferenceSession(model, given)
        answers += ours.run(None, feeds)
        assert_same(answers[-1:], onnxruntime.InferenceSession(model, given).run(None, feeds))
        assert ours.stats().stock_runs == 0
    assert abs(answers[0] - answers[1]).max() > 1e-4


def test_default_is_listed_and_can_be_replaced(ws):
    model = perceptron()
    model.graph.input.append(onnx.helper.make_tensor_value_info("up", 1, [16, LARGE]))
    ours, theirs = memplan.InferenceSession(ws.write(model), options()), stock(ws.model)
    assert [x.name for x in ours.get_overridable_initializers()] == ["up"]
    assert [x.name for x in ours.get_inputs()] == ["x"]
    for feeds in ({**rows(2), "up": OTHER_WEIGHT}, rows(2), {**rows(2), "up": OTHER_WEIGHT}):
        assert_same(ours.run(None, feeds), theirs.run(None, feeds))


def test_model_with_a_sequence_is_served_by_stock(ws):
    model = parse(
        "(seq(float[n]) s) => (float[?] y) { c = ConcatFromSequence<axis = 0>(s)  y = Concat<axis = 0>(c, w) }",
        w=floats(2 << 20),
    )
    ours, feeds = memplan.InferenceSession(ws.write(model)), {"s": [floats(2), floats(3)]}
    assert_same(ours.run(None, feeds), stock(ws.model).run(None, feeds))
    assert "not a tensor of numbers" in ours.stats().stock_reason


def test_set_providers_opens_the_model_again(pair):
    ours, theirs = pair
    ours.set_providers(onnxruntime.get_available_providers())
    feeds = rows(2)
    assert_same(ours.run(None, feeds), theirs.run(None, feeds))
    assert ours.get_providers() == onnxruntime.get_available_providers()
    assert ours.stats().stock_runs == 0


def test_dims_are_compiled_at_once_and_are_no_limit():
    model = ROOT / "models/transformer_encoder.onnx"
    ours = memplan.InferenceSession(model, options(), dims={"batch": (1, 2), "seq": (1, 8)})
    for sizes, compilations in (((2, 8), 1), ((3, 40), 2), ((9, 64), 2)):
        assert ours.stats().compilations >= 1
        feeds = tokens(*sizes)
        assert_same(ours.run(None, feeds), stock(model).run(None, feeds))
        assert (ours.stats().compilations, ours.stats().stock_runs) == (compilations, 0)
    with pytest.raises(memplan.MemplanError, match='did you mean "batch"'):
        memplan.InferenceSession(model, dims={"bath": 1})


def test_memory_is_met_where_it_can_be_and_refuses_no_request(ws, caplog):
    model, feeds = ws.write(perceptron()), rows(200)
    with pytest.raises(memplan.BudgetError):
        memplan.InferenceSession(model, options(), dims={"n": (1, 9)}, memory="1MiB")
    ours = memplan.InferenceSession(model, options(), memory="1MiB")
    assert_same(ours.run(None, feeds), stock(model).run(None, feeds))
    assert ours.stats().stock_runs == 0
    assert "more than `memory`" in caplog.text

    def arena_bytes(**wishes):
        session = memplan.InferenceSession(model, options(), **wishes)
        session.run(None, feeds)
        return session.stats().peak_working_bytes

    assert arena_bytes(memory=model.stat().st_size + (1 << 20)) < 1 << 20 < arena_bytes()


def test_state_needs_no_dims():
    ours, theirs = (
        memplan.InferenceSession(DECODER, options(), state={"past_*": "*"}),
        stock(DECODER),
    )
    caches = {
        x.name: np.zeros([{"batch": 1, "past": 0}.get(d, d) for d in x.shape], "f")
        for x in theirs.get_inputs()[1:]
    }
    state = ours.new_state()
    for length in (5, 1, 1):
        feeds = tokens(1, length)
        expected = dict(
            zip(
                [x.name for x in theirs.get_outputs()],
                theirs.run(None, feeds | caches),
                strict=True,
            )
        )
        assert_same(ours.run(["logits"], feeds, state=state), [expected["logits"]])
        assert_same(ours.run(["logits"], feeds | caches), [expected["logits"]])
        caches = {name: expected[name.removeprefix("past_")] for name in caches}
    with pytest.raises(memplan.MemplanError, match="without a state"):
        memplan.InferenceSession(DECODER).new_state()


def test_install_reaches_a_library_that_was_imported_before(served, tmp_path):
    (tmp_path / "library.py").write_text("from onnxruntime import InferenceSession, IOBinding")
    program = f"""
import onnx  # It loads the toolchain's libstdc++, which the build's library needs.
import library, memplan, numpy, onnxruntime
model = {str(served / "model.onnx")!r}
class Earlier(onnxruntime.InferenceSession):
    def __init__(self, model):
        onnxruntime.InferenceSession.__init__(self, model)
    def run_with_iobinding(self, binding):
        onnxruntime.InferenceSession.run_with_iobinding(self, binding)
memplan.install()
memplan.install()
assert onnxruntime.InferenceSession is library.InferenceSession is memplan.InferenceSession
for session in Earlier(model), library.InferenceSession(model):
    binding = library.IOBinding(session)
    binding.bind_cpu_input("x", numpy.ones((2, 16), "f"))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
assert (session.stats().runs, session.stats().stock_runs) == (1, 0)
assert not isinstance(memplan.OrtArena(device="cpu").session(model), memplan.InferenceSession)"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path, env=os.environ)


def test_unusual_arguments_do_as_in_stock(pair):
    ours, theirs = pair
    feeds = rows(2)
    assert_same(ours.run([b"y"], feeds), theirs.run([b"y"], feeds))
    for wrong in ({"x": None}, {b"x": feeds["x"]}):
        assert failure_of(ours.run, None, wrong)[0] == failure_of(theirs.run, None, wrong)[0]
    unequal = memplan.InferenceSession(ours._model_path, None, ["CPUExecutionProvider"], [{}, {}])
    assert_same(unequal.run(None, feeds), theirs.run(None, feeds))
    for memory in ("lots", -5):
        with pytest.raises(memplan.MemplanError, match="is no size"):
            memplan.InferenceSession(ours._model_path, memory=memory)


def test_scalar_may_be_fed_as_an_array_of_one_element(ws, cache):
    model = ws.write(
        parse(
            "(float[2, 16] x, float k) => (float[2, ?] y) { h = MatMul(x, w)  y = Mul(h, k) }",
            w=floats(16, 2 * LARGE),
        )
    )
    ours = memplan.InferenceSession(model, options(), memory=1e9)
    for k in (floats(1), floats(), floats(1)):
        feeds = {**rows(2), "k": np.asarray(k, "f")}
        assert_same(ours.run(None, feeds), stock(model).run(None, feeds))
    assert (ours.stats().compilations, ours.stats().stock_runs) == (2, 0)
    assert len({path.stat().st_ino for path in cache.glob("*/plan-*/weights-*")}) == 1


def test_exception_of_a_signal_handler_ends_compiling(ws, cache):
    def give_up(number, frame):
        if frame.f_globals["__name__"] == "threading" and any(cache.glob("memplan-work-*")):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise TimeoutError

    ours = memplan.InferenceSession(ws.write(perceptron()), options())
    earlier = signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.002)
    with pytest.raises(TimeoutError):
        ours.run(None, rows(2))
    signal.signal(signal.SIGALRM, earlier)
    ours.run(None, rows(2))
    assert ours.stats().stock_runs == 0
