"""One run through the C interface, of either kind of session."""

import functools
import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int64, pointer
from typing import Any, NamedTuple

from . import _native, _structs
from ._executable import MemplanError
from ._leases import seconds
from ._native import Handle, Stream, call, create, read_integer, text
from ._state import State
from ._tensor import DeviceTensor

# A view of so few elements would take more memory than a copy.
_MOST_ELEMENTS_TO_COPY = 512


class Cancellation:
    """Ends the runs that it is given to, from any thread. It stays cancelled."""

    def __init__(self) -> None:
        self._handle = create("cancellation_create")

    def cancel(self) -> None:
        call("cancellation_cancel", self._handle)


class Request(NamedTuple):
    output_names: Sequence[str]  # Empty for all.
    feeds: Mapping[str, Any]
    type_of: Callable[[str], str]  # An input's, such as "tensor(float32)".
    is_for_cuda: bool


def run_values(
    target: tuple[Any, ...],
    request: Request,
    *,
    state: State | None = None,
    timeout: float | None = None,
    cancellation: Cancellation | None = None,
    stream: Stream = None,
    outputs_on_device: bool | None = None,
    output_buffers: Sequence[Any] = (),
    last_tokens: int | None = None,
) -> list[Any]:
    """`target` is the C function's name, with its arguments that come before the inputs."""
    values = _values()
    feeds = values.Feeds(stream, takes_gpu_tensors=request.is_for_cuda)
    count = len(request.feeds)
    input_names, inputs = (c_char_p * count)(), (_structs.Value * count)()
    for index, (name, feed) in enumerate(request.feeds.items()):
        input_names[index] = text(name)
        try:
            inputs[index] = feeds.describe(feed, request.type_of(name))
        except MemplanError as error:
            raise MemplanError(f'input "{name}": {error}') from None
    on_device = feeds.has_gpu_tensor if outputs_on_device is None else outputs_on_device
    options = _structs.RunOptions(
        output_place=_structs.ON_DEVICE if on_device else _structs.ON_HOST
    )
    if state is not None:
        options.state = state._handle._as_parameter_
    if last_tokens is not None:
        if last_tokens < 1:
            raise MemplanError(f"last_tokens must be at least 1, not {last_tokens}")
        options.last_tokens = _native.int64(last_tokens)
    if timeout is not None:
        options.timeout_seconds = pointer(seconds(timeout))
    if cancellation is not None:
        options.cancellation = cancellation._handle._as_parameter_
    if stream is not None:
        options.stream = _native.stream_pointer(stream)
    if output_buffers:
        options.output_buffers = (_structs.Input * len(output_buffers))(*output_buffers)
        options.output_buffer_count = len(output_buffers)
    names, name_count = _native.texts(request.output_names)
    outputs = POINTER(_structs.Value)()
    results = create(
        *target,
        *(input_names, inputs, c_int64(count), names, c_int64(name_count)),
        *(byref(options), byref(outputs)),
    )
    made = []
    for index in range(name_count or read_integer("results_count", results)):
        try:
            made.append(_output(results, index, outputs[index], request.is_for_cuda and on_device))
        except MemplanError as error:
            which = f'"{request.output_names[index]}"' if name_count else index
            raise MemplanError(f"output {which}: {error}") from None
    return made


@functools.cache
def _values() -> Any:
    """Only running needs NumPy."""
    return importlib.import_module("._values", __package__)


def _output(results: Handle, index: int, value: Any, on_gpu: bool) -> Any:
    if value.kind != _structs.TENSOR or value.dtype == _values().STRING:
        return _values().to_python(value, results)
    if not on_gpu and math.prod(value.shape[: value.rank]) <= _MOST_ELEMENTS_TO_COPY:
        return _values().to_python(value, results).copy()
    # A handle of its own, so that holding one output does not hold the others.
    owner = create("results_tensor", results, c_int64(index))
    return DeviceTensor(owner) if on_gpu else _values().to_python(value, owner)
