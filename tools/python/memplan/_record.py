"""Records stock ONNX Runtime's allocations at export."""

import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _onnxruntime
from ._executable import MemplanError, argument, execute
from ._native import Handle, create
from ._ort_arena import (
    ModelSource,
    OrtArena,
    Providers,
    Recording,
    facts_of,
    is_on_cuda,
    source_of,
)
from ._ort_session import as_inputs, shapes_of, within_run
from ._options import Size, size_flags
from ._saving import Sources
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


def _record_one(recorded: Handle, session: Any, feeds: Mapping[str, Any], on_cuda: bool) -> None:
    """The outputs outlive each run here, as they do in a server."""
    inputs = as_inputs(shapes_of(feeds))
    within_run(("ort_model_begin_recording", recorded, *inputs), session.run, None, feeds)
    # On the host a binding changes nothing, and to a GPU only tensors of numbers can be bound.
    types = [each.type for each in (*session.get_inputs(), *session.get_outputs())]
    if not on_cuda or not all(t.startswith("tensor(") and "string" not in t for t in types):
        return
    binding = session.io_binding()
    for name, feed in feeds.items():
        binding.bind_cpu_input(name, feed)
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")
    begin = ("ort_model_begin_bound_recording", recorded, *inputs)
    within_run(begin, session.run_with_iobinding, binding)


def record(
    model: ModelSource,
    *,
    dims: Mapping[str, Size] | None = None,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    data: Iterable[Mapping[str, Any]] | None = None,
    session_options: Any = None,
    providers: Providers = None,
) -> Recording:
    """Runs the model over its ranges, or on the feeds in `data`.

    Give the options and providers that the server will.
    """
    if data is not None and (dims or shapes):
        raise MemplanError("give either data, or dims and shapes")
    source, on_cuda = source_of(model), is_on_cuda(providers)
    if data is None:
        sizes = _sizes(source, size_flags(dims, shapes))
        data = ({each["name"]: _made_up(**each) for each in inputs} for inputs in sizes)
    arena = OrtArena(device="cuda" if on_cuda else "cpu")
    recorded = create(
        "ort_model_start", arena._handle, facts_of(source, session_options, providers, False)
    )
    session = arena._open(
        _onnxruntime.module().InferenceSession, source, session_options, providers, False
    )
    is_warm = False
    try:
        for feeds in data:
            try:
                if not is_warm:
                    session.run(None, feeds)  # What it allocates only once is no part of a run.
                is_warm = True
                _record_one(recorded, session, feeds, on_cuda)
            except Exception as error:  # ONNX Runtime's errors have no common base of their own.
                shown = ", ".join(f"{name}={list(s)}" for name, s in shapes_of(feeds).items())
                raise MemplanError(f"the model cannot be recorded at {shown}: {error}") from error
    finally:
        del session  # Before the arena.
    if not is_warm:
        raise MemplanError("the data has no request")
    return Recording(recorded, Sources(model))
