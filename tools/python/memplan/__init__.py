"""Plans the memory of static inference graphs ahead of time.

A thin layer over the `memplan` executable that the wheel carries. It loads no native code, so it
shares a process with any build of onnx, onnxruntime or torch.
"""

from ._executable import BudgetError, MemplanError
from ._pack import Buffer, Packing, pack
from ._plan import Dim, Plan, Profile, Tensor, load, plan

__all__ = [
    "BudgetError",
    "Buffer",
    "Dim",
    "MemplanError",
    "Packing",
    "Plan",
    "Profile",
    "Tensor",
    "load",
    "pack",
    "plan",
]
