"""What ONNX Runtime's RunOptions mean for a run from a plan."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from .._native import CancelledError
from .._running import Cancellation

_SECONDS_BETWEEN_LOOKS = 0.005
_SECONDS_UNTIL_IDLE = 1
_TERMINATED = "[ONNXRuntimeError] : 1 : FAIL : Exiting due to terminate flag being set to true."


class _Watcher:
    """Nothing tells of a change to the flag, so one thread looks at those of all runs."""

    def __init__(self) -> None:
        self.forget()
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self.runs: dict[Cancellation, Any] = {}
        self._lock = threading.Lock()
        self._ends_at: float | None = None  # None while there is no thread.

    def add(self, cancellation: Cancellation, run_options: Any) -> None:
        with self._lock:
            if self._ends_at is None:
                threading.Thread(target=self._watch, name="memplan terminate", daemon=True).start()
            self._ends_at = time.monotonic() + _SECONDS_UNTIL_IDLE
            self.runs[cancellation] = run_options

    def _watch(self) -> None:
        while not self._has_ended():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            for cancellation, run_options in self.runs.copy().items():
                if run_options.terminate:
                    cancellation.cancel()

    def _has_ended(self) -> bool:
        with self._lock:
            if not self.runs and time.monotonic() > (self._ends_at or 0):
                self._ends_at = None
            return self._ends_at is None


_watcher = _Watcher()


@contextlib.contextmanager
def following_terminate(run_options: Any) -> Iterator[Cancellation]:
    if run_options.terminate:
        raise Fail(_TERMINATED)
    cancellation = Cancellation()
    try:
        _watcher.add(cancellation, run_options)
        yield cancellation
    except CancelledError:
        raise Fail(_TERMINATED) from None
    finally:
        _watcher.runs.pop(cancellation, None)
