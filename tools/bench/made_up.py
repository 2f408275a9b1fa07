"""Weights and inputs for models that come without them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from harness import SCRATCH

Feeds = dict[str, Any]


def _fill(graph: onnx.GraphProto, random: np.random.Generator) -> None:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for attribute in attributes:
        if attribute.HasField("g"):
            _fill(attribute.g, random)
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        values = random.random(tuple(tensor.dims), np.float32)
        # A vector may be a variance. The rest is scaled so that activations stay ordinary numbers,
        # which are faster than subnormal ones.
        if dtype.kind == "f" and values.ndim > 1:
            fan_in = max(values.shape) if values.ndim == 2 else values[0].size
            values = (values - 0.5) * (12 / fan_in) ** 0.5
        tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype(dtype), tensor.name))


def with_weights(path: Path) -> Path:
    """A copy of the model that has seeded values in place of external ones."""
    model = onnx.load(path, load_external_data=False)
    _fill(model.graph, np.random.default_rng(0))
    onnx.save(model, SCRATCH / "weighted.onnx")
    return SCRATCH / "weighted.onnx"


def inputs(path: Path, points: list[Mapping[str, int]]) -> list[Feeds]:
    graph, random = onnx.load(path, load_external_data=False).graph, np.random.default_rng(0)
    weights = {tensor.name for tensor in graph.initializer}

    def make(kind: onnx.TypeProto.Tensor, sizes: Mapping[str, int]) -> Any:
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        return (random.random(shape) if dtype.kind == "f" else np.ones(shape)).astype(dtype)

    fed = [value for value in graph.input if value.name not in weights]
    return [{value.name: make(value.type.tensor_type, sizes) for value in fed} for sizes in points]
