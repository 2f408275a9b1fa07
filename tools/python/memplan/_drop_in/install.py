"""Gives memplan's classes to code that asks for ONNX Runtime's."""

import os
import sys
from pathlib import Path

from onnxruntime.capi import onnxruntime_inference_collection as stock_classes

from .._executable import MemplanError, PathLike
from .io_binding import IOBinding
from .session import InferenceSession, checked_size


def install(
    *,
    memory: float | str | None = None,
    compile: str | None = None,
    cache: PathLike | None = None,
    cache_models_from_memory: bool | None = None,
    stats: PathLike | None = None,
) -> None:
    """From here on, onnxruntime.InferenceSession is memplan's, also in modules that have imported
    it by that name. Sessions that exist already, and subclasses of the stock one, stay as they are.

    Each keyword sets the variable of its name, such as MEMPLAN_MEMORY, for sessions made later.
    """
    if compile not in (None, "background", "wait", "never"):
        raise MemplanError(f'compile={compile!r} is none of "background", "wait" and "never"')
    variables = {
        "MEMPLAN_MEMORY": None if memory is None else checked_size(memory),
        "MEMPLAN_COMPILE": compile,
        "MEMPLAN_CACHE": cache and Path(cache).absolute(),
        "MEMPLAN_CACHE_MODELS_FROM_MEMORY": None
        if cache_models_from_memory is None
        else int(cache_models_from_memory),
        "MEMPLAN_STATS": stats and Path(stats).absolute(),
    }
    os.environ.update({name: str(value) for name, value in variables.items() if value is not None})
    for module_name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {}) if type(module) is type(sys) else {}
        if module_name.startswith(("memplan.", "onnxruntime.capi")):
            continue
        for own in (InferenceSession, IOBinding):
            if names.get(own.__name__) is getattr(stock_classes, own.__name__):
                names[own.__name__] = own
