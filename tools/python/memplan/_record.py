"""Records stock ONNX Runtime's allocations at export.

The library chooses the sizes, makes up the inputs and leads the recording, as it does for
`memplan record`. Only the runs are made here, since the session must be Python's.
"""

import json
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p
from typing import Any

from . import _onnxruntime, _structs
from ._executable import MemplanError, execute
from ._native import Handle, call, create, from_text, int64s, text
from ._options import Size, size_flags
from ._ort_arena import OrtArena, Providers, Recording, facts_of, is_on_cuda
from ._ort_session import Shapes, as_inputs, shapes_of
from ._plan import ModelSource, model_file, source_of
from ._saving import Sources
from ._tensor import dtype_names

Feeds = Mapping[str, Any]


def _sizes(source: str | bytes, flags: list[str]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(execute("record", model_file(source, folder), "--sizes", *flags))


def _made_up(name: str, dtype: int, shape: list[int]) -> Any:
    import numpy

    array = numpy.empty(shape, dtype_names()[dtype])
    described = _structs.Input(text(name), None, *int64s(shape), dtype)
    call("make_up_input", byref(described), c_void_p(array.ctypes.data), c_size_t(array.nbytes))
    return array


def _can_bind(session: Any) -> bool:
    types = [each.type for each in (*session.get_inputs(), *session.get_outputs())]
    return all(kind.startswith("tensor(") and "string" not in kind for kind in types)


class _Runner:
    """Performs the steps that the library asks for."""

    def __init__(self, session: Any, feeds_of: Callable[[int], Feeds]) -> None:
        self._session, self._feeds_of = session, feeds_of
        self._outputs: Any = None  # They outlive each run here, as they do in a server.
        self._binding: Any = None
        self._message = b""
        self.interruption: BaseException | None = None

    def _perform(self, request: int, step: int) -> None:
        if step == _structs.ORT_RUN_BOUND:
            self._session.run_with_iobinding(self._binding)
            return
        self._outputs = self._binding = None
        if step == _structs.ORT_RUN:
            self._outputs = self._session.run(None, self._feeds_of(request))
            return
        self._binding = self._session.io_binding()
        for name, feed in self._feeds_of(request).items():
            self._binding.bind_cpu_input(name, feed)
        for output in self._session.get_outputs():
            self._binding.bind_output(output.name, "cuda")

    def __call__(self, context: None, request: int, step: int, error: Any) -> bool:
        try:
            self._perform(request, step)
        except Exception as failure:  # ONNX Runtime's errors have no common base of their own.
            self._message = error[0] = str(failure).encode(errors="replace")
            return False
        except BaseException as interruption:  # It cannot pass through C.
            self.interruption = interruption
            return False
        return True

    def close(self) -> None:
        """A traceback may keep this object, and these must go before the arena."""
        self._outputs = self._binding = self._session = None


def _lead(recorded: Handle, runner: _Runner, sizes: list[Shapes], **choices: bool) -> list[str]:
    """Returns warnings."""
    requests = (_structs.OrtRequest * len(sizes))()
    for request, shapes in zip(requests, sizes, strict=True):
        shown = ", ".join(f"{name}={list(shape)}" for name, shape in shapes.items())
        request.label = text(f"the run at {shown}" if shown else "the run with no inputs")
        request.inputs, request.input_count = as_inputs(shapes)
    given = _structs.OrtRequests(
        requests=requests, request_count=len(sizes), perform=_structs.OrtPerform(runner), **choices
    )
    lines = c_char_p()
    try:
        call("ort_model_record", recorded, byref(given), byref(lines))
    except MemplanError as error:
        raise runner.interruption or MemplanError(
            f"the model cannot be recorded: {error}"
        ) from None
    finally:
        runner.close()
    return from_text(lines.value or b"").splitlines()


def record(
    model: ModelSource,
    *,
    dims: Mapping[str, Size] | None = None,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    data: Iterable[Feeds] | None = None,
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
        inputs = _sizes(source, size_flags(dims, shapes))
        sizes: list[Shapes] = [{each["name"]: each["shape"] for each in one} for one in inputs]
    else:
        # A generator may refill one dict for every request.
        given = [dict(feeds) for feeds in ([data] if isinstance(data, Mapping) else data)]
        sizes = [shapes_of(feeds) for feeds in given]
    if not sizes:
        raise MemplanError("the data has no request")

    def feeds_of(request: int) -> Feeds:
        if data is not None:
            return given[request]
        return {each["name"]: _made_up(**each) for each in inputs[request]}

    arena = OrtArena(device="cuda" if on_cuda else "cpu")
    facts = facts_of(source, session_options, providers, False)
    recorded = create("ort_model_start", arena._handle, facts)
    stock = _onnxruntime.stock_classes().InferenceSession
    runner = _Runner(arena._open(stock, source, session_options, providers, False), feeds_of)
    # On the host a binding changes nothing.
    binds = on_cuda and _can_bind(runner._session)
    for warning in _lead(recorded, runner, sizes, are_made_up=data is None, binds=binds):
        warnings.warn(warning, stacklevel=2)
    return Recording(recorded, Sources(model))
