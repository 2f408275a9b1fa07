"""ONNX Runtime's C API on CUDA, through stock's table and through ours."""

import ctypes
from ctypes import c_char_p, c_int64

import memplan
import numpy as np
import onnx
import pytest
from support.cuda.sessions import (
    ON_CUDA,
    assert_same,
    copy,
    cudart,
    has_gpu,
    new_stream,
    upload,
)
from support.ort_c_api import OF_PYPI, PRELOADED, Api
from support.serving import floats
from support.workspace import parse

pytestmark = [pytest.mark.in_process, *ON_CUDA]

LAYERS = parse(
    "(float[n, 16] x) => (float[n, 8] y) { h = MatMul(x, up)  y = MatMul(h, down) }",
    up=floats(16, 64),
    down=floats(64, 8),
).SerializeToString()
PLANNED = [
    ("SetSessionGraphOptimizationLevel", 0),
    ("AddSessionConfigEntry", "memplan.memory", "1GiB"),
]


@pytest.fixture(autouse=True)
def environment():
    """The provider cannot be loaded without one."""
    api = Api(OF_PYPI, is_ours=False)
    yield (made := api.make("CreateEnv", 4, "test"))
    api.raw("ReleaseEnv", made)


def with_cuda(api, stream=None, **chosen):
    cuda, chosen = api.make("CreateCUDAProviderOptions"), {"use_tf32": 0, **chosen}
    keys, values = (
        (c_char_p * len(chosen))(*(str(x).encode() for x in own))
        for own in (chosen, chosen.values())
    )
    api.call("UpdateCUDAProviderOptions", cuda, keys, values, len(chosen))
    if stream:
        api.call("UpdateCUDAProviderOptionsWithValue", cuda, "user_compute_stream", stream)
    return ("SessionOptionsAppendExecutionProvider_CUDA_V2", cuda)


def gpu_of(api):
    return api.make("CreateMemoryInfo", "Cuda", 0, 0, 0)


def wrap(api, tensor):
    shape = (c_int64 * len(tensor.shape))(*tensor.shape)
    return api.make(
        "CreateTensorWithDataAsOrtValue",
        gpu_of(api),
        tensor.address,
        tensor.nbytes,
        shape,
        len(shape),
        onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)),
    )


def read(api, value, stream=None):
    """With where it lies."""
    place = ctypes.string_at(api.make("MemoryInfoGetName", api.make("GetTensorMemoryInfo", value)))
    dtype, shape, *_ = api.describe(api.make("GetTensorTypeAndShape", value))
    array = np.empty(shape, onnx.helper.tensor_dtype_to_np_dtype(dtype))
    copy(array.ctypes.data, api.address(value), array.nbytes, stream)
    assert cudart().cudaStreamSynchronize(ctypes.c_void_p(stream)) == 0
    return place, array


def compare(model, program, *calls, **cuda):
    seen = []
    for api in Api(OF_PYPI, is_ours=False), Api(OF_PYPI, is_ours=True):
        with api.session(model, *PLANNED, with_cuda(api, **cuda), *calls) as session:
            seen.append(program(api, session))
    (their_places, theirs), (our_places, ours) = (zip(*own, strict=True) for own in seen)
    assert our_places == their_places
    assert_same(ours, theirs)
    return memplan.stats()[-1]


@pytest.mark.parametrize("compiling", ["wait", "background"])
def test_tensors_on_either_device(monkeypatch, compiling):
    monkeypatch.setenv("MEMPLAN_COMPILE", compiling)
    x = floats(3, 16)

    def program(api, session):
        on_gpu, result = upload(x), upload(np.zeros((3, 8), "f"))
        cudart().cudaDeviceSynchronize()
        values = []
        for given in x, wrap(api, on_gpu):
            for output in None, api.value(np.zeros((3, 8), "f")), wrap(api, result):
                values.append(read(api, *session.values({"x": given}, {"y": output})))
        binding, host = session.binding(), api.value(x)
        binding.bind({"x": host})
        ctypes.memset(api.address(host), 0, x.nbytes)  # It was read when it was bound.
        api.call("BindOutputToDevice", binding.handle, "y", gpu_of(api))
        values.append(read(api, *(made := binding.values())))
        api.raw("ReleaseValue", *made)
        api.raw("ReleaseIoBinding", binding.handle)
        return values

    stats = compare(LAYERS, program)
    assert (stats.runs, stats.stock_runs) == (7, 0)


def test_run_keeps_its_place_on_the_programs_stream():
    stream, x = new_stream(), floats(2, 16)

    def program(api, session):
        options = api.make("CreateRunOptions")
        api.call("AddRunConfigEntry", options, "disable_synchronize_execution_providers", "1")
        on_gpu, result = upload(x, stream), upload(np.zeros((2, 8), "f"), stream)
        return [
            read(
                api,
                *session.values({"x": wrap(api, on_gpu)}, {"y": wrap(api, result)}, options),
                stream,
            )
        ]

    assert compare(LAYERS, program, stream=stream).stock_runs == 0


@pytest.mark.parametrize(
    ("cuda", "is_planned"),
    [({"arena_extend_strategy": "kSameAsRequested"}, True), ({"gpu_mem_limit": 2**30}, False)],
)
def test_option_is_followed_or_stock_serves(cuda, is_planned):
    feeds = {"x": floats(2, 16)}
    stats = compare(
        LAYERS,
        lambda api, session: [read(api, *session.values(feeds, ["y"]))],
        **cuda,
    )
    assert (stats.stock_runs == 0) == is_planned


@pytest.mark.parametrize("is_seen", [True, False])
def test_provider_that_is_added_outside_the_table(is_seen):
    api = Api(OF_PYPI, is_ours=True)
    preloaded = ctypes.CDLL(PRELOADED)
    preloaded.OrtGetApiBase.restype = ctypes.POINTER(ctypes.c_void_p)
    ctypes.CFUNCTYPE(None, ctypes.c_int)(preloaded.OrtGetApiBase()[0])(
        23
    )  # It loads libmemplan then.
    add = (
        preloaded if is_seen else ctypes.CDLL(OF_PYPI)
    ).OrtSessionOptionsAppendExecutionProvider_CUDA
    options = api.options(*PLANNED)
    assert add(ctypes.c_void_p(options), 0) == 0
    with api.session(LAYERS, options=options) as session:
        session.run({"x": floats(2, 16)}, ["y"])
    assert (memplan.stats()[-1].stock_runs == 0) == is_seen


def test_cache_of_full_length_is_updated_where_it_is(ws, monkeypatch):
    if not has_gpu():  # That kernel reads its own size from the device.
        monkeypatch.setenv("ORT_ENABLE_XQA", "0")
    model = parse("""(float16[b, s, 256] q, float16[b, s, 128] k, int32[b] last, int64[b, t] mask, float16[b, 2, p, 64] past_k, float16[b, 2, p, 64] past_v)
        => (float16[b, s, 256] y, float16[b, 2, t, 64] new_k, float16[b, 2, t, 64] new_v) { length = Shape<start = 1>(mask)  total = Cast<to = 6>(length)
        y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(q, k, k, past_k, past_v, last, total) }""")
    cache = floats(1, 2, 40_000, 64).astype("e")
    feeds = {
        "q": floats(1, 1, 256).astype("e"),
        "k": floats(1, 1, 128).astype("e"),
        "last": np.int32([30]),
        "mask": np.ones((1, 31), int),
    }

    def program(api, session):
        held = [upload(cache), upload(cache)]
        cudart().cudaDeviceSynchronize()
        k, v = (wrap(api, tensor) for tensor in held)
        values = session.values(
            feeds | {"past_k": k, "past_v": v}, {"y": None, "new_k": k, "new_v": v}
        )
        return [
            (place, array[..., :31, :] if has_gpu() else array[:0])
            for place, array in (read(api, value) for value in values)
        ]

    stats = compare(ws.write(model), program)
    assert stats.stock_runs == 0 and stats.peak_working_bytes < cache.nbytes
