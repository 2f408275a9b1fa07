"""Arenas that requests and models share."""

from collections.abc import Iterable, Mapping
from ctypes import byref, c_double, c_int64, c_void_p
from dataclasses import dataclass

from . import _native, _structs
from ._arena import ArenaStats, DeviceMemoryPool, feature_list
from ._executable import MemplanError, PathLike
from ._native import Handle, MemoryBudget, Stream, call, create, int64, stream_pointer
from ._plan import Plan

_FOREVER = -1.0


@dataclass(frozen=True)
class ArenaSetStats(ArenaStats):
    acquisitions: int
    waits: int
    timeouts: int
    nanoseconds_waited: int
    leased: int
    peak_leased: int
    leased_bytes: int
    peak_leased_bytes: int


def seconds(timeout: float | None) -> c_double:
    return c_double(_FOREVER if timeout is None else max(timeout, 0))


class Lease:
    """One request's use of an arena, or of a part of one. A context manager."""

    def __init__(self, handle: Handle, model: int, dims: Mapping[str, int] | None) -> None:
        self._handle: Handle | None = handle
        self._model = model
        self._dims = dict(dims or {})
        self._pools: list[DeviceMemoryPool] = []
        data, size, index = c_void_p(), c_int64(), c_int64()
        call("lease_block", handle, byref(data), byref(size), byref(index))
        self.address: int = data.value or 0
        self.nbytes: int = size.value
        self.index: int = index.value  # Which arena of the set.

    def pool(
        self, model: int | None = None, dims: Mapping[str, int] | None = None
    ) -> DeviceMemoryPool:
        """By default for the model and sizes that the lease was acquired for."""
        if (handle := self._handle) is None:
            raise MemplanError("the lease has been released")
        number = int64(self._model if model is None else model)
        sizes = _native.dim_sizes(self._dims if dims is None else dims)
        self._pools.append(
            _native.wrap(DeviceMemoryPool, create("lease_pool", handle, number, *sizes))
        )
        return self._pools[-1]

    def release(self) -> None:
        """Closes its pools too. Tensors and arrays stay valid, and keep the bytes until dropped."""
        for pool in self._pools:
            pool._handle = None
        self._handle = None

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class ArenaSet:
    """Arenas as large as the largest plan. Thread-safe; waiting requests are served in order."""

    def __init__(
        self,
        plans: Iterable[Plan | PathLike],
        device: str = "cuda",
        features: str | Iterable[str] = (),
        *,
        arenas: int = 1,
        budget: MemoryBudget | None = None,
        min_block_bytes: int = 0,
        checked: bool = False,
        keeps_idle_memory: bool = False,
    ) -> None:
        if isinstance(plans, str):
            raise MemplanError("an ArenaSet takes a list of plans")
        if arenas < 1:
            raise MemplanError(f"a set needs at least one arena, not {arenas}")
        options = _structs.ArenaSetOptions(
            device=_native.text(device),
            features=feature_list(features),
            budget=_native.budget_pointer(budget),
            arenas=int64(arenas),
            min_block_bytes=int64(min_block_bytes),
            checked=checked,
            keeps_idle_memory=keeps_idle_memory,
        )
        loaded = [_native.load_plan(plan) for plan in plans]
        pointers = (c_void_p * len(loaded))(*(plan._as_parameter_ for plan in loaded))
        self._handle = create("arena_set_create", pointers, c_int64(len(loaded)), byref(options))

    def acquire(self, stream: Stream = None, timeout: float | None = None) -> Lease:
        """A whole arena. After `timeout` seconds it raises a TimeoutError."""
        handle = create("arena_set_acquire", self._handle, stream_pointer(stream), seconds(timeout))
        return Lease(handle, 0, None)

    def acquire_for(
        self,
        model: int,
        dims: Mapping[str, int],
        stream: Stream = None,
        timeout: float | None = None,
    ) -> Lease:
        """Only what plan number `model` needs at these sizes."""
        request = int64(model), *_native.dim_sizes(dims), stream_pointer(stream), seconds(timeout)
        return Lease(create("arena_set_acquire_for", self._handle, *request), model, dims)

    def trim(self) -> None:
        """Gives idle memory back to the device now."""
        call("arena_set_trim", self._handle)

    def stats(self) -> ArenaSetStats:
        info = _native.describe(_structs.ArenaStats, "arena_set_stats", self._handle)
        return _native.record(ArenaSetStats, info)
