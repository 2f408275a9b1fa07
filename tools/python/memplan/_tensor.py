"""Tensors in an arena or a pool, and their way into array libraries."""

import functools
import itertools
from ctypes import byref, c_bool, c_char_p, c_void_p
from typing import Any

from . import _structs
from ._executable import MemplanError
from ._native import Handle, Stream, bridge, call, describe, function, stream_pointer

# A name such as "float32", ONNX's enum, or a dtype of NumPy, CuPy or PyTorch.
DType = Any

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


@functools.cache
def dtype_names() -> list[str]:
    names = map(function("dtype_name", c_char_p), itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


def dtype_number(dtype: DType) -> int:
    names = dtype_names()
    if isinstance(dtype, int) and 0 < dtype < len(names):
        return dtype
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.").replace("_", "")
    if name not in names[1:]:
        raise MemplanError(f"{dtype!r} is not an element type; there are {', '.join(names[1:])}")
    return names.index(name)


class DeviceTensor:
    """Dense, row-major memory. It and every array made from it keep that memory alive.

    Pass it to `from_dlpack` of NumPy, PyTorch or CuPy for a writable view.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    @functools.cached_property
    def _info(self) -> Any:
        return describe(_structs.TensorInfo, "tensor_describe", self._handle)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._info.shape[: self._info.rank])

    @property
    def dtype(self) -> str:
        return dtype_names()[int(self._info.dtype)]

    @property
    def nbytes(self) -> int:
        return int(self._info.bytes)

    @property
    def address(self) -> int:
        return self._info.data or 0

    @property
    def device(self) -> str:
        return "cpu" if self._info.cuda_device < 0 else f"cuda:{self._info.cuda_device}"

    def hold_until_done(self, stream: Stream) -> None:
        """Keeps the memory until the work now queued on `stream` has run."""
        call("tensor_hold_until_done", self._handle, stream_pointer(stream))

    def __dlpack_device__(self) -> tuple[int, int]:
        ordinal = self._info.cuda_device
        return (_DLPACK_CPU, 0) if ordinal < 0 else (_DLPACK_CUDA, ordinal)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy:
            raise BufferError("memplan exports views; copy the array afterwards")
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"the tensor is on {self.device}, and is never copied")
        managed = c_void_p()
        try:
            call("tensor_to_dlpack", self._handle, stream_pointer(stream), byref(managed))
        except MemplanError as error:
            raise BufferError(error) from None
        is_versioned = max_version is not None and max_version[0] >= 1
        return bridge().memplan_python_capsule(managed, c_bool(is_versioned))

    def __repr__(self) -> str:
        return f"<memplan.DeviceTensor {self.dtype}{list(self.shape)} on {self.device}>"
