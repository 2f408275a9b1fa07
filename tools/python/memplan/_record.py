"""Records stock ONNX Runtime's allocations at export."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _onnxruntime
from ._executable import MemplanError, argument, execute
from ._native import create
from ._ort_arena import (
    ModelSource,
    OrtArena,
    Providers,
    Recording,
    facts_of,
    first_provider,
    shapes_of,
    source_of,
)
from ._plan import Size, size_flags
from ._tensor import dtype_names


def _sizes(source: str | bytes, flags: list[str]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(source, bytes):
            Path(folder, "model.onnx").write_bytes(source)
            source = f"{folder}/model.onnx"
        return json.loads(execute("record", argument(source), "--sizes", *flags))


def _made_up(name: str, dtype: int, shape: list[int]) -> Any:
    """Valid as an index, a mask or a length."""
    import numpy

    kind = numpy.dtype(dtype_names()[dtype])
    if "mask" in name.lower() or "length" in name.lower():
        return numpy.ones(shape, kind)
    if kind.kind == "f":
        return numpy.random.default_rng(0).uniform(-1, 1, shape).astype(kind)
    return numpy.zeros(shape, kind)


def record(
    model: ModelSource,
    *,
    dims: Mapping[str, Size] | None = None,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    session_options: Any = None,
    providers: Providers = None,
) -> Recording:
    """Runs the model over its ranges. Give the options and providers that the server will."""
    source = source_of(model)
    sizes = _sizes(source, size_flags(dims, shapes))
    arena = OrtArena(
        device="cuda" if first_provider(providers) == "CUDAExecutionProvider" else "cpu"
    )
    recorded = create(
        "ort_model_start", arena._handle, facts_of(source, session_options, providers, False)
    )
    session = arena._open(
        _onnxruntime.module().InferenceSession, source, session_options, providers, False
    )
    try:
        for inputs in sizes:
            feeds = {each["name"]: _made_up(**each) for each in inputs}
            if inputs is sizes[0]:
                session.run(None, feeds)  # What it allocates only once is no part of a run.
            with create("ort_model_begin_recording", recorded, *shapes_of(feeds)):
                outputs = session.run(None, feeds)
            del outputs  # Only now, since a server keeps them beyond the run too.
    except Exception as error:  # ONNX Runtime's errors have no common base of their own.
        shown = ", ".join(f"{each['name']}={each['shape']}" for each in inputs)
        raise MemplanError(f"the model cannot be recorded at {shown}: {error}") from error
    finally:
        del session  # Before the arena.
    return Recording(recorded)
