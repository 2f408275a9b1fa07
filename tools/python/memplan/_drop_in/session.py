"""The subclass of ONNX Runtime's InferenceSession, which sends each request to a plan or to stock.

A session is of one of three kinds. If no plan can serve the model or its options, it is simply a
stock session. With a small model it is a stock session too, whose large requests go to a plan.
Otherwise it holds no stock session until a request needs one, and the interface describes it.
"""

import functools
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import onnxruntime
from onnxruntime.capi import onnxruntime_inference_collection as stock_classes

from .._executable import MemplanError
from .._options import CompileOptions, Size
from .._state import State
from .._stats import InferenceStats
from .io_binding import IOBinding
from .late_stock import LateStock
from .ledger import Ledger, is_off, log
from .requests import Feeds, shapes_of
from .served_model import ServedModel
from .settings import read_settings
from .stock_errors import StockError
from .unplanned import UnplannedError

_Stock: Any = stock_classes.InferenceSession
Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])

# What the interface knows as well as a stock session would.
_DESCRIBED = "_inputs_meta _model_meta _providers _provider_options _fallback_providers".split()


def checked_size(size: float | str) -> int | str:
    """Without `dims`, nothing else would look at it before the first request."""
    if isinstance(size, str) and re.fullmatch(
        r"\d+(\.\d+)? ?(b|[kmgt](i|ib|b))?", size, re.IGNORECASE
    ):
        return size
    if isinstance(size, numbers.Real) and 0 < size < math.inf:
        return int(size)
    raise MemplanError(f'memory={size!r} is no size; give bytes, or text such as "200MiB"')


def _as_ort_value(array: Any) -> Any:
    """A copy. What numpy() gives of an OrtValue does not keep borrowed memory alive."""
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype)
    if array.size:
        value.update_inplace(array)
    return value


def _own_sessions_only(method: Method) -> Method:
    """After install(), a subclass of the stock class that names its base arrives here too."""

    @functools.wraps(method)
    def choose(self: Any, *arguments: Any, **named: Any) -> Any:
        own = method if isinstance(self, InferenceSession) else getattr(_Stock, method.__name__)
        return own(self, *arguments, **named)

    return cast(Method, choose)


class InferenceSession(_Stock):  # type: ignore[misc]
    """ONNX Runtime's InferenceSession, which compiles the model by itself and serves from the plan.

    `dims`, `memory` and `state` are as for compile(). With `dims` or `state` it compiles at once,
    and otherwise in the background, after its first request.
    """

    @_own_sessions_only
    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        dims: Mapping[str, Size] | None = None,
        memory: float | str | None = None,
        state: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        self._compile_options = CompileOptions()
        if dims:
            self._compile_options["dims"] = dims
        if memory is not None:
            self._compile_options["memory"] = checked_size(memory)
        if state:
            self._compile_options["state"] = state
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._ledger = Ledger(os.fspath(path_or_bytes) if is_path else None)  # type: ignore[arg-type]
        self._workers: dict[int, ThreadPoolExecutor] = {}  # A child of fork() needs its own.
        super().__init__(path_or_bytes, sess_options, providers, provider_options, **kwargs)

    # ONNX Runtime calls this from its constructor, and again from set_providers().
    def _create_inference_session(
        self, providers: Any, provider_options: Any, disabled_optimizers: Any = None
    ) -> None:
        self._planned: ServedModel | None = None
        self._late_stock: LateStock | None = None
        self._why_only_stock = ""
        try:
            if is_off():
                raise UnplannedError("MEMPLAN=off")
            if disabled_optimizers or self._read_config_from_model:
                raise UnplannedError("disabled_optimizers or read_config_from_model is set")
            options = self._sess_options or onnxruntime.SessionOptions()
            settings = read_settings(options, providers, provider_options)
            model = self._model_path or self._model_bytes or b""
            if self._ledger.handle is None:
                raise UnplannedError("memplan's library cannot be loaded")
            planned = ServedModel(
                model, settings, options, self._compile_options, self._ledger.handle
            )
            if not planned.is_small:
                self._stand_in_for_stock(planned)
                return
        except UnplannedError as reason:
            planned, self._why_only_stock = None, str(reason)
        super()._create_inference_session(providers, provider_options, disabled_optimizers)
        if planned is None and "state" in self._compile_options:
            raise MemplanError(f"a state needs a plan, and {self._why_only_stock}")
        if planned is not None and planned.has_been_replaced():
            planned, self._why_only_stock = None, "the model was replaced while it was opened"
        if planned is not None:
            planned.options = self._sess_options
        self._planned = planned

    def _stand_in_for_stock(self, planned: ServedModel) -> None:
        interface = planned.interface()
        planned.options = interface.options
        planned.start()
        own = {name: getattr(interface.inputs, name) for name in _DESCRIBED}
        own["_outputs_meta"] = interface.declared_outputs
        own["_overridable_initializers"] = interface.with_defaults
        own["_sess_options"] = interface.options
        # The rest of what a stock session has is left to __getattr__.
        self._left_to_stock = {"_sess", *vars(interface.inputs).keys() - vars(self).keys()}
        self._left_to_stock |= {name for name in vars(self) if name.endswith(("infos", "devices"))}
        for name in self._left_to_stock:
            self.__dict__.pop(name, None)
        self.__dict__.update(own)
        self._planned, self._late_stock = planned, LateStock(planned, self._enable_fallback)

    def __getattr__(self, name: str) -> Any:
        late = vars(self).get("_late_stock")
        if late is None or name not in self._left_to_stock:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        late.keep(session := late.open())
        return getattr(session, name)

    def _on_stock(self, reason: str, call: Callable[[Any], Result]) -> Result:
        """`call` gets a session to use the stock class's methods on."""
        late = self._late_stock
        session = self if late is None else late.open()
        result = call(session)
        if late is not None:
            late.keep(session)
        self._ledger.count_stock_run(reason)
        return result

    def _reason_for_stock(self, feeds: Feeds) -> str | None:
        """What can be told before a plan is tried."""
        planned = self._planned
        if planned is None:
            return self._why_only_stock
        if not planned.is_small:
            return None
        try:
            shapes = shapes_of(feeds)
        except Exception:  # ONNX Runtime will say what is wrong with them, if anything is.
            return "its inputs are not all tensors"
        return planned.why_too_small(shapes)

    def _serve(
        self,
        reason: str | None,
        from_plan: Callable[[ServedModel], Result],
        on_stock: Callable[[Any], Result],
    ) -> Result:
        if reason is None and self._planned is not None:
            try:
                try:
                    return from_plan(self._planned)
                except StockError as failure:
                    raise failure.as_from_run() from None
            except UnplannedError as unplanned:
                reason = str(unplanned)
        return self._on_stock(reason or "", on_stock)

    @_own_sessions_only
    def run(
        self,
        output_names: Any,
        input_feed: Feeds,
        run_options: Any = None,
        *,
        state: State | None = None,
        last_tokens: int | None = None,
    ) -> Any:
        if state is None and last_tokens is not None:
            raise MemplanError("last_tokens needs a state, which tells what a token is")
        if state is not None:
            try:
                return self._with_state().run(
                    output_names, input_feed, run_options, state=state, last_tokens=last_tokens
                )
            except UnplannedError as error:
                raise MemplanError(str(error)) from None
        return self._serve(
            self._reason_for_stock(input_feed),
            lambda planned: planned.run(output_names, input_feed, run_options),
            lambda session: _Stock.run(session, output_names, input_feed, run_options),
        )

    @_own_sessions_only
    def run_with_ort_values(
        self, output_names: Any, input_dict_ort_values: Feeds, run_options: Any = None
    ) -> Any:
        feeds = input_dict_ort_values
        return self._serve(
            self._reason_for_stock(feeds),
            lambda planned: list(map(_as_ort_value, planned.run(output_names, feeds, run_options))),
            lambda session: _Stock.run_with_ort_values(session, output_names, feeds, run_options),
        )

    @_own_sessions_only
    def run_async(
        self,
        output_names: Any,
        input_feed: Feeds,
        callback: Callable[[Any, Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        if (reason := self._reason_for_stock(input_feed)) is not None:
            arguments = (output_names, input_feed, callback, user_data, run_options)
            self._on_stock(reason, lambda session: _Stock.run_async(session, *arguments))
            return
        self._validate_input(list(input_feed.keys()))
        feeds = dict(input_feed)

        def serve() -> None:
            try:
                outputs, error = InferenceSession.run(self, output_names, feeds, run_options), ""
            except Exception as fault:
                outputs, error = [], str(fault)
            try:
                callback(outputs, user_data, error)
            except Exception:
                log.exception("memplan: the callback of run_async failed")

        workers = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="memplan")
        self._workers.setdefault(os.getpid(), workers).submit(serve)

    @_own_sessions_only
    def io_binding(self) -> Any:
        return IOBinding(self)

    @_own_sessions_only
    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if not isinstance(iobinding, IOBinding):
            reason = self._why_only_stock or "its IOBinding is not from the session's io_binding()"
            self._on_stock(reason, lambda s: _Stock.run_with_iobinding(s, iobinding, run_options))
            return
        if iobinding.model is not self._planned:
            raise ValueError("IOBinding must be used with the session that created it.")
        model = iobinding.model
        self._serve(
            model.why_too_small(iobinding.input_shapes()) if model.is_small else None,
            lambda _: iobinding.run_from_plan(run_options),
            lambda s: _Stock.run_with_iobinding(s, iobinding.for_stock(s), run_options),
        )

    @_own_sessions_only
    def run_with_ortvaluevector(self, *arguments: Any, **named: Any) -> None:
        reason = self._why_only_stock or "no plan serves run_with_ortvaluevector"
        self._on_stock(reason, lambda s: _Stock.run_with_ortvaluevector(s, *arguments, **named))

    @_own_sessions_only
    def end_profiling(self) -> Any:
        """Profiling needs a stock session, so there is none to end without one."""
        return "" if self._late_stock is not None else super().end_profiling()

    def _with_state(self) -> ServedModel:
        if self._planned is None or "state" not in self._compile_options:
            raise MemplanError(
                'the session was made without a state, such as state={"past": "present"}'
            )
        return self._planned

    def new_state(self, arrays: Feeds | None = None) -> State:
        state = self._with_state().new_state()
        if arrays:
            state.load(arrays)
        return state

    def trim(self) -> None:
        """Gives the plans' idle memory back now."""
        if self._planned is not None:
            self._planned.trim()

    def sleep(self) -> None:
        """Gives back the plans' weights too, unless they are running. The next run wakes it."""
        if self._planned is not None:
            self._planned.sleep()

    def wait_until_compiled(self, timeout: float | None = None) -> bool:
        """Waits for the plans of the requests so far. False if the time has run out."""
        return self._planned is None or self._planned.wait_until_compiled(timeout)

    def stats(self) -> InferenceStats:
        return self._ledger.stats()
