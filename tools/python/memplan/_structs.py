"""The structs of <memplan/c_api.h>."""

from collections.abc import Sequence
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any, ClassVar

Int64s = POINTER(c_int64)


def _all(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(Structure):
    _fields_: ClassVar[Sequence[tuple[str, Any]]] = (("struct_size", c_size_t),)

    def __init__(self, **values: Any) -> None:
        super().__init__(sizeof(self), **values)


class DimSize(Structure):
    _fields_ = (("name", c_char_p), ("size", c_int64))


class PlanInfo(Sized):
    _fields_ = (
        ("fingerprint", c_uint64),
        *_all(c_int64, "alignment arena_bytes profile_count dim_count tensor_count node_count"),
        ("order", Int64s),
    )


class NodeInfo(Sized):
    _fields_ = (
        *_all(c_char_p, "name op"),
        ("action", c_int64),
        ("inputs", Int64s),
        ("input_count", c_int64),
        ("outputs", Int64s),
        ("output_count", c_int64),
        ("inputs_in_place", Int64s),
        ("in_place_count", c_int64),
    )


class SlotInfo(Sized):
    _fields_ = (
        ("name", c_char_p),
        *_all(c_int32, "origin is_graph_output dtype is_exact"),
        ("shape", Int64s),
        *_all(c_int64, "rank bytes offset"),
        *_all(c_int32, "placement sharing"),
        *_all(c_int64, "alias_of value_count"),
    )


class TensorInfo(Sized):
    _fields_ = (
        ("data", c_void_p),
        ("bytes", c_int64),
        ("shape", Int64s),
        ("rank", c_int64),
        *_all(c_int32, "dtype cuda_device"),
    )


class PoolOptions(Sized):
    _fields_ = (
        *_all(c_char_p, "device features"),
        ("budget", c_void_p),
        ("expected_fingerprint", c_uint64),
        ("adopt", c_void_p),
        *_all(c_int64, "adopt_bytes checked"),
    )


class ArenaSetOptions(Sized):
    _fields_ = (
        *_all(c_char_p, "device features"),
        ("budget", c_void_p),
        *_all(c_int64, "arenas min_block_bytes checked"),
    )


class ArenaStats(Sized):
    _fields_ = (
        *_all(c_int64, "arena_bytes fallback_allocations fallback_peak_bytes acquisitions waits"),
        *_all(c_int64, "timeouts nanoseconds_waited leased peak_leased leased_bytes"),
        ("peak_leased_bytes", c_int64),
    )


class DynamicOptions(Sized):
    _fields_ = (("device", c_char_p), ("budget", c_void_p), ("alignment", c_int64))


class OptimizerConfig(Sized):
    _fields_ = (
        ("disable_pooling", c_int64),
        *_all(Int64s, "max_pool_bytes max_cached_per_size"),
        ("memory_pressure_threshold", POINTER(c_double)),
    )


class PoolStatistics(Sized):
    _fields_ = (
        *_all(c_int64, "total_allocations total_deallocations active_allocations current_bytes"),
        *_all(c_int64, "peak_bytes held_bytes cached_bytes cache_hits cache_misses idle_tensors"),
        *_all(c_double, "fragmentation_ratio mean_allocation_bytes"),
    )


class StateOptions(Sized):
    _fields_ = (("device", c_char_p), ("budget", c_void_p))


class SessionOptions(Sized):
    _fields_ = (
        ("threads", c_int64),
        ("device", c_char_p),
        ("arenas", c_void_p),
        ("arena_count", c_int64),
        ("budget", c_void_p),
        ("onnxruntime", c_char_p),
        ("onnxruntime_api", c_void_p),
        ("model_bytes", c_char_p),
        ("model_size", c_size_t),
        ("custom_op_libraries", POINTER(c_char_p)),
        ("custom_op_library_count", c_size_t),
        ("cuda_options", POINTER(c_char_p)),
        ("cuda_option_count", c_size_t),
        ("cuda_graphs", c_int64),
    )


class String(Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))


class Value(Structure):
    pass


Value._fields_ = (
    *_all(c_int64, "kind dtype"),
    ("shape", c_void_p),
    ("rank", c_int64),
    ("data", c_void_p),
    ("items", POINTER(Value)),
    ("item_count", c_size_t),
)


class Input(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("shape", c_char_p),
        *_all(c_int64, "rank dtype"),
    )


class RunOptions(Sized):
    _fields_ = (
        ("state", c_void_p),
        ("timeout_seconds", POINTER(c_double)),
        *_all(c_void_p, "cancellation stream"),
        ("output_place", c_int64),
    )


class SessionInfo(Sized):
    _fields_ = (
        ("inputs", POINTER(c_char_p)),
        ("input_count", c_int64),
        ("outputs", POINTER(c_char_p)),
        ("output_count", c_int64),
        ("outputs_beside_state", POINTER(c_char_p)),
        *_all(c_int64, "beside_state_count runs kernel_calls"),
        *_all(c_int64, "allocations_in_arena allocations_in_pool unbound_tensors"),
        *_all(c_int64, "graph_replays cuda_device"),
    )


class OrtArenaOptions(Sized):
    _fields_ = (("device", c_char_p), ("budget", c_void_p), ("arenas", c_int64))


class OrtArenaStats(Sized):
    _fields_ = (
        *_all(c_int64, "recordings replayed_runs runs_without_arena replayed_allocations"),
        *_all(c_int64, "unexpected_allocations trace_peak_bytes arena_bytes dynamic_bytes"),
        *_all(c_int64, "persistent_bytes rerecordings peak_leased_bytes"),
    )


class OrtFacts(Sized):
    _fields_ = (
        *_all(c_char_p, "model_path model_bytes"),
        ("model_size", c_size_t),
        *_all(c_char_p, "onnxruntime_version provider"),
        *_all(c_int64, "threads has_no_buffer_reuse"),
    )


class OrtModelInfo(Sized):
    _fields_ = (
        *_all(c_int64, "is_for_model has_no_buffer_reuse arena_bytes"),
        ("warnings", c_char_p),
    )
