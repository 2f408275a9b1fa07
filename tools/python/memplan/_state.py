"""What a model carries from one run to the next."""

from collections.abc import Iterable, Mapping
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p
from typing import Any

from . import _native, _structs
from ._arena import DeviceMemoryPool
from ._executable import MemplanError, PathLike
from ._native import Handle, MemoryBudget, Stream, call, create
from ._plan import Plan
from ._tensor import DeviceTensor


class StateRun:
    """A context manager. Leaving it commits, unless by an exception.

    That leaves the state as it was, or unusable if an output shares the bytes of an input.
    """

    def __init__(self, handle: Handle, pool: DeviceMemoryPool) -> None:
        self._handle: Handle | None = handle
        self._pool = pool

    def tensor(self, name: str) -> DeviceTensor:
        """The input or the output of a pair, at the run's shape."""
        return DeviceTensor(create("state_run_tensor", self._running(), self._pool._id(name)))

    def set_length(self, name: str, tokens: int) -> None:
        """For an output whose length the data decides."""
        call("state_run_set_length", self._running(), self._pool._id(name), _native.int64(tokens))

    def _running(self) -> Handle:
        if (handle := self._handle) is None:
            raise MemplanError("the run has ended")
        return handle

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
        """A view of what the next run will read as that input, until the state next changes."""
        return DeviceTensor(create("state_tensor", self._handle, _native.text(name)))

    def arrays(self) -> dict[str, Any]:
        """Copies of all of those, as NumPy's. It is empty before the first run."""
        from . import _values  # Only this needs NumPy.

        count = c_size_t()
        call("state_arrays", self._handle, None, None, c_int64(0), byref(count))
        names, made = (c_char_p * count.value)(), (c_void_p * count.value)()
        call("state_arrays", self._handle, names, made, c_int64(len(made)), byref(count))
        tensors = [DeviceTensor(Handle(handle)) for handle in made[: count.value]]
        return {
            _native.from_text(name or b""): _values.to_array(tensor)
            for name, tensor in zip(names[: count.value], tensors, strict=True)
        }

    def load(self, arrays: Mapping[str, Any]) -> None:
        """Replaces the contents with copies of arrays such as arrays() gives."""
        from . import _values

        feeds, inputs = _values.Feeds(None, takes_gpu_tensors=self._info().cuda_device >= 0), []
        for name, array in arrays.items():
            value = feeds.describe(array, "")
            fields = value.data, value.shape, value.rank, value.dtype
            inputs.append(_structs.Input(_native.text(name), *fields))
        count = len(inputs)
        call("state_load", self._handle, (_structs.Input * count)(*inputs), c_int64(count))

    def copy(self) -> "State":
        """Another conversation that has been the same so far."""
        return _native.wrap(State, create("state_copy", self._handle))

    def __copy__(self) -> "State":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "State":
        return self.copy()

    def truncate(self, tokens: int) -> None:
        """Keeps the first `tokens`."""
        call("state_truncate", self._handle, _native.int64(tokens))

    def reorder(self, rows: Iterable[int], axis: int | None = None) -> None:
        """Row i of the batch becomes what row `rows[i]` was, as beam search needs."""
        if axis is not None and axis < 0:
            raise MemplanError(f"the axis cannot be {axis}")
        given = _native.int64(-1 if axis is None else axis)
        call("state_reorder", self._handle, *_native.int64s(rows), given)

    @property
    def nbytes(self) -> int:
        """What it holds now, as the budget counts it."""
        return int(self._info().held_bytes)

    def _info(self) -> Any:
        return _native.describe(_structs.StateInfo, "state_describe", self._handle)

    def reset(self) -> None:
        call("state_reset", self._handle)

    def begin_run(self, pool: DeviceMemoryPool, stream: Stream = None) -> StateRun:
        """For an engine of your own, with the pool of a lease by size."""
        handle = create("state_begin_run", self._handle, pool._plan, _native.stream_pointer(stream))
        return StateRun(handle, pool)
