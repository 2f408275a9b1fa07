"""One way of serving a model, in a process of its own so that its memory can be measured."""

import contextlib
import os
import pickle
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

import ways
from harness import OPENVINO, SCRATCH, package_folder
from made_up import Feeds

Result = TypeVar("Result")

SECONDS_BETWEEN_SAMPLES = 0.002
SECONDS_BETWEEN_COMPILERS = 1
EMPTY_CACHE = SCRATCH / "empty-cache"


def status_bytes(process: int | str, field: str, file: str = "status") -> int:
    text = Path(f"/proc/{process}/{file}").read_text()
    return int(re.findall(rf"^{field}:\s*(\d+)", text, re.MULTILINE)[0]) * 1024


def family_of(process: int) -> list[int]:
    """It, and all that it has started, such as a compiler."""
    parents = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(status.parent.name)] = int(status.read_text().rpartition(")")[2].split()[1])
    family = [process]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family


def _family_bytes(process: int, bytes_of: Callable[[int], int]) -> int:
    total = 0
    for member in family_of(process):
        with contextlib.suppress(
            FileNotFoundError, ProcessLookupError, IndexError
        ):  # It has ended.
            total += bytes_of(member)
    return total


def private_bytes(process: int) -> int:
    """What a second worker could not share."""
    return _family_bytes(process, lambda member: status_bytes(member, "RssAnon"))


def proportional_bytes(process: int) -> int:
    """All that is resident, with each shared page divided among its processes."""

    def bytes_of(member: int) -> int:
        try:
            return status_bytes(member, "Pss", "smaps_rollup")
        except PermissionError:  # Only root may look into a compiler.
            return status_bytes(member, "VmRSS")

    return _family_bytes(process, bytes_of)


def wait_for_compilers(process: int, workers: int = 0) -> None:
    """One may follow another."""
    quiet_since = time.monotonic()
    while time.monotonic() < quiet_since + SECONDS_BETWEEN_COMPILERS:
        if len(family_of(process)) > 1 + workers:
            quiet_since = time.monotonic()
        time.sleep(SECONDS_BETWEEN_COMPILERS / 20)


def peak_during(work: Callable[[], object], sample: Callable[[], int]) -> int:
    """Linux keeps a peak of resident memory only, which has the shared pages in it."""
    with ThreadPoolExecutor(1) as thread:
        working, peak = thread.submit(work), sample()
        while wait([working], SECONDS_BETWEEN_SAMPLES).not_done:
            peak = max(peak, sample())
    working.result()
    return max(peak, sample())


class Server:
    def __init__(self, way: str, threads: int) -> None:
        environment = dict(os.environ, ORT_DISABLE_TELEMETRY="1")
        if way.startswith("Tuned"):
            environment["MALLOC_MMAP_THRESHOLD_"] = str(1 << 20)
        if way == ways.FIRST_START:
            environment["MEMPLAN_CACHE"] = str(EMPTY_CACHE)
        if way == "OpenVINO":
            # One of its dependencies sends telemetry.
            environment["PYTHONPATH"] = str(package_folder(OPENVINO))
        self._process = subprocess.Popen(
            [sys.executable, ways.__file__, way, str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=SCRATCH,
            env=environment,
        )
        self.private_peak = 0
        self.load_seconds = self._watch(self._read_seconds)

    def _read_seconds(self) -> float:
        assert self._process.stdout
        return float(self._process.stdout.readline())

    def _watch(self, work: Callable[[], Result]) -> Result:
        results = []
        peak = peak_during(lambda: results.append(work()), self.private_bytes)
        self.private_peak = max(self.private_peak, peak)
        return results[0]

    def private_bytes(self) -> int:
        return private_bytes(self._process.pid)

    def proportional_bytes(self) -> int:
        return proportional_bytes(self._process.pid)

    def seconds_for(self, feeds: Feeds) -> float:
        assert self._process.stdin
        pickle.dump(feeds, self._process.stdin)
        self._process.stdin.flush()
        return self._read_seconds()

    def timed_turn(self, feeds: Feeds, repeats: int = 1) -> float:
        """The best time. Threads that spin after a run would take a core from the next server."""
        seconds = min(self.seconds_for(feeds) for _ in range(repeats))
        threads = Path(f"/proc/{self._process.pid}/task")
        while any("State:\tR" in status.read_text() for status in threads.glob("*/status")):
            time.sleep(SECONDS_BETWEEN_SAMPLES)
        return seconds

    def warm_up(self, requests: list[Feeds]) -> None:
        """ONNX Runtime's memory pattern for a size comes with that size's second run."""
        for feeds in requests * 2:
            self.seconds_for(feeds)
        wait_for_compilers(self._process.pid)

    def serve_watched(self, feeds: Feeds) -> None:
        """Counts towards the peak. Sampling takes a core, so the time means nothing."""
        self._watch(lambda: self.seconds_for(feeds))

    def warm_up_watched(self, requests: list[Feeds]) -> None:
        self._watch(lambda: self.warm_up(requests))

    def stop(self) -> None:
        self._process.communicate(pickle.dumps(None))
