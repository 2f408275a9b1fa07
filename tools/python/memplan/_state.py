"""What a model carries from one run to the next."""

from ctypes import byref, c_int64, c_size_t

from . import _native, _structs
from ._arena import DeviceMemoryPool
from ._executable import MemplanError, PathLike
from ._native import Handle, MemoryBudget, Stream, call, create
from ._plan import Plan
from ._tensor import DeviceTensor


class StateRun:
    """A context manager. Leaving it commits, unless by an exception, which breaks the state."""

    def __init__(self, handle: Handle, pool: DeviceMemoryPool) -> None:
        self._handle: Handle | None = handle
        self._pool = pool

    def tensor(self, name: str) -> DeviceTensor:
        """The input or the output of a pair, at the run's shape."""
        if (handle := self._handle) is None:
            raise MemplanError("the run has ended")
        return DeviceTensor(create("state_run_tensor", handle, self._pool._id(name)))

    def __enter__(self) -> "StateRun":
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            call("state_run_commit", self._handle)
        self._handle = None


class State:
    """One conversation's caches or recurrent state, for a plan made with `state`."""

    def __init__(
        self, plan: Plan | PathLike, device: str = "cuda", *, budget: MemoryBudget | None = None
    ) -> None:
        options = _structs.StateOptions(
            device=_native.text(device), budget=_native.budget_pointer(budget)
        )
        self._handle = create("state_create", _native.load_plan(plan), byref(options))

    def dims(self) -> dict[str, int]:
        """Those that the state decides for the next run. It raises if the state is full."""
        count = c_size_t()
        call("state_dims", self._handle, None, c_int64(0), byref(count))
        dims = (_structs.Dim * count.value)()
        call("state_dims", self._handle, dims, c_int64(len(dims)), byref(count))
        return {_native.from_text(dim.name): dim.size for dim in dims[: count.value]}

    def tensor(self, name: str) -> DeviceTensor:
        """A view of what the next run will read as that input; the run may overwrite it."""
        return DeviceTensor(create("state_tensor", self._handle, _native.text(name)))

    def reset(self) -> None:
        call("state_reset", self._handle)

    def begin_run(self, pool: DeviceMemoryPool, stream: Stream = None) -> StateRun:
        """For an engine of your own, with the pool of a lease by size."""
        handle = create("state_begin_run", self._handle, pool._plan, _native.stream_pointer(stream))
        return StateRun(handle, pool)
