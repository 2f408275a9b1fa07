"""Runs a model from its plan."""

import functools
import importlib.util
import os
from collections.abc import Iterable, Mapping
from ctypes import byref, c_char_p, c_void_p
from dataclasses import dataclass
from typing import Any

from . import _native, _onnxruntime, _structs
from ._executable import MemplanError, PathLike, onnxruntime_library
from ._leases import ArenaSet
from ._native import Handle, MemoryBudget, Stream, call, create, describe, int64, text, texts
from ._options import one_or_many
from ._plan import ModelSource, Plan, source_of
from ._running import Cancellation, Door, Target, run_values
from ._state import State


@dataclass(frozen=True)
class SessionStats:
    runs: int
    kernel_calls: int
    allocations_in_arena: int
    allocations_in_pool: int
    unbound_tensors: int
    graph_replays: int
    fetched_weight_bytes: int  # That runs have streamed, or fetched when they woke.


def _modules_api() -> c_void_p | None:
    """Only one copy of ONNX Runtime can load the CUDA provider, so the module's comes first."""
    if "MEMPLAN_ONNXRUNTIME" in os.environ or importlib.util.find_spec("onnxruntime") is None:
        return None
    return _onnxruntime.api_base() if _onnxruntime.is_reachable(_onnxruntime.module()) else None


def _names(names: Any, count: int) -> list[str]:
    return [_native.from_text(name) for name in names[:count]]


def _type_of(session: Handle, name: str) -> str:
    found = c_char_p()
    call("session_input_type", session, text(name), byref(found))
    return (found.value or b"").decode()


def _pairs(options: Mapping[str, str | int] | None) -> tuple[Any, int]:
    return texts(
        f"{key}={int(value) if isinstance(value, bool) else value}"
        for key, value in (options or {}).items()
    )


def session_options(
    threads: int,
    device: str | None,
    cuda_options: Mapping[str, str | int] | None,
    config_entries: Mapping[str, str] | None,
) -> Any:
    options = _structs.SessionOptions(
        threads=int64(threads),
        device=None if device is None else text(device),
        onnxruntime=text(onnxruntime_library() or ""),
        onnxruntime_api=_modules_api(),
    )
    options.cuda_options, options.cuda_option_count = _pairs(cuda_options)
    options.config_entries, options.config_entry_count = _pairs(config_entries)
    return options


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
        if not isinstance(arenas, ArenaSet | None):
            raise TypeError("`arenas` is an ArenaSet; for a number of arenas, give `arena_count`")
        options = session_options(threads, device, cuda_options, config_entries)
        options.arenas = arenas._handle._as_parameter_ if arenas else None
        options.arena_count, options.budget = int64(arena_count), _native.budget_pointer(budget)
        options.cuda_graphs, options.keeps_idle_memory = cuda_graphs, keeps_idle_memory
        options.custom_op_libraries, options.custom_op_library_count = texts(
            os.fspath(path) for path in one_or_many(custom_op_libraries)
        )
        source = source_of(model)
        path = text(source) if isinstance(source, str) else None
        if isinstance(source, bytes):
            options.model_bytes, options.model_size = _native.address_of(source), len(source)
        if plan is None and path is None:
            raise MemplanError("a model in memory needs its plan")
        loaded = None if plan is None else _native.load_plan(plan)
        self._handle = create("session_create", path, loaded, byref(options))
        info = self._info()
        self.arenas = _native.wrap(ArenaSet, create("session_arenas", self._handle))
        self.device = "cpu" if info.cuda_device < 0 else f"cuda:{info.cuda_device}"
        self.input_names = _names(info.inputs, info.input_count)
        self.output_names = _names(info.outputs, info.output_count)
        self._beside_state = _names(info.outputs_beside_state, info.beside_state_count)
        # Bounded, since a request may name any input.
        type_of = functools.lru_cache(4096)(functools.partial(_type_of, self._handle))
        self._target = Target(self._handle, Door.SESSION, type_of, self.device != "cpu")

    def _info(self) -> Any:
        return describe(_structs.SessionInfo, "session_describe", self._handle)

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
        last_tokens: int | None = None,
    ) -> list[Any]:
        """As onnxruntime's. With a state, feeds and default outputs leave its tensors out,
        and outputs that have an axis of the new tokens keep only the `last_tokens`, if given.

        On CUDA, outputs are DeviceTensors if any input is on the GPU, or with `outputs_on_device`.
        With a `stream` the run is queued in order with that stream's work; otherwise it has ended.
        """
        names = one_or_many(output_names) or (self._beside_state if state else self.output_names)
        options = {
            "state": state,
            "timeout": timeout,
            "cancellation": cancellation,
            "stream": stream,
            "outputs_on_device": outputs_on_device,
            "last_tokens": last_tokens,
        }
        given = {name: value for name, value in options.items() if value is not None}
        return run_values(self._target, names, input_feed, given)

    def new_state(self, arrays: Mapping[str, Any] | None = None) -> State:
        """Given what State.arrays() gave, it goes on from there."""
        state = _native.wrap(State, create("session_new_state", self._handle))
        if arrays:
            state.load(arrays)
        return state

    def trim(self) -> None:
        """Gives idle memory back to the device now."""
        call("session_trim", self._handle)

    def sleep(self) -> None:
        """Gives back the weights too, unless it is running. The next run wakes it."""
        call("session_sleep", self._handle)

    def stats(self) -> SessionStats:
        return _native.record(SessionStats, self._info())
