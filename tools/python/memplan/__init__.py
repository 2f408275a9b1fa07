"""Plans the memory of static inference graphs ahead of time, and serves from the plans.

Planning runs the `memplan` executable that the wheel carries. Serving loads its C library, whose
dependencies are private, so it shares a process with any build of onnx, onnxruntime or torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import _onnxruntime
from ._arena import ArenaStats, DeviceMemoryPool, Node
from ._compile import Bill, compile
from ._executable import BudgetError, MemplanError
from ._leases import ArenaSet, ArenaSetStats, Lease
from ._native import CancelledError, MemoryBudget
from ._ort_arena import OrtArena, OrtArenaStats, Recording
from ._pack import Buffer, Packing, pack
from ._plan import Dim, Plan, Profile, Stage, StreamedWeight, Tensor, load, plan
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
from ._running import Cancellation
from ._session import Session, SessionStats
from ._split import SplitRegion, SplitResult, split
from ._state import State, StateRun
from ._stats import InferenceStats, stats
from ._tensor import DeviceTensor

if TYPE_CHECKING:
    from ._drop_in.install import install as install
    from ._drop_in.session import InferenceSession as InferenceSession


def __getattr__(name: str) -> Any:
    """These need onnxruntime, which planning does not, so `import *` leaves them out too."""
    if name not in ("InferenceSession", "install"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _onnxruntime.module()
    module = "install" if name == "install" else "session"
    return getattr(importlib.import_module(f"._drop_in.{module}", __name__), name)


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
    "InferenceStats",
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
    "Stage",
    "State",
    "StateRun",
    "StreamedWeight",
    "Tensor",
    "compile",
    "load",
    "pack",
    "plan",
    "record",
    "split",
    "stats",
]
