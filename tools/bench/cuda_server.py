"""Device memory and time on ONNX Runtime's CUDA provider, stock and through memplan.

python cuda_server.py MODEL batch=1..16 seq=1..256
"""

import importlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import memplan
import numpy as np
import onnxruntime

REQUESTS = 100
MIB = 2**20

Feeds = dict[str, Any]
Ranges = dict[str, tuple[int, int]]


def cuda(**options: str) -> list[Any]:
    # The default search tries convolutions in a large workspace, and picks one by timing.
    return [("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC", **options})]


def requests_for(session: Any, ranges: Ranges) -> Iterator[Feeds]:
    random = np.random.default_rng(0)
    for number in range(REQUESTS):
        sizes = {
            name: high if number == REQUESTS // 2 else random.integers(low, high + 1)
            for name, (low, high) in ranges.items()
        }
        feeds: Feeds = {}
        for given in session.get_inputs():
            shape = [sizes.get(size, size) for size in given.shape]
            is_real = given.type == "tensor(float)"
            feeds[given.name] = random.random(shape, np.float32) if is_real else np.ones(shape, int)
        yield feeds


def free_device_bytes() -> int:
    return int(importlib.import_module("cupy").cuda.runtime.memGetInfo()[0])


def serve(open_session: Callable[[], Any], requests: list[Feeds]) -> tuple[int, float, list[Any]]:
    """The most bytes held after a request, the best of three later passes, and the outputs."""
    free_before, held, outputs = free_device_bytes(), 0, []
    session = open_session()
    for feeds in requests:
        outputs.append(session.run(None, feeds))
        held = max(held, free_before - free_device_bytes())
    passes = []
    for _ in range(3):
        start = time.perf_counter()
        for feeds in requests:
            session.run(None, feeds)
        passes.append(time.perf_counter() - start)
    return max(held, free_before - free_device_bytes()), min(passes), outputs


def main(model: str, *dims: str) -> None:
    ranges: Ranges = {}
    for dim in dims:
        name, low, high = dim.replace("..", "=").split("=")
        ranges[name] = int(low), int(high)
    lean = onnxruntime.SessionOptions()
    lean.enable_mem_pattern = lean.enable_mem_reuse = False
    exact = cuda(arena_extend_strategy="kSameAsRequested")

    def defaults() -> Any:
        return onnxruntime.InferenceSession(model, providers=cuda())

    requests = list(requests_for(defaults(), ranges))
    serve(defaults, requests)  # Loads the kernels, which stay on the device.
    recording = memplan.record(model, dims=ranges, providers=cuda())
    folder, saving = tempfile.TemporaryDirectory(), onnxruntime.SessionOptions()
    fused = saving.optimized_model_filepath = f"{folder.name}/fused.onnx"
    onnxruntime.InferenceSession(model, saving, cuda())
    plan = memplan.plan(fused, dims=ranges, allow="all")
    settings: dict[str, Callable[[], Any]] = {
        "defaults": defaults,
        "no pattern or reuse": lambda: onnxruntime.InferenceSession(model, lean, cuda()),
        "and exact growth": lambda: onnxruntime.InferenceSession(model, lean, exact),
        "OrtArena": lambda: memplan.OrtArena(recording, device="cuda").session(model, None, cuda()),
        "Session": lambda: memplan.Session(fused, plan, device="cuda", cuda_options=cuda()[0][1]),
    }
    results = {name: serve(open_session, requests) for name, open_session in settings.items()}
    _, stock_seconds, expected = results["defaults"]
    for name, (held, seconds, outputs) in results.items():
        same = sum(all(map(np.array_equal, *pair)) for pair in zip(outputs, expected, strict=True))
        print(
            f"{name:20} {held / MIB:6.0f} MiB, time {seconds / stock_seconds:.2f}, "
            f"{same} of {REQUESTS} outputs as the defaults'"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
