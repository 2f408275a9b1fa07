"""Stock ONNX Runtime, served from one arena."""

import contextlib
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from ctypes import byref
from dataclasses import dataclass
from typing import Any

from . import _native, _onnxruntime, _structs
from ._executable import MemplanError, PathLike
from ._native import Handle, MemoryBudget, call, create, describe, text
from ._ort_session import session_class
from ._plan import ModelSource, source_of
from ._saving import Sources

Providers = Sequence[Any] | None

_USE_ENVIRONMENT = "session.use_env_allocators"
_ON_CUDA = {"CUDAExecutionProvider", "TensorrtExecutionProvider"}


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

    def __init__(self, model: Handle, sources: Sources) -> None:
        self._model, self._sources = model, sources
        self.arena_bytes: int = describe(
            _structs.OrtModelInfo, "ort_model_describe", model, None
        ).arena_bytes

    def save(self, path: PathLike) -> None:
        self._sources.check_output(path)
        call("ort_model_save", self._model, text(os.fspath(path)))


def first_provider(providers: Providers) -> str:
    first = providers[0] if providers else "CPUExecutionProvider"
    return str(first[0] if isinstance(first, tuple) else first)


def is_on_cuda(providers: Providers) -> bool:
    return first_provider(providers) in _ON_CUDA


@contextlib.contextmanager
def _files_of(recordings: Sequence[Recording | PathLike]) -> Iterator[list[bytes]]:
    with contextlib.ExitStack() as folders:
        files = []
        for recording in recordings:
            if isinstance(recording, Recording):
                path = f"{folders.enter_context(tempfile.TemporaryDirectory())}/recording"
                recording.save(path)
                files.append(text(path))
            else:
                files.append(text(os.fspath(recording)))
        yield files


def facts_of(source: str | bytes, options: Any, providers: Providers, reuses_buffers: bool) -> Any:
    facts = _structs.OrtFacts(
        onnxruntime_version=text(_onnxruntime.module().__version__),
        provider=text(first_provider(providers)),
        threads=options.intra_op_num_threads if options else 0,
        has_no_buffer_reuse=not reuses_buffers,
    )
    if isinstance(source, bytes):
        facts.model_bytes, facts.model_size = _native.address_of(source), len(source)
    else:
        facts.model_path = text(source)
    return byref(facts)


def _use_environments_allocator(options: Any) -> None:
    try:
        is_set = options.get_session_config_entry(_USE_ENVIRONMENT) == "1"
    except RuntimeError:
        is_set = False
    if not is_set:
        options.add_session_config_entry(_USE_ENVIRONMENT, "1")


class OrtArena:
    """One arena and budget for any number of stock sessions, with a recording of each model.

    A model that has none is recorded as it is served. The device is by default the recordings'.
    """

    def __init__(
        self,
        *recordings: Recording | PathLike,
        device: str | None = None,
        arenas: int = 1,
        budget: MemoryBudget | None = None,
        keeps_idle_memory: bool = False,
    ) -> None:
        self._is_meant_for_the_host = device == "cpu"
        with _files_of(recordings) as files:
            needs_cuda = any(_native.read_integer("ort_recording_is_on_cuda", f) for f in files)
            self.device = device if device is not None else "cuda" if needs_cuda else "cpu"
            options = _structs.OrtArenaOptions(
                device=text(self.device),
                budget=_native.budget_pointer(budget),
                arenas=_native.int64(arenas),
                keeps_idle_memory=keeps_idle_memory,
            )
            self._handle = create("ort_arena_create", _onnxruntime.api_base(), byref(options))
            self._models = [create("ort_model_load", self._handle, file) for file in files]

    def _check_device(self, session: Any) -> None:
        """ONNX Runtime falls back to the CPU with no more than a line in its log."""
        uses_cuda = not _ON_CUDA.isdisjoint(session.get_providers())
        if self.device != "cpu" and not uses_cuda:
            raise MemplanError(
                f"the arena is on {self.device}, and the session runs on "
                f"{session.get_providers()[0]}; give it CUDAExecutionProvider, which must load"
            )
        if self.device == "cpu" and uses_cuda and not self._is_meant_for_the_host:
            raise MemplanError('the session runs on CUDA; make the arena with device="cuda"')
        session.disable_fallback()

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
        with _onnxruntime.registering():
            before = options.enable_mem_pattern, options.enable_mem_reuse
            call("ort_arena_register", self._handle, 1)
            try:
                options.enable_mem_pattern, options.enable_mem_reuse = False, reuses_buffers
                session = kind(source, options, providers)
            finally:
                options.enable_mem_pattern, options.enable_mem_reuse = before
                call("ort_arena_register", self._handle, 0)
        self._check_device(session)
        return session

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
        with _onnxruntime.registering():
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
        session = self._open(session_class(), source, session_options, providers, reuses)
        session._serve_from(self._handle, recorded)
        return session

    def trim(self) -> None:
        """Gives back the arenas and pooled blocks that are idle."""
        call("ort_arena_trim", self._handle)

    def stats(self) -> OrtArenaStats:
        return _native.record(
            OrtArenaStats, describe(_structs.OrtArenaStats, "ort_arena_get_stats", self._handle)
        )
