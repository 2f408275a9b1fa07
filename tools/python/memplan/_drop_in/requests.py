"""A request's feeds: their shapes, and how `memplan compile` is given them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy
import onnxruntime

from .._values import onnx_type
from .cache import create_file

Shape = tuple[int, ...]
Shapes = tuple[tuple[str, Shape], ...]  # With each input's name.
Feeds = Mapping[str, Any]


def is_tensor(feed: Any) -> bool:
    """Whether a Session takes it just as ONNX Runtime would."""
    if type(feed) is numpy.ndarray:
        return True
    return isinstance(feed, onnxruntime.OrtValue) and feed.is_tensor()


def shape_of(feed: Any) -> Shape:
    return tuple(feed.shape()) if isinstance(feed, onnxruntime.OrtValue) else numpy.shape(feed)


def shapes_of(feeds: Feeds) -> Shapes:
    """A tiny streaming model pays for this on every call."""
    array = numpy.ndarray
    return tuple([(n, x.shape if type(x) is array else shape_of(x)) for n, x in feeds.items()])


def shapes_from_json(shapes: list[Any]) -> Shapes:
    return tuple((name, tuple(shape)) for name, shape in shapes)


def _varint(number: int) -> bytes:
    rest = number >> 7
    return bytes([number & 0x7F | 0x80]) + _varint(rest) if rest else bytes([number])


def write_request(feeds: Feeds, folder: Path) -> None:
    """As TensorProtos. The package does not depend on onnx, so it writes their four fields."""
    dims, data_type, name_field, raw_data = b"\x08", b"\x10", b"\x42", b"\x4a"
    folder.mkdir(0o700)
    for number, (name, feed) in enumerate(feeds.items()):
        array = numpy.asarray(feed if type(feed) is numpy.ndarray else feed.numpy(), order="C")
        with create_file(folder / f"input_{number}.pb") as file:
            file.writelines(dims + _varint(size) for size in array.shape)
            file.write(data_type + _varint(onnx_type(array.dtype)[0]))
            file.write(name_field + _varint(len(name.encode())) + name.encode())
            file.write(raw_data + _varint(array.nbytes))
            file.write(array.reshape(-1).view(numpy.uint8))
