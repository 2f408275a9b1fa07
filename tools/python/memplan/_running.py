"""One run through the C interface, of either kind of session."""

import functools
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_int64, c_void_p, pointer
from typing import Any, NamedTuple, cast

from . import _native, _structs
from ._executable import MemplanError
from ._leases import seconds
from ._native import Handle, Stream, call, create, text
from ._state import State
from ._tensor import DeviceTensor


class Door:
    """Which of the C functions runs a request."""

    SESSION, BINDING_IF_READY, BINDING = range(3)


class Cancellation:
    """Ends the runs that it is given to, from any thread. It stays cancelled."""

    def __init__(self) -> None:
        self._handle = create("cancellation_create")

    def cancel(self) -> None:
        call("cancellation_cancel", self._handle)


class Target(NamedTuple):
    """What is the same in all of a session's runs."""

    handle: Handle
    door: int
    type_of: Callable[[str], str]  # An input's, such as "tensor(float32)".
    is_for_cuda: bool


def _options(
    state: State | None = None,
    timeout: float | None = None,
    cancellation: Cancellation | None = None,
    stream: Stream = None,
    outputs_on_device: bool | None = None,
    output_buffers: Sequence[Any] = (),
    last_tokens: int | None = None,
) -> Any:
    options = _structs.RunOptions(
        output_place=_structs.ON_DEVICE if outputs_on_device else _structs.ON_HOST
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
    return options


def run_values(
    target: Target, output_names: Sequence[str], feeds: Mapping[str, Any], given: Mapping[str, Any]
) -> list[Any]:
    """No output names stand for all. `given` has any of the named arguments of _options()."""
    options = _options(**given) if given else None
    made = _run(target, tuple(feeds), tuple(feeds.values()), None, tuple(output_names), options)
    if made is not None:
        return made
    others = _values().Feeds(given.get("stream"), takes_gpu_tensors=target.is_for_cuda)
    names, described = tuple(map(text, feeds)), (_structs.Value * len(feeds))()
    for index, (name, feed) in enumerate(feeds.items()):
        try:
            described[index] = others.describe(feed, target.type_of(name))
        except MemplanError as error:
            raise MemplanError(f'input "{name}": {error}') from None
    if others.has_gpu_tensor and given.get("outputs_on_device") is None:
        options = options or _options()
        options.output_place = _structs.ON_DEVICE
    made = _run(target, names, (), described, tuple(map(text, output_names)), options)
    return cast(list[Any], made)


def _run(
    target: Target,
    names: tuple[str | bytes, ...],
    arrays: tuple[Any, ...],
    described: Any,
    output_names: tuple[str | bytes, ...],
    options: Any,
) -> list[Any] | None:
    on_gpu = target.is_for_cuda and options and options.output_place == _structs.ON_DEVICE

    def convert(owner: object, results: int, index: int, address: int, is_small: int) -> Any:
        try:
            value = _structs.Value.from_address(address)
            return _output(owner, c_void_p(results), index, value, bool(on_gpu), bool(is_small))
        except MemplanError as error:
            which = f'"{os.fsdecode(output_names[index])}"' if output_names else index
            raise MemplanError(f"output {which}: {error}") from None

    made: list[Any] | int | None = _native.runner()(
        *(target.handle, target.door, names, arrays, described, output_names),
        *(options and byref(options), not on_gpu, convert),
    )
    if isinstance(made, int):
        raise _native.error_of(Handle(made))
    return made


@functools.cache
def _values() -> Any:
    """Only running needs NumPy."""
    return importlib.import_module("._values", __package__)


def _output(
    owner: object, results: c_void_p, index: int, value: Any, on_gpu: bool, is_small: bool
) -> Any:
    if value.kind != _structs.TENSOR or value.dtype == _values().STRING:
        return _values().to_python(value, owner)
    if is_small and not on_gpu:
        return _values().to_python(value, owner).copy()
    # A handle of its own, so that holding one output does not hold the others.
    own = create("results_tensor", results, c_int64(index))
    return DeviceTensor(own) if on_gpu else _values().to_python(value, own)
