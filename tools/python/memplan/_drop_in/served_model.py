"""The C library's serving core, for one model. It has the cache, the plans and the statistics."""

import contextlib
import importlib
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int64, pointer
from pathlib import Path
from typing import Any, TypeVar

import onnxruntime

from .. import _native, _structs
from .._executable import BudgetError, MemplanError, executable, variables_for_executable
from .._native import Handle, call, create, describe, from_text, text, texts
from .._onnxruntime import asks_to_shrink
from .._options import CompileOptions, bindings
from .._running import Cancellation, Request, run_values
from .._session import session_options
from .._state import State
from .interface import Interface
from .requests import Feeds, Shapes
from .run_options import following_terminate
from .settings import Settings
from .unplanned import UnplannedError

_log = logging.getLogger("memplan")
Result = TypeVar("Result")

_MOST_REMEMBERED = 4096

# Now, and not on first use: a child that is forked during another thread's import waits for ever.
with contextlib.suppress(OSError):  # A frozen program may lack the C library.
    importlib.import_module(".._values", __package__)


def _interruptibly(wait: Callable[[], Result], cancellation: Cancellation) -> Result:
    """Python runs a signal's handler only on its main thread, and only between calls into C."""
    if threading.current_thread() is not threading.main_thread():
        return wait()
    with ThreadPoolExecutor(1, "memplan") as other:
        try:
            return other.submit(wait).result()
        except MemplanError:
            raise
        except BaseException:
            cancellation.cancel()
            raise


def _create(model: str | bytes, settings: Settings, given: CompileOptions, trims: bool) -> Handle:
    session = session_options(
        settings.threads, settings.device, settings.cuda_options, settings.config_entries
    )
    if isinstance(model, bytes):
        session.model_bytes, session.model_size = _native.address_of(model), len(model)
    options = _structs.InferenceOptions(
        session=pointer(session),
        optimization_level=pointer(c_int64(settings.optimization_level)),
        memory=text(str(given.get("memory", ""))),
        trims_after_long_runs=trims,
        executable=text(executable()),
    )
    dims, state = given.get("dims"), given.get("state") or {}
    options.dims, options.dim_count = texts([bindings(dims)] if dims else [])
    options.state, options.state_count = texts(f"{past}={new}" for past, new in state.items())
    options.compiler_environment, options.compiler_variable_count = texts(
        f"{name}={value}" for name, value in variables_for_executable().items()
    )
    path = None if isinstance(model, bytes) else text(model)
    try:
        return create("binding_create", path, byref(options))
    except (MemplanError, OSError) as error:  # The second, if the library cannot be loaded.
        raise UnplannedError(error) from None


class ServedModel:
    """Raises UnplannedError wherever stock ONNX Runtime must serve in its place.

    `given` has the user's dims, memory and state, where they are given.
    """

    def __init__(
        self, model: str | bytes, settings: Settings, options: Any, given: CompileOptions
    ) -> None:
        self.settings, self.options, self._model = settings, options, model
        trims = not (options.enable_cpu_mem_arena or settings.is_cuda)
        self._handle = _create(model, settings, given, trims)
        self.is_small = bool(self._info().is_small)
        self._interface_or_reason: Interface | str | None = None
        self._why_too_small: dict[Shapes, str | None] = {}

    def _info(self) -> Any:
        return describe(_structs.BindingInfo, "binding_describe", self._handle)

    def _wait_for(self, name: str, *arguments: Any) -> None:
        cancellation = Cancellation()
        _interruptibly(
            lambda: call(name, self._handle, cancellation._handle, *arguments), cancellation
        )

    def has_been_replaced(self) -> bool:
        return not self._info().is_unchanged

    def for_stock(self) -> str | bytes:
        if isinstance(self._model, bytes):
            return self._model
        call("binding_model_path", self._handle, byref(path := c_char_p()))
        return from_text(path.value or b"")

    def _open_interface(self) -> Interface | str:
        try:
            self._wait_for("binding_write_interface")
            folder = Path(from_text(self._info().cache_folder))
            return Interface(folder, self.settings, self.options)
        except (MemplanError, UnplannedError) as error:
            return str(error)

    def interface(self) -> Interface:
        # Before Python 3.12 a cached_property has one lock for all objects, which a fork may copy.
        if self._interface_or_reason is None:
            self._interface_or_reason = self._open_interface()
        if isinstance(found := self._interface_or_reason, str):
            raise UnplannedError(found)
        return found

    def start(self) -> None:
        missed = (c_int64 * 2)()
        try:
            self._wait_for("binding_start", missed)
        except MemplanError as error:
            if missed[1] > 0:
                raise BudgetError(str(error), missed[0], missed[1]) from None
            raise

    def why_too_small(self, shapes: Shapes) -> str | None:
        """A tiny streaming model asks on every call, so the answers are kept here."""
        if shapes not in self._why_too_small:
            if len(self._why_too_small) >= _MOST_REMEMBERED:
                self._why_too_small = {}
            inputs = [describe_tensor(name, shape) for name, shape in shapes]
            listed = (_structs.Input * len(inputs))(*inputs), c_int64(len(inputs))
            try:
                call("binding_check_size", self._handle, *listed)
                reason = None
            except MemplanError as error:
                reason = str(error)
            self._why_too_small[shapes] = reason
            return reason
        return self._why_too_small.get(shapes)

    def run(self, output_names: Any, feeds: Feeds, run_options: Any, **options: Any) -> list[Any]:
        """`options` are those of run_values()."""
        interface = self.interface()
        interface.check_outputs(output_names)
        tensors = feeds if "state" in options else interface.as_tensors(feeds)
        request = Request(output_names or (), tensors, interface.type_of, self.settings.is_cuda)
        if run_options is None:
            return self._run(request, options)
        # An adapter replaces inputs that have defaults, and Python cannot tell whether one is set.
        may_hold_adapter = interface.with_defaults and "state" not in options
        if may_hold_adapter or not isinstance(run_options, onnxruntime.RunOptions):
            raise UnplannedError("its run options may hold an adapter")
        with following_terminate(run_options) as cancellation:
            outputs = self._run(request, options | {"cancellation": cancellation})
        if asks_to_shrink(run_options):
            self.trim()
        return outputs

    def _run(self, request: Request, options: dict[str, Any]) -> list[Any]:
        if "state" in options:
            return run_values(("binding_run", self._handle, c_int64(1)), request, **options)
        try:
            try:
                return run_values(("binding_run", self._handle, c_int64(0)), request, **options)
            except MemplanError as error:
                if error._code != _structs.UNAVAILABLE:
                    raise
            return self._prepare_and_run(request, {"cancellation": Cancellation()} | options)
        except _native.CancelledError:
            raise
        except MemplanError as error:
            reason = UnplannedError(error)
        self.interface().convert(request.feeds)
        raise reason

    def _prepare_and_run(self, request: Request, options: dict[str, Any]) -> list[Any]:
        arrays = self.interface().convert(request.feeds)
        if any(value.name in arrays for value in self.interface().with_defaults):
            raise UnplannedError("it replaces a default that the plan depends on")
        target = "binding_run", self._handle, c_int64(1)
        outputs = _interruptibly(
            lambda: run_values(target, request, **options), options["cancellation"]
        )
        try:
            call("binding_take_warning", self._handle)
        except MemplanError as warning:
            _log.warning("%s", warning)
        return outputs

    def count_stock_run(self, reason: str) -> None:
        call("binding_count_stock_run", self._handle, text(reason))

    def new_state(self) -> State:
        return _native.wrap(State, create("inference_new_state", self._handle))

    def trim(self) -> None:
        call("inference_trim", self._handle)

    def stats(self) -> Any:
        return describe(_structs.InferenceInfo, "inference_describe", self._handle)


def describe_tensor(name: str, shape: Sequence[int], dtype: int = 0, address: int = 0) -> Any:
    dims, rank = _native.int64s(shape)
    return _structs.Input(text(name), address, dims, rank, dtype)
