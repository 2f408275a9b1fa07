"""Splits a model, and holds the result against the original in ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime


def session(path, optimizes=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def feeds_for(opened, sizes):
    draw = np.random.default_rng(0).standard_normal
    return {
        each.name: draw([sizes.get(dim, dim) for dim in each.shape], np.float32)
        for each in opened.get_inputs()
    }


def split(ws, model, flags, status=0):
    done = ws.cli(
        "split", ws.write(model), "-o", "split.onnx", "--json", *flags.split(), status=status
    )
    return json.loads(done.stdout)


def assert_equivalent(ws, points, optimizes=False):
    onnx.checker.check_model(ws.folder / "split.onnx")
    whole, parts = session(ws.model), session(ws.folder / "split.onnx", optimizes)
    for sizes in points:
        feeds = feeds_for(whole, sizes)
        for own, other in zip(parts.run(None, feeds), whole.run(None, feeds), strict=True):
            assert own.shape == other.shape, sizes
            np.testing.assert_allclose(own, other, atol=2e-4 * abs(other).max(), err_msg=str(sizes))


def assert_right_or_refused(ws, requests):
    """Of the requests that the original accepts, returns how many the split model gets right."""
    whole, right = session(ws.model), 0
    for parts in (session(ws.folder / "split.onnx", optimizes) for optimizes in (False, True)):
        for feeds in requests:
            try:
                expected, found = whole.run(None, feeds), parts.run(None, feeds)
            except Exception:  # ONNX Runtime's errors have no common base of their own.
                continue
            right += 1
            for own, other in zip(found, expected, strict=True):
                assert own.shape == other.shape, {name: feed.shape for name, feed in feeds.items()}
                np.testing.assert_allclose(own, other, atol=2e-4 * abs(other).max(initial=0))
    return right // 2
