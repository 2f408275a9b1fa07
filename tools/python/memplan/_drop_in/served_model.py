"""The C library's serving core, for one model. It has the cache and the plans."""

import contextlib
import importlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_double, c_int64, pointer
from pathlib import Path
from typing import Any, TypeVar

import onnxruntime

from .. import _native, _structs
from .._executable import BudgetError, MemplanError, executable, variables_for_executable
from .._native import Handle, call, create, describe, from_text, text, texts
from .._onnxruntime import asks_to_shrink
from .._options import CompileOptions, bindings
from .._running import Cancellation, Door, Target, run_values
from .._session import session_options
from .._state import State
from .interface import Interface
from .ledger import log
from .requests import Feeds, Shapes
from .run_options import following_terminate
from .settings import Settings
from .stock_errors import StockError
from .unplanned import UnplannedError

Result = TypeVar("Result")

_MOST_REMEMBERED = 4096
_SECONDS_BETWEEN_LOOKS = 0.01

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


def _create(
    model: str | bytes, settings: Settings, given: CompileOptions, trims: bool, ledger: Handle
) -> Handle:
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
    with _leaving_to_stock():
        return create("binding_create", path, byref(options), ledger)


@contextlib.contextmanager
def _leaving_to_stock() -> Iterator[None]:
    try:
        yield
    except MemplanError as error:
        if error._code != _structs.UNIMPLEMENTED:
            raise
        raise UnplannedError(error) from None


class ServedModel:
    """Raises UnplannedError wherever stock ONNX Runtime must serve in its place.

    `given` has the user's dims, memory and state, where they are given.
    """

    def __init__(
        self,
        model: str | bytes,
        settings: Settings,
        options: Any,
        given: CompileOptions,
        ledger: Handle,
    ) -> None:
        self.settings, self.options, self._model = settings, options, model
        trims = not (options.enable_cpu_mem_arena or settings.is_cuda)
        self._handle = _create(model, settings, given, trims, ledger)
        self.is_small = bool(self._info().is_small)
        self._interface_or_reason: Interface | str | None = None
        self._why_too_small: dict[Shapes, str] = {}

    def _info(self) -> Any:
        return describe(_structs.BindingInfo, "binding_describe", self._handle)

    def has_been_replaced(self) -> bool:
        return not self._info().is_unchanged

    @contextlib.contextmanager
    def _place(self, name: str) -> Iterator[str]:
        with (place := create(name, self._handle)):
            call("binding_path_of", place, byref(path := c_char_p()))
            yield from_text(path.value or b"")

    def for_stock(self) -> contextlib.AbstractContextManager[str | bytes]:
        if isinstance(self._model, bytes):
            return contextlib.nullcontext(self._model)
        return self._place("binding_find_model")

    def _open_interface(self) -> Interface | str:
        try:
            with self._place("binding_find_interface") as folder:
                return Interface(Path(folder), self.settings, self.options)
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
        missed, cancellation = (c_int64 * 2)(), Cancellation()
        arguments = "binding_start", self._handle, cancellation._handle, missed
        try:
            with _leaving_to_stock():
                _interruptibly(lambda: call(*arguments), cancellation)
        except MemplanError as error:
            if missed[1] > 0:
                raise BudgetError(str(error), missed[0], missed[1]) from None
            raise

    def why_too_small(self, shapes: Shapes) -> str | None:
        """A tiny streaming model asks on every call, so the answers are kept here."""
        if (reason := self._why_too_small.get(shapes)) is not None:
            return reason
        inputs = [describe_tensor(name, shape) for name, shape in shapes]
        listed = (_structs.Input * len(inputs))(*inputs), c_int64(len(inputs))
        try:
            call("binding_check_size", self._handle, *listed)
        except MemplanError as error:
            if len(self._why_too_small) >= _MOST_REMEMBERED:
                self._why_too_small = {}
            reason = self._why_too_small[shapes] = str(error)
        return reason

    def run(self, output_names: Any, feeds: Feeds, run_options: Any, **options: Any) -> list[Any]:
        """`options` are those of run_values(). It raises StockError where stock would fail."""
        interface = self.interface()
        interface.check_outputs(output_names)
        tensors = feeds if "state" in options else interface.as_tensors(feeds)
        names = output_names or ()
        if run_options is None:
            return self._run(names, tensors, options)
        # An adapter replaces inputs that have defaults, and Python cannot tell whether one is set.
        may_hold_adapter = interface.with_defaults and "state" not in options
        if may_hold_adapter or not isinstance(run_options, onnxruntime.RunOptions):
            raise UnplannedError("its run options may hold an adapter")
        with following_terminate(run_options) as cancellation:
            outputs = self._run(names, tensors, options | {"cancellation": cancellation})
        if asks_to_shrink(run_options):
            self.trim()
        return outputs

    def _target(self, door: int) -> Target:
        return Target(self._handle, door, self.interface().type_of, self.settings.is_cuda)

    def _run(self, names: Sequence[str], feeds: Feeds, options: dict[str, Any]) -> list[Any]:
        if "state" in options:
            return run_values(self._target(Door.BINDING), names, feeds, options)
        try:
            try:
                return run_values(self._target(Door.BINDING_IF_READY), names, feeds, options)
            except MemplanError as error:
                if error._code != _structs.UNAVAILABLE:
                    raise
            return self._prepare_and_run(names, feeds, {"cancellation": Cancellation()} | options)
        except _native.CancelledError:
            raise
        except MemplanError as error:
            kind = StockError if error._code == _structs.ABORTED else UnplannedError
            reason = str(error)
        self.interface().convert(feeds)
        raise kind(reason)

    def _prepare_and_run(
        self, names: Sequence[str], feeds: Feeds, options: dict[str, Any]
    ) -> list[Any]:
        self.interface().convert(feeds)  # A wrong request need not open anything.
        target = self._target(Door.BINDING)
        try:
            return _interruptibly(
                lambda: run_values(target, names, feeds, options), options["cancellation"]
            )
        finally:
            self._log_warnings()

    def _log_warnings(self) -> None:
        while True:
            try:
                return call("binding_take_warning", self._handle)
            except MemplanError as warning:
                log.warning("%s", warning)

    def wait_until_compiled(self, timeout: float | None) -> bool:
        """It sleeps in Python, so that signals and greenlets are served meanwhile."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            with contextlib.suppress(TimeoutError):
                call("inference_wait_until_compiled", self._handle, c_double(0))
                self._log_warnings()
                return True
            if time.monotonic() >= deadline:
                return False
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def new_state(self) -> State:
        return _native.wrap(State, create("inference_new_state", self._handle))

    def sleep(self) -> None:
        call("inference_sleep", self._handle)

    def trim(self) -> None:
        call("inference_trim", self._handle)


def describe_tensor(name: str, shape: Sequence[int], dtype: int = 0, address: int = 0) -> Any:
    dims, rank = _native.int64s(shape)
    return _structs.Input(text(name), address, dims, rank, dtype)
