"""Stock ONNX Runtime, served from one arena."""

import functools
import itertools
import os
import struct
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int64
from dataclasses import dataclass
from typing import Any

from . import _native, _onnxruntime, _structs
from ._executable import PathLike
from ._native import Handle, MemoryBudget, call, create, describe, text
from ._plan import ModelProto

ModelSource = PathLike | ModelProto | bytes
Providers = Sequence[Any] | None

_USE_ENVIRONMENT = "session.use_env_allocators"
_session_numbers = itertools.count()


@dataclass(frozen=True)
class OrtArenaStats:
    recordings: int
    replayed_runs: int
    runs_without_arena: int
    replayed_allocations: int
    unexpected_allocations: int
    trace_peak_bytes: int
    arena_bytes: int
    dynamic_bytes: int
    persistent_bytes: int
    rerecordings: int
    peak_leased_bytes: int


class Recording:
    """A model's allocations at sizes throughout its ranges. Made by record()."""

    def __init__(self, model: Handle) -> None:
        self._model = model
        self.arena_bytes: int = describe(
            _structs.OrtModelInfo, "ort_model_describe", model, None
        ).arena_bytes

    def save(self, path: PathLike) -> None:
        call("ort_model_save", self._model, text(os.fspath(path)))


def source_of(model: ModelSource) -> str | bytes:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return model if isinstance(model, bytes) else model.SerializeToString()


def first_provider(providers: Providers) -> str:
    first = providers[0] if providers else "CPUExecutionProvider"
    return str(first[0] if isinstance(first, tuple) else first)


def facts_of(source: str | bytes, options: Any, providers: Providers, reuses_buffers: bool) -> Any:
    facts = _structs.OrtFacts(
        onnxruntime_version=text(_onnxruntime.module().__version__),
        provider=text(first_provider(providers)),
        threads=options.intra_op_num_threads if options else 0,
        has_no_buffer_reuse=not reuses_buffers,
    )
    if isinstance(source, bytes):
        facts.model_bytes, facts.model_size = source, len(source)
    else:
        facts.model_path = text(source)
    return byref(facts)


def shapes_of(feeds: Mapping[str, Any]) -> tuple[Any, c_int64]:
    inputs = []
    for name, feed in feeds.items():
        shape = getattr(feed, "shape", ())
        shape = shape() if callable(shape) else shape  # An OrtValue's is a method.
        inputs.append(
            _structs.Input(text(name), None, struct.pack(f"{len(shape)}q", *shape), len(shape))
        )
    return (_structs.Input * len(inputs))(*inputs), c_int64(len(inputs))


@functools.cache
def _session_class() -> Any:
    class ArenaSession(_onnxruntime.module().InferenceSession):  # type: ignore[misc]
        _memplan_arena: Handle
        _memplan_model: Handle | None
        _memplan_key: bytes

        def _begin_run(self, feeds: Mapping[str, Any]) -> Handle:
            if self._memplan_model is None:
                return create("ort_arena_begin_run", self._memplan_arena, self._memplan_key, None)
            return create("ort_model_begin_run", self._memplan_model, *shapes_of(feeds), None)

        def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
            with self._begin_run(input_feed):
                return super().run(output_names, input_feed, run_options)

        def run_with_ort_values(
            self, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
        ) -> Any:
            with self._begin_run(input_dict_ort_values):
                return super().run_with_ort_values(output_names, input_dict_ort_values, run_options)

        def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> Any:
            with self._begin_run({}):  # A binding does not tell its shapes.
                return super().run_with_iobinding(iobinding, run_options)

    return ArenaSession


def _use_environments_allocator(options: Any) -> None:
    try:
        is_set = options.get_session_config_entry(_USE_ENVIRONMENT) == "1"
    except RuntimeError:
        is_set = False
    if not is_set:
        options.add_session_config_entry(_USE_ENVIRONMENT, "1")


class OrtArena:
    """One arena and budget for any number of stock sessions, with a recording of each model.

    A model that has none is recorded as it is served.
    """

    def __init__(
        self,
        *recordings: Recording | PathLike,
        device: str = "cpu",
        arenas: int = 1,
        budget: MemoryBudget | None = None,
    ) -> None:
        options = _structs.OrtArenaOptions(
            device=text(device), budget=_native.budget_pointer(budget), arenas=_native.int64(arenas)
        )
        self._handle = create("ort_arena_create", _onnxruntime.api_base(), byref(options))
        self._models = [self._load(recording) for recording in recordings]

    def _load(self, recording: Recording | PathLike) -> Handle:
        if not isinstance(recording, Recording):
            return create("ort_model_load", self._handle, text(os.fspath(recording)))
        with tempfile.TemporaryDirectory() as folder:
            recording.save(f"{folder}/recording")
            return self._load(f"{folder}/recording")

    def _open(
        self,
        kind: Any,
        source: str | bytes,
        options: Any,
        providers: Providers,
        reuses_buffers: bool,
    ) -> Any:
        options = options or _onnxruntime.module().SessionOptions()
        _use_environments_allocator(options)
        with _onnxruntime.registration_lock:
            before = options.enable_mem_pattern, options.enable_mem_reuse
            call("ort_arena_register", self._handle, 1)
            try:
                options.enable_mem_pattern, options.enable_mem_reuse = False, reuses_buffers
                return kind(source, options, providers)
            finally:
                options.enable_mem_pattern, options.enable_mem_reuse = before
                call("ort_arena_register", self._handle, 0)

    def _describe(self, model: Handle, facts: Any) -> Any:
        return describe(_structs.OrtModelInfo, "ort_model_describe", model, facts)

    def _find_recording(self, facts: Any) -> Handle | None:
        own = (model for model in self._models if self._describe(model, facts).is_for_model)
        # A single recording is likely to be of the same model with other weights.
        found = next(own, self._models[0] if len(self._models) == 1 else None)
        if found is None and self._models:
            warnings.warn(
                "none of the recordings is of this model file, so it is recorded as it is served",
                stacklevel=3,
            )
        return found

    def session(
        self, model: ModelSource, session_options: Any = None, providers: Providers = None
    ) -> Any:
        """An onnxruntime.InferenceSession whose runs are served from the arena."""
        source, problems = source_of(model), []
        with _onnxruntime.registration_lock:
            recorded = self._find_recording(facts_of(source, session_options, providers, False))
            reuses = recorded is not None and not self._describe(recorded, None).has_no_buffer_reuse
            if recorded is not None:
                facts = facts_of(source, session_options, providers, reuses)
                problems = self._describe(recorded, facts).warnings.decode().splitlines()
        if reuses:
            problems.append(
                "the recording needs ONNX Runtime's buffer reuse; "
                "one by memplan.record does not, and is often smaller"
            )
        for problem in problems:
            warnings.warn(problem, stacklevel=2)
        session = self._open(_session_class(), source, session_options, providers, reuses)
        session._memplan_arena, session._memplan_model = self._handle, recorded
        session._memplan_key = f"session {next(_session_numbers)}".encode()
        return session

    def stats(self) -> OrtArenaStats:
        return _native.record(
            OrtArenaStats, describe(_structs.OrtArenaStats, "ort_arena_get_stats", self._handle)
        )
