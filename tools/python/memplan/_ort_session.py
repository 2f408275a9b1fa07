"""Stock ONNX Runtime's session and binding, with each call marked for an OrtArena."""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_size_t
from typing import Any

from . import _onnxruntime, _structs
from ._native import Handle, call, int64s, text

Shapes = Mapping[str, Sequence[int]]

_shrinking_options: weakref.WeakSet[Any] = weakref.WeakSet()
_session_numbers = itertools.count()
_thread = threading.local()


def shapes_of(feeds: Mapping[str, Any]) -> Shapes:
    shapes = {name: getattr(feed, "shape", ()) for name, feed in feeds.items()}
    # An OrtValue's is a method.
    return {name: shape() if callable(shape) else shape for name, shape in shapes.items()}


def as_inputs(shapes: Shapes) -> tuple[Any, c_size_t]:
    inputs = [_structs.Input(text(name), None, *int64s(shape)) for name, shape in shapes.items()]
    return (_structs.Input * len(inputs))(*inputs), c_size_t(len(inputs))


def within_run(begin: Sequence[Any], body: Callable[..., Any], *arguments: Any) -> Any:
    """`begin` is a C function's name and arguments.

    Ctrl-C can strike between any two steps, and its traceback then keeps the run from ending. So
    the thread holds the run, and its next one ends whatever is left.
    """
    if unfinished := getattr(_thread, "run", None):
        unfinished.__exit__()
    run = _thread.run = Handle()
    with run:
        call(*begin, byref(run._as_parameter_))
        result = body(*arguments)
    _thread.run = None
    return result


def _asks_to_shrink(options: Any) -> bool:
    """ONNX Runtime refuses that entry for our allocator, so it is emptied and remembered.

    A copy of the options would not do, since their LoRA adapters cannot be read.
    """
    if _onnxruntime.asks_to_shrink(options):
        _shrinking_options.add(options)
        options.add_run_config_entry(_onnxruntime.SHRINK, "")
    return options in _shrinking_options


@functools.cache
def _binding_class() -> Any:
    class ArenaBinding(_onnxruntime.stock_classes().IOBinding):  # type: ignore[misc]
        def __init__(self, session: Any, arena: Handle) -> None:
            super().__init__(session)
            self._memplan_session = session  # Its outputs name the session's streams.
            self._memplan_begin = ("ort_arena_begin_binding", arena)
            self._memplan_shapes: dict[str, Sequence[int]] = {}

        def _bind(self, bind: Any, name: str, shape: Sequence[int], *arguments: Any) -> None:
            within_run(self._memplan_begin, bind, name, *arguments)
            self._memplan_shapes[name] = shape

        def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
            self._bind(super().bind_cpu_input, name, getattr(arr_on_cpu, "shape", ()), arr_on_cpu)

        def bind_input(
            self,
            name: str,
            device_type: str,
            device_id: int,
            element_type: Any,
            shape: Sequence[int],
            buffer_ptr: int,
        ) -> None:
            arguments = (device_type, device_id, element_type, shape, buffer_ptr)
            self._bind(super().bind_input, name, tuple(shape), *arguments)

        def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
            shape = ortvalue.shape() if ortvalue.is_tensor() else ()
            self._bind(super().bind_ortvalue_input, name, shape, ortvalue)

        def clear_binding_inputs(self) -> None:
            super().clear_binding_inputs()
            self._memplan_shapes.clear()

    return ArenaBinding


@functools.cache
def session_class() -> Any:
    class ArenaSession(_onnxruntime.stock_classes().InferenceSession):  # type: ignore[misc]
        def _serve_from(self, arena: Handle, model: Handle | None) -> None:
            self._memplan_arena, self._memplan_model = arena, model
            self._memplan_key = f"session {next(_session_numbers)}"

        def _begin(self, function: str, shapes: Shapes) -> Sequence[Any]:
            if self._memplan_model is not None:
                return f"ort_model_{function}", self._memplan_model, *as_inputs(shapes), None
            key = text(f"{self._memplan_key} {function}")
            return "ort_arena_begin_run", self._memplan_arena, key, None

        def _run(self, begin: Sequence[Any], run: Any, options: Any, *arguments: Any) -> Any:
            shrinks = options is not None and _asks_to_shrink(options)
            result = within_run(begin, run, *arguments, options)
            if shrinks:
                call("ort_arena_trim", self._memplan_arena)
            return result

        def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
            begin = self._begin("begin_run", shapes_of(input_feed))
            return self._run(begin, super().run, run_options, output_names, input_feed)

        def run_with_ort_values(
            self, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
        ) -> Any:
            begin = self._begin("begin_run", shapes_of(input_dict_ort_values))
            run = super().run_with_ort_values
            return self._run(begin, run, run_options, output_names, input_dict_ort_values)

        def io_binding(self) -> Any:
            return _binding_class()(self, self._memplan_arena)

        def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> Any:
            begin = self._begin("begin_bound_run", getattr(iobinding, "_memplan_shapes", {}))
            return self._run(begin, super().run_with_iobinding, run_options, iobinding)

    return ArenaSession
