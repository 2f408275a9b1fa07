"""Each program runs on stock's table and on ours, and must see the same."""

import ctypes
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import memplan
import ml_dtypes
import numpy as np
import pytest
from support import decoders
from support.drop_in import LARGE, SMALL, perceptron, rows
from support.ort_c_api import OF_PYPI, OF_TOOLCHAIN, Api, entries_of, is_same, outcome
from support.serving import floats
from support.workspace import CUSTOM_OPS, parse

pytestmark = pytest.mark.in_process

BOTH = ["y", "total"]
PLANNED = ("AddSessionConfigEntry", "memplan.memory", "1GiB")
REQUESTS = [rows(count) for count in (3, 1, 0, 200)]


@pytest.fixture(scope="module", params=[OF_PYPI, OF_TOOLCHAIN], ids=["pypi", "toolchain"])
def apis(request):
    return Api(request.param, is_ours=False), Api(request.param, is_ours=True)


@pytest.fixture
def compare(apis, ws):
    """Returns the statistics of our session."""

    def run_on_both(model, program, *calls):
        seen = []
        for api in apis:
            with api.session(
                model if isinstance(model, bytes) else ws.write(model), *calls
            ) as session:
                seen.append(program(session))
        assert seen[0] and is_same(seen[1], seen[0]), seen
        return memplan.stats()[-1]

    return run_on_both


def run_all(session):
    return [session.run(feeds, BOTH) for feeds in REQUESTS]


@pytest.mark.parametrize("compiling", ["wait", "background"])
def test_runs_are_stocks(compare, monkeypatch, compiling):
    monkeypatch.setenv("MEMPLAN_COMPILE", compiling)
    stats = compare(
        perceptron(),
        lambda s: [*run_all(s), s.run(REQUESTS[0], ["total"]), s.run(REQUESTS[0], BOTH[::-1])],
    )
    assert (stats.runs, stats.stock_runs, stats.interim_runs > 0) == (
        6,
        0,
        compiling == "background",
    )


def test_small_model_gets_a_plan_only_for_large_requests(compare):
    small, large = rows(2), rows(40_000)
    stats = compare(
        perceptron(SMALL), lambda s: [s.run(feeds, BOTH) for feeds in (small, small, large)]
    )
    assert (stats.runs, stats.stock_runs) == (3, 2)


def test_model_is_described_as_stock_does(compare):
    model = parse(
        """(float[n, 16] x, float[1] scale, int64[] unused) => (float[?, ?] y, float sum, float[n, 16] x, float[] z) {
        h = MatMul(x, up)  y = Mul(h, scale)  sum = ReduceSum<keepdims = 0>(y)  z = Reshape(x, unused) }""",
        up=floats(16, 2 * LARGE),
        scale=np.float32([2]),
    )
    model.producer_name, model.doc_string, model.model_version = "maker", "ä", 7
    model.metadata_props.add(key="labels", value="a\nb")

    def describe(session):
        api, metadata = session.api, session.api.make("SessionGetModelMetadata", session.handle)
        texts = [
            api.text(f"ModelMetadataGet{part}", metadata)
            for part in ("ProducerName", "GraphName", "Domain", "Description", "GraphDescription")
        ]
        labels = ctypes.string_at(
            api.make("ModelMetadataLookupCustomMetadataMap", metadata, api.heap, "labels")
        )
        ports = [session.ports(kind) for kind in ("Input", "Output", "OverridableInitializer")]
        feeds = REQUESTS[0] | {"unused": np.array([-1])}
        runs = [
            session.run(feeds | more, ["sum", "x"]) for more in ({}, {"scale": np.float32([5])})
        ]
        return [
            texts,
            labels,
            api.make("ModelMetadataGetVersion", metadata),
            ports,
            runs,
            api.text("SessionEndProfiling", session.handle),
        ]

    assert compare(model, describe).weight_bytes > 0


@pytest.mark.parametrize("is_warm", [False, True])
def test_errors_are_stocks(compare, is_warm):
    model = parse(
        "(int64[n] ids, float[n, 4] x) => (float[n, 4] y) { g = Gather(table, ids)  y = Add(g, x) }",
        table=floats(300_000, 4),
    )
    good = {"ids": np.array([1, 2]), "x": floats(2, 4)}
    wrong = [{"x": floats(2, 5)}, {"x": floats(2)}, {"x": good["ids"]}, {"z": floats(1)}, {"x": None}, {"": floats(1)}, {"x": [floats(1)]},
             {"x": floats(3, 4)}, {"ids": np.array([1, 10**6])}]  # fmt: skip

    def program(session):
        seen = [session.run(good, ["y"])] * is_warm
        seen += [outcome(lambda own=own: session.run(good | own, ["y"])) for own in wrong]
        seen += [
            outcome(lambda own=own: session.run(good, own))
            for own in (["nothing"], [], [""], [None], ["y", "y"])
        ]
        return [
            *seen,
            outcome(lambda: session.run({"x": good["x"]}, ["y"])),
            session.run(good, ["y"]),
        ]

    assert compare(model, program).stock_runs == 0


def test_types_that_the_c_api_numbers_otherwise_than_onnx(compare, monkeypatch):
    # A Session would keep the environment of that library for good.
    monkeypatch.delenv("MEMPLAN_ONNXRUNTIME", raising=False)
    text = "(uint2[n] a, int2[n] b) => (float[n] x, float[n] y%s) { x = Cast<to = 1>(a)  y = Cast<to = 1>(b)  c = Cast<to = 26>(y) }"
    model, with_c = parse(text % "", opset=25), parse(text % ", int2[n] c", opset=25)
    model.ir_version = with_c.ir_version = 13
    feeds = {
        "a": np.array([0, 1, 2, 3, 1], ml_dtypes.uint2),
        "b": np.array([-2, -1, 0, 1, 1], ml_dtypes.int2),
    }
    assert compare(model, lambda s: s.run(feeds, ["x", "y"]), PLANNED).stock_runs == 0
    x, _, c = memplan.Session(with_c, memplan.plan(with_c, dims={"n": 5})).run(None, feeds)
    assert x.tolist() == [0, 1, 2, 3, 1] and is_same(c, feeds["b"])


def test_bad_model_gets_stocks_error(apis, ws):
    unknown = parse("(float[1] x) => (float[1] y) { y = custom.Nothing(x, w) }", w=floats(2**21))
    for model in (ws.folder / "missing.onnx", "", b"no model", ws.write(unknown)):
        theirs, ours = (outcome(api.session(model).__enter__) for api in apis)
        assert ours == theirs and isinstance(theirs, tuple)


@pytest.mark.parametrize("compiling", ["wait", "background"])
def test_outputs_that_are_given_are_written_or_refused(compare, monkeypatch, compiling):
    monkeypatch.setenv("MEMPLAN_COMPILE", compiling)

    def program(session):
        value, feeds = session.api.value, REQUESTS[0]
        seen = [session.run(feeds, {"y": value(floats(3, 16)), "total": None})]
        x = value(feeds["x"])
        seen.append(session.run({"x": x}, {"y": x}))
        return seen + [
            outcome(lambda y=y: session.run(feeds, {"y": value(y)}))
            for y in (floats(4, 16), floats(3, 5), np.zeros((3, 16)))
        ]

    assert compare(perceptron(), program).stock_runs == 0


def test_outputs_outlive_their_session_and_stock_releases_them(apis, ws):
    theirs, ours = apis
    with ours.session(ws.write(perceptron())) as session:
        expected, values = session.run(REQUESTS[0], BOTH), session.values(REQUESTS[0], BOTH)
    assert is_same(list(map(theirs.read, values)), expected)
    for value in values:
        theirs.raw("ReleaseValue", value)


@pytest.mark.parametrize("width", [SMALL, LARGE])
def test_bindings_are_stocks(compare, width):
    def program(session):
        api, binding = session.api, session.binding()
        seen = [outcome(binding.run), outcome(lambda: session.binding().bind({"z": floats(1)}))]
        seen += [binding.bind(REQUESTS[0], total=None, y=None).run(), binding.run()]
        seen.append(
            outcome(binding.bind(REQUESTS[1]).run)
        )  # The outputs are still those of the run before.
        for feeds in REQUESTS:
            seen.append(binding.bind(feeds, y=api.value(feeds["x"] * 0), total=None).run())
        api.raw("ClearBoundOutputs", binding.handle)
        seen += [binding.bind({}, total=None).run(), outcome(binding.bind({}, nothing=None).run)]
        api.raw("ClearBoundInputs", binding.handle)
        api.raw("ClearBoundOutputs", binding.handle)
        seen.append(outcome(binding.bind({}, y=None).run))
        api.raw("ReleaseIoBinding", binding.handle)
        return seen

    assert compare(perceptron(width), program).stock_runs == (7 if width == SMALL else 0)


@pytest.mark.parametrize("compiling", ["wait", "never"])
@pytest.mark.parametrize("shared", [list(decoders.CACHES), []], ids=["in place", "apart"])
def test_cache_of_full_length_is_updated_where_it_is(compare, monkeypatch, compiling, shared):
    monkeypatch.setenv("MEMPLAN_COMPILE", compiling)

    def chat(session):
        api, seen, past = session.api, [], 0
        caches = {name: api.value(np.zeros((1, 2, 40_000, 16), "f")) for name in decoders.CACHES}
        for ids in ([3, 4, 5], [6], [7], [8, 9]):
            presents = {
                decoders.CACHES[name]: caches[name] if name in shared else None for name in caches
            }
            logits, *made = session.values(
                decoders.request(np.array([ids]), past) | caches, {"logits": None} | presents
            )
            caches, past = dict(zip(caches, made, strict=True)), past + len(ids)
            seen.append([api.read(logits), *(api.read(cache)[:, :, :past] for cache in made)])
        return seen

    stats = compare(decoders.grouped(), chat, PLANNED)
    assert stats.compilations == (compiling == "wait")
    assert (stats.peak_working_bytes < 5e6) == bool(shared)


def test_asynchronous_runs_are_stocks(compare):
    def program(session):
        return [
            outcome(lambda feeds=feeds: session.run_async(feeds, BOTH))
            for feeds in (*REQUESTS, {"x": floats(1)})
        ]

    assert compare(perceptron(), program).runs == 0  # It needs a second thread.
    stats = compare(perceptron(), program, ("SetIntraOpNumThreads", 2))
    assert (stats.runs, stats.stock_runs) == (4, 0)
    assert (
        compare(
            perceptron(), program, ("SetIntraOpNumThreads", 2), ("SetDeterministicCompute", 1)
        ).stock_runs
        > 0
    )


def test_run_options(compare):
    def program(session):
        api, options, seen = session.api, session.api.make("CreateRunOptions"), []
        calls = [("RunOptionsSetRunTag", "tag"), ("RunOptionsSetTerminate",), ("RunOptionsUnsetTerminate",),
                 ("AddRunConfigEntry", "memory.enable_memory_arena_shrinkage", "cpu:0"), ("AddRunConfigEntry", "unheard_of", "1")]  # fmt: skip
        for entry, *arguments in calls:
            api.call(entry, options, *arguments)
            seen.append(outcome(lambda: session.run(REQUESTS[0], BOTH, options)))
        seen.append(session.binding().bind(REQUESTS[1], y=None).run(options))
        api.raw("ReleaseRunOptions", options)
        return seen

    stats = compare(perceptron(), program)
    assert (stats.runs, stats.stock_runs) == (5, 2) and "unheard_of" in stats.stock_reason


def test_another_thread_ends_a_run(compare):
    model = parse(
        """(int64 trips, float[1] x) => (float[1] y) { y = Loop(trips, "", x) <body = b (int64 i, bool go, float[1] a) => (bool on, float[1] c) {
        on = Identity(go)  c = Sin(a) }> }"""
    )

    def program(session):
        options = session.api.make("CreateRunOptions")
        seen = session.run({"trips": np.array(2), "x": np.float32([1])}, ["y"], options)
        threading.Timer(0.2, session.api.call, ["RunOptionsSetTerminate", options]).start()
        code, message = outcome(
            lambda: session.run({"trips": np.array(2**40), "x": np.float32([1])}, ["y"], options)
        )
        return [seen, code, "terminate flag" in message]

    assert compare(model, program, PLANNED).stock_runs == 0


def test_threads_open_run_and_release_at_once(apis, ws):
    theirs, ours = apis
    with theirs.session(model := ws.write(perceptron())) as session:
        expected = run_all(session)

    def work(shared):
        with ours.session(model) as own:
            return is_same([run_all(own), run_all(shared)], [expected] * 2)

    with ours.session(model) as shared, ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, [shared] * 8))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (("SetSessionGraphOptimizationLevel", 0), None),
        (("DisableCpuMemArena",), None),
        (("SetSessionExecutionMode", 1), None),
        (("SetOptimizedModelFilePath", ""), None),
        (("SetDeterministicCompute", 0), None),
        (("AddSessionConfigEntry", "session.intra_op.allow_spinning", "0"), None),
        (("AddSessionConfigEntry", "memplan.dims", "n=0..200"), None),
        (("AddSessionConfigEntry", "session.unheard_of", "1"), "session.unheard_of"),
        (("SetDeterministicCompute", 1), "SetDeterministicCompute"),
        (("AddFreeDimensionOverride", "DATA_BATCH", 3), "AddFreeDimensionOverride"),
        (("SessionOptionsSetEpSelectionPolicy", 0), "SessionOptionsSetEpSelectionPolicy"),
    ],
)
def test_option_is_followed_or_stock_serves(compare, call, reason):
    stats = compare(perceptron(), run_all, call)
    assert reason in stats.stock_reason if reason else stats.stock_runs == 0


def test_weight_in_cloned_options_is_used_and_a_provider_that_failed_is_forgotten(apis, ws):
    seen, down = [], floats(LARGE, 16)
    for api in apis:
        options = api.options()
        assert outcome(
            lambda api=api, options=options: api.call(
                "SessionOptionsAppendExecutionProvider", options, "None", 0, 0, 0
            )
        )
        plain = api.make("CloneSessionOptions", options)
        weight = api.make(
            "CreateTensorWithDataAsOrtValue",
            api.host,
            down.ctypes.data,
            down.nbytes,
            (ctypes.c_int64 * 2)(*down.shape),
            2,
            1,
        )
        api.call("AddInitializer", options, "down", weight)
        for own in (plain, api.make("CloneSessionOptions", options)):
            with api.session(
                ws.write(perceptron()) if not seen else ws.model, options=own
            ) as session:
                seen.append(session.run(REQUESTS[0], BOTH))
    assert is_same(seen[2:], seen[:2]) and not is_same(seen[0], seen[1])
    assert [stats.stock_runs for stats in memplan.stats()[-2:]] == [0, 1]


def test_library_of_custom_operators_is_planned_with(compare):
    model = parse(
        "(float[n, 16] x) => (float[n, ?] y) { h = MatMul(x, up)  y = custom.Double(h) }",
        up=floats(16, 2 * LARGE),
    )
    stats = compare(
        model, lambda s: s.run(REQUESTS[0], ["y"]), ("RegisterCustomOpsLibrary_V2", str(CUSTOM_OPS))
    )
    assert stats.stock_runs == 0


@pytest.mark.parametrize("may_be_cached", [False, True])
def test_model_from_memory(compare, monkeypatch, cache, may_be_cached):
    monkeypatch.setenv("MEMPLAN_CACHE_MODELS_FROM_MEMORY", str(int(may_be_cached)))
    stats = compare(perceptron().SerializeToString(), run_all)
    assert (stats.stock_runs == 0, cache.exists()) == (may_be_cached, may_be_cached)


def test_entry_that_is_not_understood_gets_the_stock_session(compare):
    def program(session):
        api, places, opset = session.api, (ctypes.c_void_p * 2)(), ctypes.c_int()
        api.call("SessionGetMemoryInfoForOutputs", session.handle, places, 2)
        editor = ctypes.cast(api.raw("GetModelEditorApi"), ctypes.POINTER(ctypes.c_void_p))
        opset_of = ctypes.CFUNCTYPE(ctypes.c_void_p)(
            editor[list(entries_of("OrtModelEditorApi")).index("SessionGetOpsetForDomain")]
        )
        api.check(opset_of(ctypes.c_void_p(session.handle), b"com.microsoft", ctypes.byref(opset)))
        return [
            opset.value,
            [ctypes.string_at(api.make("MemoryInfoGetName", place)) for place in places],
            run_all(session),
        ]

    assert compare(perceptron(), program).stock_runs == 0


def test_environment_ends_when_the_program_releases_it(apis, ws):
    _, ours = apis
    with ours.session(ws.write(perceptron())) as session:
        run_all(session)
    threads = ours.make("CreateThreadingOptions")
    environment = ours.make("CreateEnvWithGlobalThreadPools", 4, "test", threads)
    with ours.session(ws.model, ("DisablePerSessionThreads",)) as session:
        run_all(session)
    ours.raw("ReleaseEnv", environment)


# These are right on the real handle, or ask for nothing that a plan changes.
HARMLESS = re.compile(
    r"(En|Dis)ableMemPattern|SetSessionExecutionMode|SetInterOpNumThreads|SetSessionLog.*|SetUserLoggingFunction"
    r"|(Has|Get)SessionConfigEntry|GetSessionOptionsConfigEntries|GetRunConfigEntry|RunOptions[GS]etRun(Log.*|Tag)"
    r"|SessionEndProfiling|SessionGetProfilingStartTimeNs|SessionGetModelMetadata|CreateAllocator"
    r"|BindOutput|GetBoundOutput.*|SynchronizeBound.*"
    r"|CreateSessionFromModel|CreateModelEditorSession.*|CreateModelCompilationOptionsFromSessionOptions"
)


def test_every_entry_that_can_reach_a_session_is_ours_or_harmless(apis):
    getters = {
        "OrtModelEditorApi": "GetModelEditorApi",
        "OrtCompileApi": "GetCompileApi",
        "OrtEpApi": "GetEpApi",
        "OrtInteropApi": "GetInteropApi",
    }
    tables = {
        name: [ctypes.cast(api.raw(getter), ctypes.POINTER(ctypes.c_void_p)) for api in apis]
        for name, getter in getters.items()
    }
    tables["OrtApi"] = [api.table for api in apis]
    further = {
        name
        for name, declaration in entries_of("OrtApi").items()
        if re.search(r"Api\*\(|Api\*,|\*\* provider_api", declaration)
    }
    assert further == {*getters.values(), "GetTrainingApi", "GetExecutionProviderApi"}
    for table, (theirs, ours) in tables.items():
        for number, (name, declaration) in enumerate(entries_of(table).items()):
            reaches = re.search(r"Ort(Session|SessionOptions|RunOptions|IoBinding)\*", declaration)
            is_ours = bool(reaches and not HARMLESS.fullmatch(name)) or name == "GetModelEditorApi"
            assert (theirs[number] != ours[number]) == is_ours, name


def test_entries_of_the_newest_release_are_watched(ws):
    theirs, ours = Api(OF_PYPI, is_ours=False), Api(OF_PYPI, is_ours=True)
    # The linker has put zeros after the table.
    later = range(
        len(entries_of("OrtApi")), next(number for number in range(999) if not theirs.table[number])
    )
    assert len(later) > 0 and all(
        ours.table[number] not in (None, theirs.table[number]) for number in later
    )

    get_experimental_function, profile_runs = 422, 415
    name = "OrtApi_ExperimentalApiTest_SinceV28"
    assert ours.raw(get_experimental_function, "nothing") is None
    functions = [api.raw(get_experimental_function, name) for api in (theirs, ours)]
    assert None not in functions and functions[0] != functions[1]

    with ours.session(ws.write(perceptron())) as session:
        ours.call(
            profile_runs, options := ours.make("CreateRunOptions"), str(ws.folder / "profile")
        )
        session.run(REQUESTS[0], BOTH, options)
    assert "entry 415" in memplan.stats()[-1].stock_reason and list(ws.folder.glob("profile*"))
