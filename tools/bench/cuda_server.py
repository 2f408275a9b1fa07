"""Device memory and time on ONNX Runtime's CUDA provider, stock and through memplan.

python cuda_server.py MODEL batch=1..16 seq=1..256

Memory is what the whole device loses, so nothing else may use the GPU meanwhile.
"""

import ctypes
import functools
import gc
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import memplan
import numpy as np
import onnxruntime
from harness import MIB
from side_by_side import RANDOM, Feeds, Ranges, parse_ranges, print_times, request_for, sizes_at

REQUESTS = 20
# The default search tries convolutions in a large workspace, and picks one by timing.
OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}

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


def mixed_requests(session: Any, ranges: Ranges) -> list[Feeds]:
    points = [
        {name: int(RANDOM.integers(low, high + 1)) for name, (low, high) in ranges.items()}
        for _ in range(REQUESTS)
    ]
    points[REQUESTS // 2] = dict(sizes_at(ranges, 1))
    return [request_for(session, sizes) for sizes in points]


@functools.cache
def cudart() -> ctypes.CDLL:
    return ctypes.CDLL(f"libcudart.so.{onnxruntime.cuda_version.split('.')[0]}")


def free_device_bytes() -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if error := cudart().cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total)):
        raise RuntimeError(f"cudaMemGetInfo gave error {error}")
    return free.value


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


def difference(outputs: Outputs, expected: Outputs) -> float:
    """The largest, as a share of its output's largest element."""
    shares = [
        abs(own - other).max() / abs(other).max()
        for request in zip(outputs, expected, strict=True)
        for own, other in zip(*request, strict=True)
    ]
    return float(np.max(shares))


def ways_to_serve(model: str, ranges: Ranges, folder: str) -> dict[str, Callable[[], Any]]:
    @functools.cache
    def compiled() -> str:
        path = f"{folder}/compiled"
        memplan.compile(model, path, dims=ranges, device="cuda", cuda_options=OPTIONS)
        return path

    @functools.cache
    def recording() -> Any:
        return memplan.record(model, dims=ranges, providers=cuda())

    return {
        "defaults": lambda: onnxruntime.InferenceSession(model, providers=cuda()),
        "exact growth": lambda: Tuned(model, has_pattern=True),
        "and no pattern": lambda: Tuned(model),
        "and shrinking": lambda: Tuned(model, shrinks=True),
        "compiled": lambda: memplan.Session(compiled(), cuda_options=OPTIONS),
        "with graphs": lambda: memplan.Session(compiled(), cuda_options=OPTIONS, cuda_graphs=True),
        "InferenceSession": lambda: memplan.InferenceSession(model, providers=cuda()),
        "OrtArena": lambda: memplan.OrtArena(recording(), device="cuda").session(
            model, None, cuda()
        ),
    }


def compare(ways: dict[str, Callable[[], Any]], ranges: Ranges) -> bool:
    """Returns whether every way has worked. One that fails does not cost the others' figures."""
    requests = mixed_requests(ways["defaults"](), ranges)
    expected = serve(ways["defaults"](), requests)
    sessions = {}
    for name, open_session in ways.items():
        try:
            # This compiles, and loads the kernels, which stay on the device.
            serve(open_session(), requests)
            gc.collect()
            sessions[name], peak, outputs = warm_up(open_session, requests)
        except Exception:
            print(f"{name} failed: {traceback.format_exc()}")
            continue
        print(f"{name:17} {peak / MIB:6.0f} MiB, differs by {difference(outputs, expected):.0e}")
    print()
    print_times(sessions, ranges)
    return len(sessions) == len(ways)


def main(model: str, *dims: str) -> int:
    ranges = parse_ranges(dims)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MEMPLAN_CACHE=f"{folder}/cache", MEMPLAN_COMPILE="wait")
        return 0 if compare(ways_to_serve(model, ranges, folder), ranges) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
