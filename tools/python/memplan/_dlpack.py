"""Borrows another library's tensor on a GPU."""

import ctypes
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple

from ._executable import MemplanError
from ._native import Stream, stream_pointer
from ._tensor import dtype_number

_CUDA, _CUDA_MANAGED = 2, 13
_TYPES_BY_WIDTH = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_OTHER_TYPES = {
    6: "bool",
    10: "float8e4m3fn",
    11: "float8e4m3fnuz",
    12: "float8e5m2",
    13: "float8e5m2fnuz",
    14: "float8e8m0",
}

_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )

    def dtype(self) -> int:
        if self.lanes == 1 and self.code in _OTHER_TYPES:
            return dtype_number(_OTHER_TYPES[self.code])
        if self.lanes == 1 and self.code in _TYPES_BY_WIDTH and self.bits >= 8:
            return dtype_number(f"{_TYPES_BY_WIDTH[self.code]}{self.bits}")
        raise MemplanError(f"its DLPack type {self.code} of {self.bits} bits is not supported")

    def is_row_major(self) -> bool:
        shape, expected = self.shape[: self.ndim], 1
        if not self.strides or 0 in shape:
            return True
        for axis in reversed(range(self.ndim)):
            if shape[axis] > 1 and self.strides[axis] != expected:
                return False
            expected *= shape[axis]
        return True


class GpuTensor(NamedTuple):
    dtype: int
    shape: list[int]
    address: int
    owner: object


def borrow_gpu_tensor(feed: Any, stream: Stream) -> GpuTensor | None:
    """Nothing if it is not on a GPU. Its owner makes `stream` wait for the work that writes it."""
    if hasattr(feed, "device_name") and hasattr(feed, "data_ptr"):  # An OrtValue.
        is_on_gpu = feed.device_name() == "cuda"
        return (
            GpuTensor(feed.element_type(), feed.shape(), feed.data_ptr(), feed)
            if is_on_gpu
            else None
        )
    if not hasattr(feed, "__dlpack__") or feed.__dlpack_device__()[0] not in (_CUDA, _CUDA_MANAGED):
        return None
    # The capsule is never consumed, so dropping it gives the tensor back.
    capsule = feed.__dlpack__(stream=stream_pointer(stream or 0).value)
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    if not tensor.is_row_major():
        raise MemplanError("it is on a GPU and not contiguous; make it so first")
    address = (tensor.data or 0) + tensor.byte_offset
    return GpuTensor(tensor.dtype(), tensor.shape[: tensor.ndim], address, capsule)
