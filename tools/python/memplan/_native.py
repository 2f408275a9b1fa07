"""Loads the C interface on first use, and calls it. ctypes releases the GIL during each call."""

import ctypes
import dataclasses
import functools
import os
from array import array
from collections.abc import Iterable, Mapping
from ctypes import byref, c_char_p, c_int64, c_void_p, py_object
from typing import Any, Protocol, TypeVar

from . import _structs
from ._executable import MemplanError, PathLike, library_path
from ._plan import Plan

Record = TypeVar("Record")


class CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


class TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


# An integer is a cudaStream_t.
Stream = int | CupyStream | TorchStream | None


class _TimedOutError(MemplanError, TimeoutError):
    pass


class _OutOfMemoryError(MemplanError, MemoryError):
    pass


class CancelledError(MemplanError):
    """A run was ended by its Cancellation."""


def _error_type(code: int) -> type[MemplanError]:
    return {
        _structs.CANCELLED: CancelledError,
        _structs.DEADLINE_EXCEEDED: _TimedOutError,
        _structs.RESOURCE_EXHAUSTED: _OutOfMemoryError,
    }.get(code, MemplanError)


@functools.cache
def function(name: str, returns: Any = c_void_p) -> Any:
    """It declares no parameters, so every argument must have its C type already."""
    found = _library()[f"memplan_{name}"]
    found.restype = returns
    return found


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(library_path("libmemplan.so.1")))


@functools.cache
def bridge() -> ctypes.PyDLL:
    loaded = ctypes.PyDLL(str(library_path("libmemplan_python.so")))
    loaded.memplan_python_capsule.restype = py_object
    return loaded


@functools.cache
def runner() -> Any:
    """The function of run.cc."""
    run = ctypes.PyDLL(str(library_path("libmemplan_python_run.so"))).memplan_python_run
    run.restype = py_object
    run.argtypes = (
        *(c_void_p, ctypes.c_int, py_object, py_object, c_void_p, py_object),
        *(c_void_p, ctypes.c_bool, py_object),
    )
    return run


def error_of(status: "Handle") -> MemplanError:
    code = function("status_code", ctypes.c_int32)(status)
    error = _error_type(code)(function("status_message", c_char_p)(status).decode(errors="replace"))
    error._code = code
    return error


def call(name: str, *arguments: Any) -> None:
    if failure := function(name)(*arguments):
        # In a variable it would make a cycle, which keeps the callers' sessions and arrays alive.
        raise error_of(Handle(failure))


class Handle:
    """Frees its handle once nothing refers to it, which a call in progress does."""

    __slots__ = ("_as_parameter_", "_free")

    def __init__(self, value: int | None = None) -> None:
        self._as_parameter_ = c_void_p(value)
        self._free = function("free", ctypes.c_int32)  # Modules may be gone at exit.

    def __del__(self) -> None:
        if hasattr(self, "_free"):
            self._free(self._as_parameter_)

    def __enter__(self) -> None:
        """For a handle that one thread has, and that must go at a known moment."""

    def __exit__(self, *exception: object) -> None:
        self._free(self._as_parameter_)
        self._as_parameter_ = c_void_p()


def create(name: str, *arguments: Any) -> Handle:
    handle = Handle()
    call(name, *arguments, byref(handle._as_parameter_))
    return handle


def wrap(kind: type[Record], handle: Handle) -> Record:
    """An object for a handle that exists already, so without the class's constructor."""
    wrapper = kind.__new__(kind)
    vars(wrapper)["_handle"] = handle
    return wrapper


def describe(kind: Any, name: str, *arguments: Any) -> Any:
    info = kind()
    call(name, *arguments, byref(info))
    return info


def read_integer(name: str, *arguments: Any) -> int:
    result = c_int64()
    call(name, *arguments, byref(result))
    return result.value


def record(kind: type[Record], info: Any) -> Record:
    """A dataclass with the struct's fields of the same names."""
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    return kind(*(getattr(info, field.name) for field in fields))


def int64(number: int) -> c_int64:
    return c_int64(array("q", [number])[0])  # By itself, ctypes would wrap round.


def int64s(numbers: Iterable[int]) -> tuple[Any, c_int64]:
    values = array("q", numbers)
    return (c_int64 * len(values)).from_buffer(values), c_int64(len(values))


def text(name: str) -> bytes:
    if "\0" in name:
        raise MemplanError(f"{name!r} has a null character")
    return name.encode(errors="surrogateescape")


def texts(each_text: Iterable[str]) -> tuple[Any, int]:
    encoded = [text(each) for each in each_text]
    return (c_char_p * len(encoded))(*encoded), len(encoded)


def address_of(data: bytes) -> c_void_p:
    """A struct's field that is set to it keeps the bytes alive."""
    return ctypes.cast(c_char_p(data), c_void_p)


def from_text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def dim_sizes(dims: Mapping[str, int] | None) -> tuple[Any, c_int64]:
    sizes = [_structs.Dim(text(name), int64(size)) for name, size in (dims or {}).items()]
    return (_structs.Dim * len(sizes))(*sizes), c_int64(len(sizes))


def stream_pointer(stream: Stream) -> c_void_p:
    """The default stream becomes cudaStreamLegacy, since null means that none was named."""
    if stream is None:
        return c_void_p()
    if not isinstance(stream, int):
        stream = stream.ptr if hasattr(stream, "ptr") else stream.cuda_stream
    return c_void_p(stream or 1)


def load_plan(plan: Plan | PathLike) -> Handle:
    if isinstance(plan, Plan):
        return create("plan_parse", plan._bytes, c_int64(len(plan._bytes)))
    return create("plan_load", text(os.fspath(plan)))


class MemoryBudget:
    """A hard limit on what any number of arenas and pools hold together, cache included.

    With `covers_weights`, the weights of sessions count too, and idle ones give way to others.
    """

    def __init__(self, limit_bytes: int, covers_weights: bool = False) -> None:
        maker = "budget_create_covering_weights" if covers_weights else "budget_create"
        self._handle = create(maker, int64(limit_bytes))
        self.limit_bytes, self.covers_weights = limit_bytes, covers_weights

    @property
    def held_bytes(self) -> int:
        return read_integer("budget_held_bytes", self._handle)


def budget_pointer(budget: MemoryBudget | None) -> c_void_p | None:
    if not isinstance(budget, MemoryBudget | None):
        raise TypeError(f"the budget must be a memplan.MemoryBudget, not {budget!r}")
    return budget._handle._as_parameter_ if budget else None
