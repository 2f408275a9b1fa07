"""The way into the ONNX Runtime that Python's `onnxruntime` module has loaded."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Iterator
from ctypes import c_void_p
from typing import Any

from ._executable import MemplanError, library_path
from ._native import bridge, create

OLDEST = (1, 23)
SHRINK = "memory.enable_memory_arena_shrinkage"

# A child of fork() must find it free. It comes before the C library's lock, since a fork waits for
# that one without letting Python's threads run.
_registration = threading.Lock()
os.register_at_fork(
    before=_registration.acquire,
    after_in_parent=_registration.release,
    after_in_child=_registration.release,
)


@contextlib.contextmanager
def registering() -> Iterator[None]:
    """For an allocator in the module's environment, which a session made meanwhile would take."""
    with _registration, create("binding_pause_opening"):
        yield


def module() -> Any:
    try:
        return importlib.import_module("onnxruntime")
    except ModuleNotFoundError:
        raise MemplanError("this needs ONNX Runtime: pip install onnxruntime") from None


def stock_classes() -> Any:
    """The module in which InferenceSession and IOBinding stay ONNX Runtime's after install()."""
    return module().capi.onnxruntime_inference_collection


def asks_to_shrink(run_options: Any) -> bool:
    try:
        return bool(run_options.get_run_config_entry(SHRINK))
    except RuntimeError:
        return False


def is_reachable(onnxruntime: Any) -> bool:
    """An older module keeps its environment to itself."""
    return tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= OLDEST


@functools.cache
def api_base() -> c_void_p:
    onnxruntime = module()
    if not is_reachable(onnxruntime):
        oldest = ".".join(map(str, OLDEST))
        raise MemplanError(
            f"this needs onnxruntime {oldest} or later, not {onnxruntime.__version__}"
        )
    read = bridge().memplan_python_onnxruntime_api
    read.restype = c_void_p
    onnxruntime.SessionOptions().register_custom_ops_library(
        str(library_path("libmemplan_python.so"))
    )
    return c_void_p(read())
