"""Sessions on ONNX Runtime's CUDA provider, on a GPU or over the stand-in for one.

On a GPU, whole outputs are compared with those of the CPU. The stand-in's kernels write only a hash of
their inputs to each output's first element, so there that is compared with stock ONNX Runtime's.
"""

import ctypes
import functools
from pathlib import Path

import memplan
import numpy as np
import onnx
import onnxruntime
import pytest
from support.serving import RANDOM, floats
from support.workspace import ROOT

MODELS = ROOT / "models"
ENCODER, CNN = MODELS / "transformer_encoder.onnx", MODELS / "residual_cnn.onnx"
RANGES = {ENCODER: {"batch": (1, 4), "seq": (1, 64)}, CNN: {"batch": (1, 4)}}
EXACT = {"use_tf32": 0}
needs_cuda = pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(),
    reason="needs onnxruntime-gpu",
)
ON_CUDA = [needs_cuda, pytest.mark.usefixtures("no_rule_of_cuda_is_broken")]


@functools.cache
def cudart():
    return ctypes.CDLL(f"libcudart.so.{onnxruntime.cuda_version.split('.')[0]}")


def has_gpu():
    return not hasattr(cudart(), "stand_in_calls")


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
