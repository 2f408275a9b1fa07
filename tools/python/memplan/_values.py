"""Between what Python users give and get, as ONNX Runtime has it, and the C interface's values."""

import ctypes
import functools
import importlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from . import _dlpack
from ._executable import MemplanError
from ._native import Stream, from_text
from ._structs import MAP, NONE, SEQUENCE, TENSOR, String, Value
from ._tensor import DeviceTensor, dtype_names

Array = numpy.ndarray[Any, Any]

STRING = 8

# ONNX's types that NumPy lacks, with their names in ml_dtypes and their widths in bits.
_NARROW_TYPES = {
    "bfloat16": ("bfloat16", 16),
    "float8e4m3fn": ("float8_e4m3fn", 8),
    "float8e4m3fnuz": ("float8_e4m3fnuz", 8),
    "float8e5m2": ("float8_e5m2", 8),
    "float8e5m2fnuz": ("float8_e5m2fnuz", 8),
    "float8e8m0": ("float8_e8m0fnu", 8),
    "float6e2m3": ("float6_e2m3fn", 6),
    "float6e3m2": ("float6_e3m2fn", 6),
    "float4e2m1": ("float4_e2m1fn", 4),
    "int4": ("int4", 4),
    "uint4": ("uint4", 4),
    "int2": ("int2", 2),
    "uint2": ("uint2", 2),
}


@functools.cache
def _numpy_type(name: str) -> tuple[Any, int]:
    """The NumPy type for an ONNX type's name, and how many bits ONNX gives each element."""
    if name not in _NARROW_TYPES:
        kind = numpy.dtype(object if name == "string" else name)
        return kind, kind.itemsize * 8
    own_name, bits = _NARROW_TYPES[name]
    try:
        return numpy.dtype(getattr(importlib.import_module("ml_dtypes"), own_name)), bits
    except (ModuleNotFoundError, AttributeError):
        raise MemplanError(f"it is {name}, which NumPy lacks; install ml_dtypes") from None


def element_bits(dtype: int) -> int:
    name = dtype_names()[dtype]
    return _NARROW_TYPES[name][1] if name in _NARROW_TYPES else _numpy_type(name)[1]


@functools.cache
def onnx_type(kind: Any) -> tuple[int, int]:
    """The reverse: ONNX's number for a NumPy type, and its bits."""
    if kind.kind in "OUS":
        return STRING, 0
    narrow = {own_name: (name, bits) for name, (own_name, bits) in _NARROW_TYPES.items()}
    name, bits = narrow.get(str(kind), (str(kind), kind.itemsize * 8))
    if name not in dtype_names():
        raise MemplanError(f"it is {kind}, which ONNX lacks")
    return dtype_names().index(name), bits


def _pack(array: Array, bits: int) -> Array:
    """NumPy has a byte for each element under 8 bits, and ONNX packs them from the low bits up."""
    elements = array.reshape(-1, 1).view(numpy.uint8)
    spread = numpy.unpackbits(elements, axis=1, count=bits, bitorder="little")
    return numpy.packbits(spread, bitorder="little")


def _unpack(packed: Array, bits: int, count: int) -> Array:
    spread = numpy.unpackbits(packed, count=count * bits, bitorder="little")
    return numpy.packbits(spread.reshape(count, bits), axis=1, bitorder="little")


class Feeds:
    """Describes inputs for C, and keeps alive all that the descriptions point to."""

    def __init__(self, stream: Stream, takes_gpu_tensors: bool) -> None:
        self._stream, self._takes_gpu_tensors = stream, takes_gpu_tensors
        self._owners: list[object] = []
        self.has_gpu_tensor = False

    def describe(self, feed: Any, wanted: str) -> Value:
        """`wanted` is the model's type, such as "seq(tensor(float32))"."""
        kind, _, inner = wanted[:-1].partition("(")
        if type(feed) is numpy.ndarray and kind != "optional":
            return self._array(feed)
        if feed is None:
            return Value(NONE)
        if kind == "optional":
            return self.describe(feed, inner)
        if kind == "seq" and isinstance(feed, list | tuple):
            return self._collection(SEQUENCE, [self._member(item, inner) for item in feed])
        if isinstance(feed, Mapping):
            key, _, value = inner.partition(",") if kind == "map" else ("", "", "")
            keys = self._member(list(feed), f"tensor({key})")
            return self._collection(MAP, [keys, self._member(list(feed.values()), value)])
        if on_gpu := _dlpack.borrow_gpu_tensor(feed, self._stream):
            return self._gpu_tensor(on_gpu)
        return self._array(self._as_array(feed, inner if kind == "tensor" else ""))

    def _member(self, feed: Any, wanted: str) -> Value:
        takes_gpu_tensors, self._takes_gpu_tensors = self._takes_gpu_tensors, False
        value = self.describe(feed, wanted)
        self._takes_gpu_tensors = takes_gpu_tensors
        return value

    @staticmethod
    def _as_array(feed: Any, element: str) -> Array:
        """As in ONNX Runtime, Python's numbers take the model's type, and arrays keep theirs."""
        if hasattr(feed, "is_tensor") and hasattr(feed, "numpy"):  # An OrtValue.
            feed = feed.numpy()
        if isinstance(feed, DeviceTensor):
            feed = to_array(feed)
        is_plain = isinstance(feed, list | tuple | int | float | str | bytes)
        try:
            return numpy.asarray(feed, _numpy_type(element)[0] if is_plain and element else None)
        except (TypeError, ValueError, OverflowError) as error:
            raise MemplanError(f"it cannot be made a tensor({element}): {error}") from None

    def _tensor(self, dtype: int, shape: Sequence[int], address: int, owner: object) -> Value:
        dims = (ctypes.c_int64 * len(shape))(*shape)
        self._owners.append((dims, owner))
        return Value(TENSOR, dtype, dims, len(shape), address)

    def _array(self, array: Array) -> Value:
        dtype, bits = onnx_type(array.dtype)
        if dtype == STRING:
            return self._strings(array)
        is_usable = array.flags.c_contiguous and array.flags.aligned
        dense = array if is_usable else array.copy(order="C")
        dense = _pack(dense, bits) if bits < 8 else dense
        return self._tensor(dtype, array.shape, dense.ctypes.data, dense)

    def _strings(self, array: Array) -> Value:
        texts = [
            item if isinstance(item, bytes) else str(item).encode(errors="surrogateescape")
            for item in array.flat
        ]
        strings = (String * len(texts))(*map(String, texts, map(len, texts)))
        return self._tensor(STRING, array.shape, ctypes.addressof(strings), (texts, strings))

    def _gpu_tensor(self, tensor: _dlpack.GpuTensor) -> Value:
        if not self._takes_gpu_tensors:
            raise MemplanError("it is on a GPU, and must be on the host here")
        self.has_gpu_tensor = True
        return self._tensor(tensor.dtype, tensor.shape, tensor.address, tensor.owner)

    def _collection(self, kind: int, items: list[Value]) -> Value:
        array = (Value * len(items))(*items)
        self._owners.append(array)
        return Value(kind, items=array, item_count=len(items))


class _Memory:
    """Gives NumPy a writable view, which DLPack does only in its newer versions."""

    def __init__(self, address: int, shape: tuple[int, ...], typestr: str, owner: object) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": typestr,
            "data": (address, False),
        }


def to_python(value: Value, owner: object) -> Any:
    """For a value on the host. Arrays of numbers are views, which keep `owner` alive."""
    if value.kind == TENSOR:
        return _to_array(value, owner)
    items = [to_python(item, owner) for item in value.items[: value.item_count]]
    if value.kind == MAP:
        return dict(zip(items[0].tolist(), items[1].tolist(), strict=True))
    return items if value.kind == SEQUENCE else None


def to_array(tensor: DeviceTensor) -> Array:
    """For a tensor on the host."""
    info = tensor._info
    return _to_array(Value(TENSOR, info.dtype, info.shape, info.rank, info.data), tensor)


def _to_text(string: String) -> str:
    """Reading the field `data` would look for a null character."""
    address = ctypes.c_void_p.from_buffer(string, String.data.offset)
    return from_text(ctypes.string_at(address, string.size))


def _to_array(value: Value, owner: object) -> Array:
    shape = tuple(value.shape[: value.rank])
    name, count = dtype_names()[value.dtype], math.prod(shape)
    kind, bits = _numpy_type(name)
    if count == 0:
        return numpy.empty(shape, kind)
    if value.dtype == STRING:
        strings = (String * count).from_address(value.data)
        return numpy.array([_to_text(string) for string in strings], object).reshape(shape)
    if name not in _NARROW_TYPES:
        return numpy.asarray(_Memory(value.data, shape, kind.str, owner))
    packed = numpy.asarray(_Memory(value.data, ((count * bits + 7) // 8,), "|u1", owner))
    elements: Array = (_unpack(packed, bits, count) if bits < 8 else packed).view(kind)
    return elements.reshape(shape)
