"""A model that may be served from plans: its entry in the cache, and all that is kept there."""

import functools
import tempfile
import time
from pathlib import Path
from typing import Any

import onnxruntime

from .._onnxruntime import asks_to_shrink
from .._options import CompileOptions, flags_of
from .._session import Session
from .cache import Entry, cache_folder
from .interface import Interface
from .model_copy import ModelCopy, Source
from .plans import Plans
from .requests import Feeds
from .run_options import following_terminate
from .settings import Settings
from .small_requests import SmallRequests
from .unplanned import UnplannedError, unplanned_on_failure

# Stock ONNX Runtime holds fewer weights than this in about the memory that a Session takes itself.
_LEAST_WEIGHTS_TO_MAP = 4 << 20
# After a shorter run there is little to give back, and taking it again would cost too much.
_SECONDS_WORTH_A_TRIM = 0.1


class PlannedModel:
    """Raises UnplannedError wherever stock ONNX Runtime must serve in its place.

    `compile_options` has the user's dims, memory and state, where they are given.
    """

    def __init__(
        self, model: str | bytes, settings: Settings, options: Any, compile_options: CompileOptions
    ) -> None:
        self.settings, self.options = settings, options
        self._keeps_no_memory = not (options.enable_cpu_mem_arena or settings.is_cuda)
        with unplanned_on_failure():
            self.source = Source(model)
        flags = flags_of(CompileOptions, compile_options, "")
        key = (self.source.files, settings, settings.surroundings(), flags)
        try:
            self._enter(cache_folder(), key)
        except UnplannedError as reason:
            # To compile at every start is worse than stock, unless the user has asked for a plan.
            if not compile_options:
                raise UnplannedError(f"the cache cannot be used: {reason}") from None
            self._own_cache = tempfile.TemporaryDirectory(prefix="memplan-")
            self._enter(Path(self._own_cache.name), key)
        self.plans = Plans(self._entry, self.copy, settings, compile_options)
        is_small = self.source.bytes < _LEAST_WEIGHTS_TO_MAP and not compile_options
        self.small_requests = SmallRequests(self._entry, self.copy) if is_small else None

    def _enter(self, cache: Path, key: object) -> None:
        with unplanned_on_failure():
            self._entry = Entry(cache, key)
            self.copy = ModelCopy(self.source, self._entry)

    @functools.cached_property
    def _interface_or_reason(self) -> Interface | str:
        try:
            with unplanned_on_failure():
                return Interface(self._entry, self.copy, self.settings, self.options)
        except UnplannedError as error:
            return str(error)

    def interface(self) -> Interface:
        if isinstance(found := self._interface_or_reason, str):
            raise UnplannedError(found)
        return found

    def run(
        self, output_names: Any, feeds: Feeds, run_options: Any, on_device: bool = False
    ) -> list[Any]:
        interface = self.interface()
        interface.check_outputs(output_names)
        tensors = interface.as_tensors(feeds)
        if run_options is None:
            return self._run(output_names, tensors, outputs_on_device=on_device)
        # An adapter replaces inputs that have defaults, and Python cannot tell whether one is set.
        if interface.with_defaults or not isinstance(run_options, onnxruntime.RunOptions):
            raise UnplannedError("its run options may hold an adapter")
        with following_terminate(run_options) as cancellation:
            outputs = self._run(
                output_names, tensors, outputs_on_device=on_device, cancellation=cancellation
            )
        if asks_to_shrink(run_options):
            self.trim()
        return outputs

    def _run(self, output_names: Any, feeds: Feeds, **options: Any) -> list[Any]:
        def run(session: Session) -> list[Any]:
            started = time.monotonic()
            outputs = session.run(output_names, feeds, **options)
            if self._keeps_no_memory and time.monotonic() - started > _SECONDS_WORTH_A_TRIM:
                session.trim()
            return outputs

        def checked_request() -> Feeds:
            arrays = self.interface().convert(feeds)
            if any(value.name in arrays for value in self.interface().with_defaults):
                raise UnplannedError("it replaces a default that the plan depends on")
            return arrays

        try:
            with unplanned_on_failure():
                return self.plans.serve(run, checked_request)
        except UnplannedError:
            self.interface().convert(feeds)
            raise

    def trim(self) -> None:
        for session in self.plans.sessions():
            session.trim()
