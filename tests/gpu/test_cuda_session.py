"""A CNN and other plain graphs, through each way into a Session on CUDA."""

import memplan
import numpy as np
import onnxruntime
import pytest
from support.cuda.sessions import (
    CNN,
    EXACT,
    ON_CUDA,
    RANGES,
    assert_same,
    download,
    new_stream,
    on_cuda,
    request,
    stock,
    upload,
)
from support.serving import floats
from support.workspace import parse

pytestmark = [pytest.mark.in_process, *ON_CUDA]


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


def test_drop_in_serves_on_cuda_before_its_plan_is_ready(monkeypatch):
    monkeypatch.delenv("MEMPLAN_COMPILE")
    providers, feeds = [("CUDAExecutionProvider", EXACT)], request(CNN, 3)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = memplan.InferenceSession(CNN, options, providers, memory="1GiB")
    expected, binding = stock(CNN).run(None, feeds), session.io_binding()
    binding.bind_ortvalue_input(
        "image", onnxruntime.OrtValue.ortvalue_from_numpy(feeds["image"], "cuda", 0)
    )
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")
    for _ in range(2):
        session.run_with_iobinding(binding)
        assert {value.device_name() for value in binding.get_outputs()} == {"cuda"}
        assert_same(binding.copy_outputs_to_cpu(), expected)
        assert_same(session.run(None, feeds), expected)
        session.wait_until_compiled()
    stats = session.stats()
    assert (1 <= stats.interim_runs <= 2, stats.stock_runs, stats.compilations) == (True, 0, 1)


@pytest.mark.parametrize("way", ["array", "value", "address"])
def test_drop_in_reads_a_host_input_when_it_is_bound(way):
    session = memplan.InferenceSession(
        CNN, providers=[("CUDAExecutionProvider", EXACT)], memory="1GiB"
    )
    image, binding = floats(2, 3, 32, 32), session.io_binding()
    expected = session.run(None, {"image": image})
    if way == "array":
        binding.bind_cpu_input("image", image)
    elif way == "value":
        binding.bind_ortvalue_input("image", onnxruntime.OrtValue.ortvalue_from_numpy(image))
    else:
        binding.bind_input("image", "cpu", 0, np.float32, image.shape, image.ctypes.data)
    image[...] = 0
    for output in session.get_outputs():
        binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), expected)
    assert session.stats().stock_runs == 0
