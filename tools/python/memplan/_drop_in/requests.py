"""A request's feeds, and their shapes."""

from collections.abc import Mapping
from typing import Any

import numpy
import onnxruntime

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
