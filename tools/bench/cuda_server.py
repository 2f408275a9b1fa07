"""Device memory and time on ONNX Runtime's CUDA provider, stock and through memplan.

python cuda_server.py MODEL batch=1..16 seq=1..256

Memory is what the whole device loses, so nothing else may use the GPU meanwhile.
"""

import importlib
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import memplan
import numpy as np
import onnxruntime

REQUESTS = 20
PASSES = 7
MIB = 2**20
# The default search tries convolutions in a large workspace, and picks one by timing.
OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}

Feeds = dict[str, Any]
Ranges = dict[str, tuple[int, int]]
Outputs = list[list[Any]]


def cuda(**options: str) -> list[Any]:
    return [("CUDAExecutionProvider", OPTIONS | options)]


class Tuned:
    """Stock ONNX Runtime, with the settings that save device memory."""

    def __init__(self, model: str, *, has_pattern: bool = False, shrinks: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.enable_mem_pattern = options.enable_mem_reuse = has_pattern
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        providers = cuda(arena_extend_strategy="kSameAsRequested")
        self._session = onnxruntime.InferenceSession(model, options, providers)
        self._options = onnxruntime.RunOptions()
        if shrinks:
            self._options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "gpu:0")

    def run(self, names: None, feeds: Feeds) -> Any:
        return self._session.run(names, feeds, self._options)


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
            if given.type == "tensor(float)":
                feeds[given.name] = random.random(shape, np.float32)
            elif "mask" in given.name or "type" in given.name:
                feeds[given.name] = np.ones(shape, int)
            else:
                feeds[given.name] = random.integers(50, size=shape)
        yield feeds


def free_device_bytes() -> int:
    return int(importlib.import_module("cupy").cuda.runtime.memGetInfo()[0])


def least_free_until(has_ended: threading.Event) -> int:
    least = free_device_bytes()
    while not has_ended.wait(0.0002):
        least = min(least, free_device_bytes())
    return min(least, free_device_bytes())


def serve(session: Any, requests: list[Feeds]) -> Outputs:
    return [session.run(None, feeds) for feeds in requests]


def warm_up(open_session: Callable[[], Any], requests: list[Feeds]) -> tuple[Any, int, Outputs]:
    """The session, its peak over loading and two passes, and its outputs."""
    free_before, has_ended = free_device_bytes(), threading.Event()
    with ThreadPoolExecutor(1) as sampler:
        least_free = sampler.submit(least_free_until, has_ended)
        try:
            session = open_session()
            serve(session, requests)
            outputs = serve(session, requests)
        finally:
            has_ended.set()
    return session, free_before - least_free.result(), outputs


def seconds_for(session: Any, requests: list[Feeds]) -> float:
    start = time.perf_counter()
    for feeds in requests:
        session.run(None, feeds)
    return time.perf_counter() - start


def difference(outputs: Outputs, expected: Outputs) -> float:
    """The largest, as a share of its output's largest element."""
    shares = [
        abs(own - other).max() / abs(other).max()
        for request in zip(outputs, expected, strict=True)
        for own, other in zip(*request, strict=True)
    ]
    return float(np.max(shares))


def ways_to_serve(model: str, ranges: Ranges, folder: str) -> dict[str, Callable[[], Any]]:
    recording = memplan.record(model, dims=ranges, providers=cuda())
    saving = onnxruntime.SessionOptions()
    fused = saving.optimized_model_filepath = f"{folder}/fused.onnx"
    onnxruntime.InferenceSession(model, saving, cuda())
    plan = memplan.plan(fused, dims=ranges, allow="all")
    memplan.compile(model, f"{folder}/compiled", dims=ranges, device="cuda", cuda_options=OPTIONS)
    return {
        "defaults": lambda: onnxruntime.InferenceSession(model, providers=cuda()),
        "exact growth": lambda: Tuned(model, has_pattern=True),
        "and no pattern": lambda: Tuned(model),
        "and shrinking": lambda: Tuned(model, shrinks=True),
        "OrtArena": lambda: memplan.OrtArena(recording, device="cuda").session(model, None, cuda()),
        "Session": lambda: memplan.Session(fused, plan, device="cuda", cuda_options=OPTIONS),
        "compiled": lambda: memplan.Session(f"{folder}/compiled", cuda_options=OPTIONS),
        "InferenceSession": lambda: memplan.InferenceSession(model, providers=cuda()),
    }


def compare(ways: dict[str, Callable[[], Any]], ranges: Ranges) -> None:
    requests = list(requests_for(ways["defaults"](), ranges))
    # These load the kernels, which stay on the device, and fill the cache.
    expected = serve(ways["defaults"](), requests)
    serve(ways["InferenceSession"](), requests)
    sessions, peaks, differences = {}, {}, {}
    for name, open_session in ways.items():
        sessions[name], peaks[name], outputs = warm_up(open_session, requests)
        differences[name] = difference(outputs, expected)
    passes = [{name: seconds_for(sessions[name], requests) for name in ways} for _ in range(PASSES)]
    seconds = {name: statistics.median(each[name] for each in passes) for name in ways}
    for name in ways:
        print(
            f"{name:17} {peaks[name] / MIB:6.0f} MiB, {seconds[name] / REQUESTS * 1e3:6.2f} ms, "
            f"time {seconds[name] / seconds['defaults']:.2f}, differs by {differences[name]:.0e}"
        )


def main(model: str, *dims: str) -> None:
    ranges: Ranges = {}
    for dim in dims:
        name, low, high = dim.replace("..", "=").split("=")
        ranges[name] = int(low), int(high)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MEMPLAN_CACHE"] = f"{folder}/cache"
        compare(ways_to_serve(model, ranges, folder), ranges)


if __name__ == "__main__":
    main(*sys.argv[1:])
