"""Device memory and time of a session on CUDA that sleeps, wakes and streams its weights.

python cuda_weights.py MODEL batch=1..16 seq=1..256
"""

import gc
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import memplan
import onnxruntime
from cuda_server import OPTIONS, free_device_bytes
from harness import MIB, table
from side_by_side import Feeds, Ranges, parse_ranges, request_for, sizes_at

ROUNDS = 9
SHARES = 1 / 2, 1 / 4


def milliseconds(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    times = []
    for _ in range(ROUNDS):
        before()
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e3


def figures_of(folder: str, small: Feeds, large: Feeds) -> list[float]:
    gc.collect()
    free, session = free_device_bytes(), memplan.Session(folder, cuda_options=OPTIONS)
    times = [
        milliseconds(lambda: session.run(None, small)),
        milliseconds(lambda: session.run(None, large)),
        milliseconds(session.sleep, lambda: session.run(None, large)),
        milliseconds(lambda: session.run(None, large), session.sleep),
    ]
    awake = free - free_device_bytes()
    session.sleep()
    return [awake / MIB, (free - free_device_bytes()) / MIB, *times]


def rows(model: str, ranges: Ranges, folder: str) -> Iterator[list[object]]:
    stock = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    requests = [request_for(stock, sizes_at(ranges, share)) for share in (1 / 16, 1)]
    whole = memplan.compile(model, folder, dims=ranges, device="cuda", cuda_options=OPTIONS)
    figures_of(folder, *requests)  # The kernels are loaded once, and stay on the device.
    yield ["All resident", *figures_of(folder, *requests)]
    for share in SHARES:
        limit = whole.working_bytes + int(whole.weight_bytes * share)
        memplan.compile(
            model, folder, dims=ranges, device="cuda", cuda_options=OPTIONS, memory=limit
        )
        yield [f"Room for {share:.0%}", *figures_of(folder, *requests)]


def main(model: str, *dims: str) -> None:
    times = ["Small request (ms)", "Largest", "Falling asleep", "Largest, waking"]
    with tempfile.TemporaryDirectory() as folder:
        table(
            ["Weights", "MiB awake", "Asleep", *times],
            rows(model, parse_ranges(dims), f"{folder}/compiled"),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
