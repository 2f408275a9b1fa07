"""An HTTP service with two workers under bursts of requests, from the moment that it starts."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from harness import BIN, MIB, SCRATCH, measure, package_folder, table
from models_served import MINILM_RANGES, minilm, mixed_sizes
from server import peak_during, private_bytes, proportional_bytes, wait_for_compilers

GUNICORN = "gunicorn==23.0.0"
WORKERS, THREADS, CLIENTS, REQUESTS = 2, 4, 8, 32
CACHE = SCRATCH / "service-cache"
BUDGET = "128MiB"

Answer = tuple[float, Any]  # Its seconds, and the embeddings.


@contextlib.contextmanager
def _service(variables: dict[str, str]) -> Iterator[tuple[int, int]]:
    """Its process and its port. A request waits in the socket's queue until a worker is up."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        paths = [package_folder(GUNICORN), Path(__file__).parent, os.environ["PYTHONPATH"]]
        flags = f"--bind=fd://{listener.fileno()} --workers={WORKERS} --threads={THREADS}".split()
        process = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *flags, "--log-level=error", "embedding_app:app"],
            env=os.environ | variables | {"PYTHONPATH": os.pathsep.join(map(str, paths))},
            pass_fds=[listener.fileno()],
        )
        try:
            yield process.pid, listener.getsockname()[1]
        finally:
            process.terminate()
            process.wait()


def _ask(port: int, body: str) -> Answer:
    started = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/", body)
        embeddings = json.load(connection.getresponse())
    return time.perf_counter() - started, np.array(embeddings)


def _two_bursts(process: int, port: int, bodies: list[str]) -> list[Answer]:
    answers: list[Answer] = []
    with ThreadPoolExecutor(CLIENTS) as clients:
        for _ in range(2):
            answers += clients.map(lambda body: _ask(port, body), bodies)
            wait_for_compilers(process, WORKERS)
    return answers


def _run(
    variables: dict[str, str], prepare: Callable[[], None], bodies: list[str]
) -> tuple[list[int], list[Answer]]:
    """Sampling takes a core, so the answers come from a start of their own."""
    prepare()
    with _service(variables) as (process, port):
        private: list[int] = []

        def sample() -> int:
            private.append(private_bytes(process))
            return proportional_bytes(process)

        resident = peak_during(lambda: _two_bursts(process, port, bodies), sample)
    prepare()
    with _service(variables) as (process, port):
        return [max(private), resident], _two_bursts(process, port, bodies)


def http_service() -> None:
    models, random = [minilm(), minilm("model_quantized")], np.random.default_rng(0)
    bodies = [
        json.dumps({"model": model, "ids": random.integers(30000, size=[*sizes.values()]).tolist()})
        for sizes in mixed_sizes(MINILM_RANGES, REQUESTS // len(models))
        for model in range(len(models))
    ]

    def empty_cache() -> None:
        shutil.rmtree(CACHE, ignore_errors=True)

    def fill_cache() -> None:
        empty_cache()
        dims = [f"--dim={name}={low}..{high}" for name, (low, high) in MINILM_RANGES.items()]
        for model in models:
            measure(
                "/usr/bin/env",
                f"MEMPLAN_CACHE={CACHE}",
                BIN / "memplan",
                "cache",
                "add",
                model,
                *dims,
            )

    ours = {"SERVICE_KIND": "memplan", "MEMPLAN_CACHE": str(CACHE)}
    limited = ours | {"MEMPLAN_MEMORY": BUDGET}
    cases = {
        "Stock": ({"SERVICE_KIND": "stock"}, empty_cache),
        "Stock, without an arena": ({"SERVICE_KIND": "without an arena"}, empty_cache),
        "Empty cache": (ours, empty_cache),
        "Filled cache": (ours, fill_cache),
        f"Empty cache, under {BUDGET}": (limited, empty_cache),
        f"Filled cache, under {BUDGET}": (limited, fill_cache),
    }
    common = {"SERVICE_MODELS": os.pathsep.join(map(str, models)), "ORT_DISABLE_TELEMETRY": "1"}
    results = {name: _run(common | own, prepare, bodies) for name, (own, prepare) in cases.items()}

    def row(name: str) -> list[object]:
        (peaks, answers), stocks = results[name], results["Stock"][1]
        seconds = [each for each, _ in answers]
        error = max(
            abs(own[1] - other[1]).max() for own, other in zip(answers, stocks, strict=True)
        )
        mib = (round(peak / MIB) for peak in peaks)
        return [name, *mib, max(seconds), float(np.mean(seconds)), f"{error:.0e}"]

    header = ["Service", "Private peak (MiB)", "Resident", "Slowest request (s)", "Mean"]
    table([*header, "Difference from stock"], map(row, cases))
