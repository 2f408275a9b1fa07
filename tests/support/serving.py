"""Requests, and ONNX Runtime's answers to them."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def tokens(batch, seq):
    return {"tokens": RANDOM.integers(50, size=(batch, seq))}


def stock(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)


def assert_same(actual, expected):
    for own, other in zip(actual, expected, strict=True):
        assert (own.shape, own.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(own, other, rtol=1e-4, atol=1e-5)


def private_bytes():
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
