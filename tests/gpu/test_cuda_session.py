"""Session on ONNX Runtime's CUDA provider, on a GPU or over the tests' stand-in for one.

On a GPU, whole outputs are compared with those of the CPU. The stand-in's kernels write only a hash of
their inputs to each output's first element, so there that is compared with stock ONNX Runtime's.
"""

import ctypes
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import memplan
import numpy as np
import onnx
import onnxruntime
import pytest

MODELS = Path(__file__).parents[2] / "models"
ENCODER, CNN = MODELS / "transformer_encoder.onnx", MODELS / "residual_cnn.onnx"
RANGES = {ENCODER: {"batch": (1, 4), "seq": (1, 64)}, CNN: {"batch": (1, 4)}}
EXACT = {"use_tf32": 0}
RANDOM = np.random.default_rng(0)
needs_cuda = pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(),
    reason="needs onnxruntime-gpu",
)
pytestmark = [pytest.mark.in_process, needs_cuda]


@functools.cache
def cudart():
    return ctypes.CDLL(f"libcudart.so.{onnxruntime.cuda_version.split('.')[0]}")


def has_gpu():
    return not hasattr(cudart(), "stand_in_calls")


@pytest.fixture(autouse=True)
def no_rule_of_cuda_is_broken():
    yield
    if not has_gpu():
        cudart().cudaDeviceSynchronize()
        cudart().stand_in_take_violations.restype = ctypes.c_char_p
        assert cudart().stand_in_take_violations() == b""


def parse(graph, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {graph}')


def stock(model):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = ["CPUExecutionProvider"] if has_gpu() else [("CUDAExecutionProvider", EXACT)]
    return onnxruntime.InferenceSession(source, options, providers)


def assert_same(actual, expected):
    for own, other in zip(actual, expected, strict=True):
        assert (own.shape, own.dtype) == (other.shape, other.dtype)
        if has_gpu():
            np.testing.assert_allclose(own, other, rtol=1e-3, atol=1e-4 * abs(other).max(initial=1))
        else:
            np.testing.assert_equal(own.flat[:1], other.flat[:1])


def on_cuda(model, dims=None, cuda_graphs=False, **options):
    dims = RANGES[model] if isinstance(model, Path) and dims is None else dims
    plan = memplan.plan(model, dims=dims, **{"allow": "all", **options})
    return memplan.Session(model, plan, device="cuda", cuda_options=EXACT, cuda_graphs=cuda_graphs)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def request(model, batch, seq=5):
    if model == CNN:
        return {"image": floats(batch, 3, 32, 32)}
    return {"tokens": RANDOM.integers(50, size=(batch, seq))}


def new_stream():
    stream, non_blocking = ctypes.c_void_p(), 1
    assert cudart().cudaStreamCreateWithFlags(ctypes.byref(stream), non_blocking) == 0
    return stream.value


def copy(target, source, size, stream):
    pointers = map(ctypes.c_void_p, (target, source))
    by_address = 4
    queued = cudart().cudaMemcpyAsync(
        *pointers, ctypes.c_size_t(size), by_address, ctypes.c_void_p(stream)
    )
    assert queued == 0


def upload(array, stream=None):
    """The copy is only queued."""
    tensor = memplan.NamedTensorPool("cuda").allocate("input", array.shape, array.dtype, stream)
    copy(tensor.address, array.ctypes.data, array.nbytes, stream)
    return tensor


def download(tensor, stream=None):
    array = np.empty(tensor.shape, tensor.dtype)
    copy(array.ctypes.data, tensor.address, array.nbytes, stream)
    return array


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """Xenova/all-MiniLM-L6-v2, as ONNX Runtime fuses it for CUDA."""
    original = MODELS / "all-MiniLM-L6-v2.onnx"  # In the GPU bundle.
    if not original.exists():
        from huggingface_hub import hf_hub_download

        original = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path_factory.mktemp("minilm") / "fused.onnx")
    onnxruntime.InferenceSession(original, options, ["CUDAExecutionProvider"])
    return options.optimized_model_filepath


def test_minilm_gives_onnx_runtimes_embeddings(minilm):
    dims = {"batch_size": (1, 16), "sequence_length": (1, 256)}
    session, reference = on_cuda(minilm, dims), stock(minilm)
    for shape in [(1, 8), (16, 256), (3, 77), (1, 8)]:
        ids = RANDOM.integers(1000, 30_000, size=shape)
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        assert_same(session.run(None, feeds), reference.run(None, feeds))
    assert session.stats().unbound_tensors == 0
    if has_gpu():
        memplan.plan(minilm, dims=dims, allow="all").verify(run=True, device="cuda")


@pytest.mark.parametrize("model", RANGES, ids=lambda model: model.stem)
@pytest.mark.parametrize("places", [{}, {"inputs": "arena", "outputs": "external"}])
def test_host_arrays_in_and_out_at_mixed_sizes(model, places):
    session, reference = (
        on_cuda(model, allow="views,inplace,inplace-norm,reorder", **places),
        stock(model),
    )
    assert session.device == "cuda:0"
    for batch, seq in [(4, 64), (1, 2), (2, 7), (4, 64)]:
        feeds = request(model, batch, seq)
        assert_same(session.run(None, feeds), reference.run(None, feeds))


@pytest.mark.parametrize("has_stream", [True, False])
def test_device_tensors_in_and_out_are_in_order_with_the_callers_stream(has_stream):
    session, reference = on_cuda(CNN), stock(CNN)
    stream = new_stream() if has_stream else None
    requests = [request(CNN, 1 + number % 4) for number in range(40)]
    outputs = [
        session.run(None, {"image": upload(feeds["image"], stream)}, stream=stream)[0]
        for feeds in requests
    ]
    del session
    for output, feeds in zip(outputs, requests, strict=True):
        assert output.device == "cuda:0"
        assert_same([download(output, stream)], reference.run(None, feeds))


def test_the_caller_chooses_where_outputs_go():
    session, feeds = on_cuda(CNN), request(CNN, 2)
    expected = stock(CNN).run(None, feeds)
    assert_same(map(download, session.run(None, feeds, outputs_on_device=True)), expected)
    value = onnxruntime.OrtValue.ortvalue_from_numpy(feeds["image"], "cuda")
    assert_same(session.run(None, {"image": value}, outputs_on_device=False), expected)
    on_host = memplan.Session(CNN, memplan.plan(CNN, dims={"batch": 2}))
    with pytest.raises(memplan.MemplanError, match='input "image": it is on a GPU'):
        on_host.run(None, {"image": value})


def test_what_the_provider_computes_on_the_host_is_left_unbound():
    # Only the CPU has a kernel for Hardmax, and Shape gives its output on the host.
    model = parse("""(float[n,4] x) => (float[n,4] y, int64[2] dims) {
        a = Exp(x)  b = Hardmax(a)  c = Neg(x)  d = Add(b, c)  y = Tanh(d)  dims = Shape(y) }""")
    session = on_cuda(model, {"n": (1, 9)})
    for rows in (1, 9, 2):
        feeds = {"x": floats(rows, 4)}
        assert_same(session.run(None, feeds), stock(model).run(None, feeds))
    assert 2 <= session.stats().unbound_tensors <= 3


def test_strings_pass_through_a_session_on_cuda():
    model = parse(
        "(float[2] x, string[2] s) => (float[2] y, string[2] t) { y = Exp(x)  t = Identity(s) }"
    )
    y, t = on_cuda(model).run(None, {"x": floats(2), "s": ["a", "b"]})
    assert (y.shape, t.tolist()) == ((2,), ["a", "b"])


RECURRENT = """(float[n,4] x, float[n,4] h) => (float[n,4] y, float[n,4] next) {
    sum = Add(x, h)  next = Tanh(sum)  y = Mul(next, x) }"""


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_state_stays_on_the_device_from_run_to_run(cuda_graphs):
    model = parse(RECURRENT)
    session = on_cuda(model, {"n": (1, 3)}, cuda_graphs, state={"h": "next"})
    reference, state, h = stock(model), session.new_state(), np.zeros((2, 4), "f")
    for _ in range(8):
        x = floats(2, 4)
        y, h = reference.run(None, {"x": x, "h": h})
        assert_same(session.run(None, {"x": x}, state=state), [y])
    assert_same([download(state.tensor("h"))], [h])
    assert session.stats().graph_replays == (7 if cuda_graphs else 0)
    with pytest.raises(memplan.MemplanError, match="the state is on host"):
        host_plan = memplan.plan(model, dims={"n": (1, 3)}, allow="all", state={"h": "next"})
        session.run(None, {"x": x}, state=memplan.State(host_plan, "cpu"))


def test_growing_cache_serves_a_conversation():
    model, pairs = MODELS / "cached_decoder.onnx", {"past_keys": "keys", "past_values": "values"}
    session = on_cuda(model, {"batch": 1, "seq": (1, 8), "past": (0, 20)}, state=pairs)
    state, caches = session.new_state(), dict.fromkeys(pairs, floats(1, 4, 0, 8))
    for count in (8, 1, 1, 3):
        feeds = request(ENCODER, 1, count)
        logits, *present = stock(model).run(["logits", *pairs.values()], feeds | caches)
        caches = dict(zip(pairs, present, strict=True))
        (found,) = session.run(None, feeds, state=state)
        assert found.shape == logits.shape
        if has_gpu():  # The stand-in does not see the inputs of a Concat.
            assert_same([found], [logits])
    assert state.dims() == {"past": 13}


@pytest.mark.parametrize("model", RANGES, ids=lambda model: model.stem)
def test_sizes_that_repeat_replay_as_graphs_with_new_inputs(model):
    session, reference = (
        on_cuda(model, cuda_graphs=True, allow="views,inplace,reorder"),
        stock(model),
    )
    for number in range(12):
        feeds = request(model, 1 + number % 3)
        assert_same(session.run(None, feeds), reference.run(None, feeds))
    assert session.stats().graph_replays == 9


@pytest.mark.parametrize(
    "graph",
    [
        "(float[4] x) => (float[4] y) { noise = RandomNormalLike(x)  y = Add(x, noise) }",
        "(float[4] x) => (float[4] y) { on_cpu = Hardmax(x)  y = Add(x, on_cpu) }",
    ],
)
def test_what_a_graph_would_not_repeat_runs_as_usual(graph):
    model = parse(graph)
    session = memplan.Session(model, memplan.plan(model), device="cuda", cuda_graphs=True)
    for _ in range(4):
        assert session.run(None, {"x": floats(4)})[0].shape == (4,)
    assert session.stats().graph_replays == 0


def test_eight_threads_serve_two_models_from_one_arena():
    plans = {
        model: memplan.plan(model, dims=RANGES[model], allow="views,inplace") for model in RANGES
    }
    budget = memplan.MemoryBudget(16 << 20)
    arenas = memplan.ArenaSet(list(plans.values()), "cuda", "all", budget=budget)
    sessions = {
        model: memplan.Session(model, plan, arenas=arenas, cuda_options=EXACT, cuda_graphs=True)
        for model, plan in plans.items()
    }
    cases = [(model, request(model, batch)) for model in RANGES for batch in (1, 2, 4)]
    expected = [stock(model).run(None, feeds) for model, feeds in cases]

    def serve(number):
        model, feeds = cases[number % len(cases)]
        assert_same(sessions[model].run(None, feeds), expected[number % len(cases)])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(serve, range(600)))


def test_bad_options_are_named():
    plan = memplan.plan(CNN, dims={"batch": 1})
    for options, text in [
        ({"cuda_options": {"use_tf33": 0}}, "use_tf33"),
        ({"cuda_options": {"enable_cuda_graph": 1}}, "a session decides"),
        ({"arenas": memplan.ArenaSet([plan], "cpu")}, "its arenas are on host"),
    ]:
        with pytest.raises(memplan.MemplanError, match=text):
            memplan.Session(CNN, plan, device="cuda", **options)
    with pytest.raises(memplan.MemplanError, match="aligned to 256"):
        memplan.Session(CNN, memplan.plan(CNN, dims={"batch": 1}, align=16), device="cuda")


def test_folder_compiled_for_cuda_runs_there_and_not_on_the_cpu(tmp_path):
    memplan.compile(CNN, tmp_path, dims=RANGES[CNN], device="cuda", cuda_options=EXACT)
    session = memplan.Session(tmp_path, cuda_options=EXACT)
    feeds = {"image": floats(3, 3, 32, 32)}
    assert session.device == "cuda:0"
    reference = onnxruntime.InferenceSession(CNN, providers=[("CUDAExecutionProvider", EXACT)])
    assert_same(session.run(None, feeds), reference.run(None, feeds))
    with pytest.raises(memplan.MemplanError, match="compiled for CUDA"):
        memplan.Session(tmp_path, device="cpu")


def test_drop_in_compiles_for_cuda_and_serves_arrays_and_bindings():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = [("CUDAExecutionProvider", {**EXACT, "arena_extend_strategy": "kNextPowerOfTwo"})]
    session = memplan.InferenceSession(CNN, options, providers, memory="1GiB")
    assert session.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    for batch in (2, 9):
        feeds = request(CNN, batch)
        expected = stock(CNN).run(None, feeds)
        assert_same(session.run(None, feeds), expected)
        binding = session.io_binding()
        image = onnxruntime.OrtValue.ortvalue_from_numpy(feeds["image"], "cuda", 0)
        binding.bind_ortvalue_input("image", image)
        for output in session.get_outputs():
            binding.bind_output(output.name, "cuda")
        session.run_with_iobinding(binding)
        assert {value.device_name() for value in binding.get_outputs()} == {"cuda"}
        assert_same(binding.copy_outputs_to_cpu(), expected)
    assert (session.stats().compilations, session.stats().stock_runs) == (1, 0)


def test_cache_is_appended_to_and_edited_on_the_device(monkeypatch):
    if not has_gpu():  # That kernel reads its own size from the device.
        monkeypatch.setenv("ORT_ENABLE_XQA", "0")
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float16[b, s, 256] q, float16[b, s, 128] k, int32[b] last, int64[b, t] mask, float16[b, 2, p, 64] past_k, float16[b, 2, p, 64] past_v)
        => (float16[b, s, 256] y, float16[b, 2, t, 64] new_k, float16[b, 2, t, 64] new_v) {
        length = Shape<start = 1>(mask)  total = Cast<to = 6>(length)
        y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(q, k, k, past_k, past_v, last, total) }""")
    dims = {"b": (1, 3), "s": (1, 4), "p": (0, 8000), "t": "p+s"}
    session = on_cuda(model, dims, state={"past_*": "new_*"})
    caches = {name: floats(2, 2, 3000, 64).astype("e") for name in ("past_k", "past_v")}
    state = session.new_state(caches)
    feeds = {"q": floats(2, 1, 256).astype("e"), "k": floats(2, 1, 128).astype("e")}
    feeds |= {"last": np.int32([3000, 3000]), "mask": np.ones((2, 3001), int)}
    (y,) = session.run(None, feeds, state=state)
    assert state.nbytes <= 1.04 * sum(cache.nbytes for cache in caches.values()) + (2 << 20)
    if has_gpu():
        np.testing.assert_allclose(y, stock(model).run(["y"], feeds | caches)[0], atol=1e-2)
    other = state.copy()
    other.reorder([1, 1, 0])
    other.truncate(2000)
    # The stand-in's kernels write the first element of each output.
    for name, found in other.arrays().items():
        np.testing.assert_equal(found[:, :, 1:], caches[name][[1, 1, 0], :, 1:2000])
