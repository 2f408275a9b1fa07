"""One way of serving a model, in a process of its own so that its memory can be measured."""

import ctypes
import multiprocessing
import re
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import memplan
import onnxruntime
from harness import SCRATCH
from made_up import Feeds

OPTIMIZED, PLAN, RECORDING = (SCRATCH / name for name in ("optimized.onnx", "plan", "recording"))


def options(threads: int, **settings: object) -> Any:
    result = onnxruntime.SessionOptions()
    result.intra_op_num_threads, result.log_severity_level = threads, 3
    # A server that spins after its turn would take a core from the next one.
    result.add_session_config_entry("session.force_spinning_stop", "1")
    for name, value in settings.items():
        setattr(result, name, value)
    return result


def optimize(model: Path) -> Path:
    onnxruntime.InferenceSession(model, options(1, optimized_model_filepath=str(OPTIMIZED)))
    return OPTIMIZED


def _stock(**settings: bool) -> Callable[[Path, int], Any]:
    return lambda model, threads: onnxruntime.InferenceSession(model, options(threads, **settings))


WAYS: dict[str, Callable[[Path, int], Any]] = {
    "Defaults": _stock(),
    "No pattern, no reuse": _stock(enable_mem_pattern=False, enable_mem_reuse=False),
    "No arena either": _stock(
        enable_mem_pattern=False, enable_mem_reuse=False, enable_cpu_mem_arena=False
    ),
    "OrtArena": lambda model, threads: memplan.OrtArena(RECORDING).session(model, options(threads)),
    "Session": lambda _, threads: memplan.Session(OPTIMIZED, PLAN, threads=threads),
}


def resident_bytes(field: str = "VmRSS") -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def _serve(way: str, model: Path, threads: int, pipe: Connection) -> None:
    session = WAYS[way](model, threads)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of loading.
    pipe.send(resident_bytes())
    while feeds := pipe.recv():
        start = time.perf_counter()
        session.run(None, feeds)
        pipe.send(time.perf_counter() - start)
    pipe.send(resident_bytes("VmHWM"))


class Server:
    def __init__(self, way: str, model: Path, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        context.Process(target=_serve, args=(way, model, threads, theirs), daemon=True).start()
        theirs.close()
        self.loaded_bytes: int = self._pipe.recv()

    def seconds_for(self, feeds: Feeds) -> float:
        self._pipe.send(feeds)
        return float(self._pipe.recv())

    def stop(self) -> int:
        """Returns the most bytes that were resident while it served."""
        self._pipe.send(None)
        return int(self._pipe.recv())
