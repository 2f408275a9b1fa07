"""Pools for tensors outside the graph. A tensor goes back when it and its arrays are dropped."""

from collections.abc import Sequence
from ctypes import byref, c_double, c_int64, pointer
from dataclasses import dataclass
from typing import Any

from . import _native, _structs
from ._native import Handle, MemoryBudget, Stream, call, create, int64, stream_pointer, text
from ._tensor import DeviceTensor, DType, dtype_number


@dataclass(frozen=True)
class PoolStatistics:
    total_allocations: int
    total_deallocations: int
    active_allocations: int
    current_bytes: int
    peak_bytes: int
    held_bytes: int
    cached_bytes: int
    cache_hits: int
    cache_misses: int
    idle_tensors: int
    fragmentation_ratio: float
    mean_allocation_bytes: float


@dataclass(frozen=True)
class NamedPoolStats:
    tensor_count: int
    total_bytes: int


def _options(device: str, budget: MemoryBudget | None, alignment: int, keeps: bool) -> Any:
    budget_pointer = _native.budget_pointer(budget)
    return byref(
        _structs.DynamicOptions(
            device=text(device), budget=budget_pointer, alignment=alignment, keeps_idle_memory=keeps
        )
    )


def _take(pool: Handle, shape: Sequence[int], zeroed: bool, stream: Stream) -> DeviceTensor:
    request = *_native.int64s(shape), zeroed, stream_pointer(stream)
    return DeviceTensor(create("tensor_pool_allocate", pool, *request))


def _statistics(pool: Handle) -> PoolStatistics:
    info = _native.describe(_structs.PoolStatistics, "tensor_pool_statistics", pool)
    return _native.record(PoolStatistics, info)


class NamedTensorPool:
    """Zeroed tensors by name."""

    def __init__(
        self,
        device: str = "cuda",
        *,
        budget: MemoryBudget | None = None,
        alignment: int = 256,
        keeps_idle_memory: bool = False,
    ) -> None:
        self._handle = create(
            "named_pool_create", _options(device, budget, alignment, keeps_idle_memory)
        )

    def allocate(
        self, name: str, shape: Sequence[int], dtype: DType, stream: Stream = None
    ) -> DeviceTensor:
        request = text(name), dtype_number(dtype), *_native.int64s(shape), stream_pointer(stream)
        return DeviceTensor(create("named_pool_allocate", self._handle, *request))

    def get(self, name: str) -> DeviceTensor:
        return DeviceTensor(create("named_pool_get", self._handle, text(name)))

    def release(self, name: str) -> None:
        call("named_pool_release", self._handle, text(name))

    def stats(self) -> NamedPoolStats:
        count, size = c_int64(), c_int64()
        call("named_pool_stats", self._handle, byref(count), byref(size))
        return NamedPoolStats(count.value, size.value)


class GpuMemoryPool:
    """Uninitialized bytes, cached under a hard limit."""

    def __init__(
        self,
        max_memory_limit: int,
        device: str = "cuda",
        *,
        budget: MemoryBudget | None = None,
        alignment: int = 256,
        keeps_idle_memory: bool = False,
    ) -> None:
        options = _options(device, budget, alignment, keeps_idle_memory)
        self._handle = create("gpu_memory_pool_create", int64(max_memory_limit), options)

    def allocate(self, size_bytes: int, stream: Stream = None) -> DeviceTensor:
        return _take(self._handle, [size_bytes], False, stream)

    def get_statistics(self) -> PoolStatistics:
        return _statistics(self._handle)


class MemoryPool:
    """Tensors of one type. At most `max_pool_size` idle ones are kept."""

    def __init__(
        self,
        dtype: DType,
        max_pool_size: int,
        device: str = "cuda",
        *,
        budget: MemoryBudget | None = None,
        alignment: int = 256,
        keeps_idle_memory: bool = False,
    ) -> None:
        kept = dtype_number(dtype), int64(max_pool_size)
        self._handle = create(
            "memory_pool_create", *kept, _options(device, budget, alignment, keeps_idle_memory)
        )

    def get_tensor(self, shape: Sequence[int], stream: Stream = None) -> DeviceTensor:
        """Zeroed."""
        return _take(self._handle, shape, True, stream)

    def get_uninitialized_tensor(self, shape: Sequence[int], stream: Stream = None) -> DeviceTensor:
        return _take(self._handle, shape, False, stream)

    def get_stats(self) -> PoolStatistics:
        return _statistics(self._handle)

    def clear(self) -> None:
        _native.read_integer("tensor_pool_defragment", self._handle)


class AdvancedMemoryPool:
    """One element type's pool in a GlobalMemoryOptimizer."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def allocate(self, shape: Sequence[int], stream: Stream = None) -> DeviceTensor:
        """Zeroed."""
        return _take(self._handle, shape, True, stream)

    def allocate_uninitialized(self, shape: Sequence[int], stream: Stream = None) -> DeviceTensor:
        return _take(self._handle, shape, False, stream)

    def get_stats(self) -> PoolStatistics:
        return _statistics(self._handle)

    def defragment(self) -> int:
        """Returns the bytes given back to the device."""
        return _native.read_integer("tensor_pool_defragment", self._handle)


class GlobalMemoryOptimizer:
    """A pool for each element type. The options are those of MemoryConfig in C++."""

    def __init__(
        self,
        device: str = "cuda",
        *,
        budget: MemoryBudget | None = None,
        alignment: int = 256,
        keeps_idle_memory: bool = False,
        enable_pooling: bool = True,
        max_pool_bytes: int | None = None,
        max_cached_per_size: int | None = None,
        memory_pressure_threshold: float | None = None,
    ) -> None:
        config = _structs.OptimizerConfig(disable_pooling=not enable_pooling)
        if max_pool_bytes is not None:
            config.max_pool_bytes = pointer(int64(max_pool_bytes))
        if max_cached_per_size is not None:
            config.max_cached_per_size = pointer(int64(max_cached_per_size))
        if memory_pressure_threshold is not None:
            config.memory_pressure_threshold = pointer(c_double(memory_pressure_threshold))
        options = _options(device, budget, alignment, keeps_idle_memory)
        self._handle = create("optimizer_create", byref(config), options)

    def get_pool(self, dtype: DType) -> AdvancedMemoryPool:
        return AdvancedMemoryPool(create("optimizer_get_pool", self._handle, dtype_number(dtype)))
