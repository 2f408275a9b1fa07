"""One way of serving a model, in a process of its own so that its memory can be measured."""

import os
import pickle
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import ways
from harness import OPENVINO, SCRATCH, package_folder
from made_up import Feeds

SECONDS_BETWEEN_SAMPLES = 0.002


def status_bytes(process: int | str, field: str, file: str = "status") -> int:
    text = Path(f"/proc/{process}/{file}").read_text()
    return int(re.findall(rf"^{field}:\s*(\d+)", text, re.MULTILINE)[0]) * 1024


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

    def _watch(self, work: Callable[[], float]) -> float:
        seconds = []
        peak = peak_during(lambda: seconds.append(work()), self.private_bytes)
        self.private_peak = max(self.private_peak, peak)
        return seconds[0]

    def private_bytes(self) -> int:
        """What a second worker could not share."""
        return status_bytes(self._process.pid, "RssAnon")

    def proportional_bytes(self) -> int:
        """All that is resident, with each shared page divided among its processes."""
        return status_bytes(self._process.pid, "Pss", "smaps_rollup")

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

    def serve_watched(self, feeds: Feeds) -> None:
        """Counts towards the peak. Sampling takes a core, so the time means nothing."""
        self._watch(lambda: self.seconds_for(feeds))

    def stop(self) -> None:
        self._process.communicate(pickle.dumps(None))
