"""One planned arena."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from ctypes import byref, c_int64
from dataclasses import dataclass
from typing import Any, Literal

from . import _native, _structs
from ._executable import MemplanError, PathLike
from ._native import Handle, MemoryBudget, Stream, call, create, describe, int64, stream_pointer
from ._plan import Plan
from ._tensor import DeviceTensor, DType, dtype_number

Action = Literal["run", "skip", "folded"]
Placement = Literal["arena", "external", "constant", "dynamic"]
_ACTIONS: tuple[Action, ...] = ("run", "skip", "folded")
_PLACEMENTS: tuple[Placement, ...] = ("arena", "external", "constant", "dynamic")
_PLANNED_SHAPE = (None, c_int64(-1))
_END_OF_RUN = -1


@dataclass(frozen=True)
class Node:
    id: int  # Its index in the model file.
    name: str
    op: str
    inputs: list[str]  # An absent one is "".
    outputs: list[str]
    action: Action
    inputs_in_place: list[int]  # Indices of the Concat inputs that need no copy.


@dataclass(frozen=True)
class ArenaStats:
    arena_bytes: int
    fallback_allocations: int
    fallback_peak_bytes: int


def feature_list(features: str | Iterable[str]) -> bytes:
    return _native.text(features if isinstance(features, str) else ",".join(features))


class DeviceMemoryPool:
    """One allocation, laid out by a plan. `features` are those that the engine supports."""

    _handle: Handle | None

    def __init__(
        self,
        plan: Plan | PathLike,
        device: str = "cuda",
        features: str | Iterable[str] = (),
        *,
        budget: MemoryBudget | None = None,
        expected_fingerprint: str | None = None,
        checked: bool = False,
    ) -> None:
        fingerprint = 0 if expected_fingerprint is None else int(expected_fingerprint, 16)
        if expected_fingerprint is not None and fingerprint == 0:  # To C, that means no check.
            raise MemplanError("no plan has the fingerprint 0")
        options = _structs.PoolOptions(
            device=_native.text(device),
            features=feature_list(features),
            budget=_native.budget_pointer(budget),
            expected_fingerprint=fingerprint,
            checked=checked,
        )
        self._handle = create("pool_from_plan", _native.load_plan(plan), byref(options))

    @property
    def _open(self) -> Handle:
        if (handle := self._handle) is None:
            raise MemplanError("the pool's lease has been released")
        return handle

    @functools.cached_property
    def _plan(self) -> Handle:
        return create("pool_plan", self._open)

    def _id(self, name: str) -> c_int64:
        return c_int64(_native.read_integer("plan_find", self._plan, _native.text(name)))

    def _slot(self, tensor: c_int64) -> Any:
        return describe(_structs.SlotInfo, "plan_slot", self._plan, tensor)

    def _names(self, tensors: Iterable[int]) -> list[str]:
        return [_native.from_text(self._slot(c_int64(i)).name) if i >= 0 else "" for i in tensors]

    def _node(self, node: int) -> Node:
        info = describe(_structs.NodeInfo, "plan_node", self._plan, int64(node))
        return Node(
            node,
            _native.from_text(info.name),
            _native.from_text(info.op),
            self._names(info.inputs[: info.input_count]),
            self._names(info.outputs[: info.output_count]),
            _ACTIONS[info.action],
            info.inputs_in_place[: info.in_place_count],
        )

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """In the order to run them."""
        info = describe(_structs.PlanInfo, "plan_describe", self._plan)
        return [self._node(node) for node in info.order[: info.node_count]]

    def for_dims(self, dims: Mapping[str, int]) -> "DeviceMemoryPool":
        """The same arena under the smallest profile that contains the sizes."""
        return _native.wrap(
            DeviceMemoryPool, create("pool_for_dims", self._open, *_native.dim_sizes(dims))
        )

    def tensor(
        self,
        name: str,
        shape: Sequence[int] | None = None,
        dtype: DType = None,
        stream: Stream = None,
    ) -> DeviceTensor:
        """A view in the arena, or fallback memory if the tensor is dynamic.

        By default it has the planned type and shape: the largest, or in a lease by size the
        request's.
        """
        number = 0 if dtype is None else dtype_number(dtype)
        dims = _PLANNED_SHAPE if shape is None else _native.int64s(shape)
        arguments = self._id(name), number, *dims, stream_pointer(stream)
        return DeviceTensor(create("pool_tensor", self._open, *arguments))

    def tensor_for_node(
        self,
        node: int,
        output: int = 0,
        shape: Sequence[int] | None = None,
        dtype: DType = None,
        stream: Stream = None,
    ) -> DeviceTensor:
        outputs = self._node(node).outputs
        if not 0 <= output < len(outputs) or not outputs[output]:
            raise MemplanError(f"node {node} has no output {output}")
        return self.tensor(outputs[output], shape, dtype, stream)

    def workspace_for_node(self, node: int) -> DeviceTensor:
        return DeviceTensor(create("pool_workspace_for_node", self._open, int64(node)))

    def placement(self, name: str) -> Placement:
        return _PLACEMENTS[int(self._slot(self._id(name)).placement)]

    def values(self, name: str) -> list[int] | None:
        """In a lease by size, the contents of shape arithmetic, so that its node need not run."""
        tensor = self._id(name)
        count = self._slot(tensor).value_count
        if count < 0:
            return None
        values = (c_int64 * count)()
        call("plan_values", self._plan, tensor, values, c_int64(count))
        return list(values)

    def begin_step(self, node: int, stream: Stream = None) -> None:
        """For checked mode: before each node."""
        call("pool_begin_step", self._open, int64(node), stream_pointer(stream))

    def end_run(self, stream: Stream = None) -> None:
        self.begin_step(_END_OF_RUN, stream)

    def hold_until_done(self, stream: Stream) -> None:
        call("pool_hold_until_done", self._open, stream_pointer(stream))

    def stats(self) -> ArenaStats:
        return _native.record(ArenaStats, describe(_structs.ArenaStats, "pool_stats", self._open))
