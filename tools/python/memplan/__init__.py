"""Plans the memory of static inference graphs ahead of time, and serves from the plans.

Planning runs the `memplan` executable that the wheel carries. Serving loads its C library, whose
dependencies are private, so it shares a process with any build of onnx, onnxruntime or torch.
"""

from ._arena import ArenaStats, DeviceMemoryPool, Node
from ._compile import Bill, compile
from ._executable import BudgetError, MemplanError
from ._leases import ArenaSet, ArenaSetStats, Lease
from ._native import CancelledError, MemoryBudget
from ._ort_arena import OrtArena, OrtArenaStats, Recording
from ._pack import Buffer, Packing, pack
from ._plan import Dim, Plan, Profile, Tensor, load, plan
from ._pools import (
    AdvancedMemoryPool,
    GlobalMemoryOptimizer,
    GpuMemoryPool,
    MemoryPool,
    NamedPoolStats,
    NamedTensorPool,
    PoolStatistics,
)
from ._record import record
from ._session import Cancellation, Session, SessionStats
from ._split import SplitRegion, SplitResult, split
from ._state import State, StateRun
from ._tensor import DeviceTensor

__all__ = [
    "AdvancedMemoryPool",
    "ArenaSet",
    "ArenaSetStats",
    "ArenaStats",
    "Bill",
    "BudgetError",
    "Buffer",
    "Cancellation",
    "CancelledError",
    "DeviceMemoryPool",
    "DeviceTensor",
    "Dim",
    "GlobalMemoryOptimizer",
    "GpuMemoryPool",
    "Lease",
    "MemoryBudget",
    "MemoryPool",
    "MemplanError",
    "NamedPoolStats",
    "NamedTensorPool",
    "Node",
    "OrtArena",
    "OrtArenaStats",
    "Packing",
    "Plan",
    "PoolStatistics",
    "Profile",
    "Recording",
    "Session",
    "SessionStats",
    "SplitRegion",
    "SplitResult",
    "State",
    "StateRun",
    "Tensor",
    "compile",
    "load",
    "pack",
    "plan",
    "record",
    "split",
]
