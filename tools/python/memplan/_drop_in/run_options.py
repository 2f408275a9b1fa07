"""What ONNX Runtime's RunOptions mean for a run from a plan."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from .._native import CancelledError
from .._running import Cancellation

_SECONDS_BETWEEN_LOOKS = 0.005
_TERMINATED = "[ONNXRuntimeError] : 1 : FAIL : Exiting due to terminate flag being set to true."


@contextlib.contextmanager
def following_terminate(run_options: Any) -> Iterator[Cancellation]:
    """Nothing tells of a change to the flag, so a thread looks at it while the run lasts."""
    if run_options.terminate:
        raise Fail(_TERMINATED)
    cancellation, has_ended = Cancellation(), threading.Event()

    def watch() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
            if run_options.terminate:
                cancellation.cancel()

    threading.Thread(target=watch, name="memplan terminate", daemon=True).start()
    try:
        yield cancellation
    except CancelledError:
        raise Fail(_TERMINATED) from None
    finally:
        has_ended.set()
