"""Runs a model from its plan."""

import importlib.util
import os
from collections.abc import Iterable, Mapping
from ctypes import POINTER, byref, c_char_p, c_int64, c_void_p, pointer
from dataclasses import dataclass
from typing import Any

from . import _native, _onnxruntime, _structs
from ._executable import MemplanError, PathLike, onnxruntime_library
from ._leases import ArenaSet, seconds
from ._native import Handle, MemoryBudget, Stream, call, create, describe, int64, text
from ._options import one_or_many
from ._plan import ModelSource, Plan, source_of
from ._state import State
from ._tensor import DeviceTensor


@dataclass(frozen=True)
class SessionStats:
    runs: int
    kernel_calls: int
    allocations_in_arena: int
    allocations_in_pool: int
    unbound_tensors: int
    graph_replays: int


class Cancellation:
    """Ends the runs that it is given to, from any thread. It stays cancelled."""

    def __init__(self) -> None:
        self._handle = create("cancellation_create")

    def cancel(self) -> None:
        call("cancellation_cancel", self._handle)


def _modules_api() -> c_void_p | None:
    """Only one copy of ONNX Runtime can load the CUDA provider, so the module's comes first."""
    if "MEMPLAN_ONNXRUNTIME" in os.environ or importlib.util.find_spec("onnxruntime") is None:
        return None
    return _onnxruntime.api_base() if _onnxruntime.is_reachable(_onnxruntime.module()) else None


def _texts(texts: Iterable[str]) -> tuple[Any, int]:
    encoded = [text(each) for each in texts]
    return (c_char_p * len(encoded))(*encoded), len(encoded)


def _pairs(options: Mapping[str, str | int] | None) -> tuple[Any, int]:
    return _texts(
        f"{key}={int(value) if isinstance(value, bool) else value}"
        for key, value in (options or {}).items()
    )


class Session:
    """ONNX Runtime's kernels, writing into the plan's arena on the host or a GPU. Thread-safe.

    `model` is a folder of compile(), or else a model with its `plan`.

    By default each kernel gets a thread for each core. Sessions share memory through `arenas`, a
    set that was made with their plans; otherwise each makes its own, of `arena_count` arenas.
    """

    def __init__(
        self,
        model: ModelSource,
        plan: Plan | PathLike | None = None,
        threads: int = 0,
        *,
        device: str | None = None,
        arenas: ArenaSet | None = None,
        arena_count: int = 1,
        budget: MemoryBudget | None = None,
        custom_op_libraries: Iterable[PathLike] = (),
        cuda_options: Mapping[str, str | int] | None = None,
        cuda_graphs: bool = False,
        keeps_idle_memory: bool = False,
        config_entries: Mapping[str, str] | None = None,
    ) -> None:
        from . import _values  # Only running needs NumPy.

        if not isinstance(arenas, ArenaSet | None):
            raise TypeError("`arenas` is an ArenaSet; for a number of arenas, give `arena_count`")
        self._values = _values
        options = _structs.SessionOptions(
            threads=int64(threads),
            device=None if device is None else text(device),
            arenas=arenas._handle._as_parameter_ if arenas else None,
            arena_count=int64(arena_count),
            budget=_native.budget_pointer(budget),
            onnxruntime=text(onnxruntime_library() or ""),
            onnxruntime_api=_modules_api(),
            cuda_graphs=cuda_graphs,
            keeps_idle_memory=keeps_idle_memory,
        )
        options.custom_op_libraries, options.custom_op_library_count = _texts(
            os.fspath(path) for path in one_or_many(custom_op_libraries)
        )
        options.cuda_options, options.cuda_option_count = _pairs(cuda_options)
        options.config_entries, options.config_entry_count = _pairs(config_entries)
        source = source_of(model)
        path = text(source) if isinstance(source, str) else None
        if isinstance(source, bytes):
            options.model_bytes, options.model_size = _native.address_of(source), len(source)
        if plan is None and path is None:
            raise MemplanError("a model in memory needs its plan")
        loaded = None if plan is None else _native.load_plan(plan)
        with _onnxruntime.registration_lock:
            self._handle = create("session_create", path, loaded, byref(options))
        info = self._info()
        self.arenas = _native.wrap(ArenaSet, create("session_arenas", self._handle))
        self.device = "cpu" if info.cuda_device < 0 else f"cuda:{info.cuda_device}"
        self._outputs: list[bytes] = info.outputs[: info.output_count]
        self._beside_state: list[bytes] = info.outputs_beside_state[: info.beside_state_count]
        self.input_names = [_native.from_text(name) for name in info.inputs[: info.input_count]]
        self.output_names = [_native.from_text(name) for name in self._outputs]
        self._types: dict[str, str] = {}

    def _info(self) -> Any:
        return describe(_structs.SessionInfo, "session_describe", self._handle)

    def _type_of(self, name: str) -> str:
        if name not in self._types:
            found = c_char_p()
            call("session_input_type", self._handle, text(name), byref(found))
            if not found.value:
                return ""
            self._types[name] = found.value.decode()
        return self._types[name]

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        *,
        state: State | None = None,
        timeout: float | None = None,
        cancellation: Cancellation | None = None,
        stream: Stream = None,
        outputs_on_device: bool | None = None,
    ) -> list[Any]:
        """As onnxruntime's. With a state, feeds and default outputs leave its tensors out.

        On CUDA, outputs are DeviceTensors if any input is on the GPU, or with `outputs_on_device`.
        With a `stream` the run is queued in order with that stream's work; otherwise it has ended.
        """
        is_cuda = self.device != "cpu"
        feeds = self._values.Feeds(stream, takes_gpu_tensors=is_cuda)
        count = len(input_feed)
        input_names, inputs = (c_char_p * count)(), (_structs.Value * count)()
        for index, (name, feed) in enumerate(input_feed.items()):
            input_names[index] = text(name)
            try:
                inputs[index] = feeds.describe(feed, self._type_of(name))
            except MemplanError as error:
                raise MemplanError(f'input "{name}": {error}') from None
        names = [text(name) for name in one_or_many(output_names)] or (
            self._beside_state if state else self._outputs
        )
        on_device = feeds.has_gpu_tensor if outputs_on_device is None else outputs_on_device
        place = _structs.ON_DEVICE if on_device else _structs.ON_HOST
        options = _structs.RunOptions(output_place=place)
        if state is not None:
            options.state = state._handle._as_parameter_
        if timeout is not None:
            options.timeout_seconds = pointer(seconds(timeout))
        if cancellation is not None:
            options.cancellation = cancellation._handle._as_parameter_
        if stream is not None:
            options.stream = _native.stream_pointer(stream)
        values = POINTER(_structs.Value)()
        results = create(
            "session_run_values",
            self._handle,
            *(input_names, inputs, c_int64(count)),
            *((c_char_p * len(names))(*names), c_int64(len(names))),
            *(byref(options), byref(values)),
        )
        return [
            self._output(results, index, values[index], name, is_cuda and on_device)
            for index, name in enumerate(names)
        ]

    def _output(self, results: Handle, index: int, value: Any, name: bytes, on_gpu: bool) -> Any:
        owner = results
        if value.kind == _structs.TENSOR and value.dtype != self._values.STRING:
            # A handle of its own, so that holding one output does not hold the others.
            owner = create("results_tensor", results, c_int64(index))
            if on_gpu:
                return DeviceTensor(owner)
        try:
            return self._values.to_python(value, owner)
        except MemplanError as error:
            raise MemplanError(f'output "{_native.from_text(name)}": {error}') from None

    def new_state(self, arrays: Mapping[str, Any] | None = None) -> State:
        """Given what State.arrays() gave, it goes on from there."""
        state = _native.wrap(State, create("session_new_state", self._handle))
        if arrays:
            state.load(arrays)
        return state

    def trim(self) -> None:
        """Gives idle memory back to the device now."""
        call("session_trim", self._handle)

    def stats(self) -> SessionStats:
        return _native.record(SessionStats, self._info())
