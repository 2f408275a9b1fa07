"""Runs a model from its plan."""

import functools
import os
import struct
import sys
from collections.abc import Iterable, Mapping
from ctypes import byref, c_char_p, c_int64, c_void_p, pointer
from dataclasses import dataclass
from typing import Any

from . import _native, _onnxruntime, _structs
from ._executable import MemplanError, PathLike, onnxruntime_library
from ._leases import ArenaSet, seconds
from ._native import Handle, MemoryBudget, call, create, describe, int64, text
from ._plan import ModelProto, Plan
from ._state import State
from ._tensor import DeviceTensor, dtype_number

Array = Any  # NumPy's, which only running needs.


@dataclass(frozen=True)
class SessionStats:
    runs: int
    kernel_calls: int
    allocations_in_arena: int
    allocations_in_pool: int


@functools.cache
def _dtype_number(dtype: Any) -> int:
    return dtype_number(dtype)


def _can_share_onnxruntime() -> bool:
    imported = sys.modules.get("onnxruntime")
    is_chosen = "MEMPLAN_ONNXRUNTIME" in os.environ
    return imported is not None and not is_chosen and _onnxruntime.is_reachable(imported)


class _Output:
    """Gives NumPy a writable view, which DLPack does only in its newer versions."""

    def __init__(self, name: bytes, handle: Handle, numpy: Any) -> None:
        self._tensor = DeviceTensor(handle)
        try:
            kind = numpy.dtype(self._tensor.dtype)
        except TypeError:
            raise MemplanError(
                f"output {name.decode()!r} is {self._tensor.dtype}, which NumPy lacks"
            ) from None
        self.__array_interface__ = {
            "version": 3,
            "shape": self._tensor.shape,
            "typestr": kind.str,
            "data": (self._tensor.address, False),
        }


class Session:
    """ONNX Runtime's CPU kernels, writing into the plan's arena. Thread-safe.

    By default each kernel gets a thread for each core. Sessions share memory through `arenas`, a
    set that was made with their plans; otherwise each makes its own, of `arena_count` arenas.
    """

    def __init__(
        self,
        model: PathLike | ModelProto | bytes,
        plan: Plan | PathLike,
        threads: int = 0,
        *,
        device: str = "cpu",
        arenas: ArenaSet | None = None,
        arena_count: int = 1,
        budget: MemoryBudget | None = None,
    ) -> None:
        import numpy

        self._numpy = numpy
        options = _structs.SessionOptions(
            threads=int64(threads),
            device=text(device),
            arenas=arenas._handle._as_parameter_ if arenas else None,
            arena_count=int64(arena_count),
            budget=_native.budget_pointer(budget),
            onnxruntime=text(onnxruntime_library() or ""),
        )
        path = text(os.fspath(model)) if isinstance(model, str | os.PathLike) else None
        if not isinstance(model, str | os.PathLike):
            serialized = model if isinstance(model, bytes) else model.SerializeToString()
            options.model_bytes, options.model_size = serialized, len(serialized)
        if _can_share_onnxruntime():
            options.onnxruntime_api = _onnxruntime.api_base()
        with _onnxruntime.registration_lock:
            self._handle = create("session_create", path, _native.load_plan(plan), byref(options))
        info = self._info()
        self.arenas = ArenaSet._of(create("session_arenas", self._handle))
        self._outputs: list[bytes] = info.outputs[: info.output_count]
        self._beside_state: list[bytes] = info.outputs_beside_state[: info.beside_state_count]
        self.input_names = [_native.from_text(name) for name in info.inputs[: info.input_count]]
        self.output_names = [_native.from_text(name) for name in self._outputs]

    def _info(self) -> Any:
        return describe(_structs.SessionInfo, "session_describe", self._handle)

    def _input(self, name: str, feed: Array) -> _structs.Input:
        array = self._numpy.asarray(feed, order="C")
        array = array if array.flags.aligned else array.copy()
        try:
            dtype = _dtype_number(array.dtype)
        except MemplanError:
            raise MemplanError(f'input "{name}" is {array.dtype}, which ONNX lacks') from None
        shape = struct.pack(f"{array.ndim}q", *array.shape)
        address = array.__array_interface__["data"][0]
        entry = _structs.Input(text(name), address, shape, array.ndim, dtype)
        entry.owner = array
        return entry

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Array],
        *,
        state: State | None = None,
        timeout: float | None = None,
    ) -> list[Array]:
        """As onnxruntime's. With a state, feeds and default outputs leave its tensors out."""
        numpy = self._numpy
        entries = [self._input(name, feed) for name, feed in input_feed.items()]
        names = [text(name) for name in output_names or []] or (
            self._beside_state if state else self._outputs
        )
        options = _structs.RunOptions(state=state._handle._as_parameter_ if state else None)
        if timeout is not None:
            options.timeout_seconds = pointer(seconds(timeout))
        made = (c_void_p * len(names))()
        inputs = (_structs.Input * len(entries))(*entries), c_int64(len(entries))
        outputs = (c_char_p * len(names))(*names), c_int64(len(names))
        call("session_run", self._handle, *inputs, *outputs, byref(options), made)
        handles = [Handle(value) for value in made]
        return [
            numpy.asarray(_Output(name, handle, numpy))
            for name, handle in zip(names, handles, strict=True)
        ]

    def new_state(self) -> State:
        return State._of(create("session_new_state", self._handle))

    def stats(self) -> SessionStats:
        return _native.record(SessionStats, self._info())
