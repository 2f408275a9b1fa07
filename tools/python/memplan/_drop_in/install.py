"""Gives memplan's classes to code that asks for ONNX Runtime's."""

import sys

from onnxruntime.capi import onnxruntime_inference_collection as stock_classes

from .io_binding import IOBinding
from .session import InferenceSession


def install() -> None:
    """From here on, onnxruntime.InferenceSession is memplan's, also in modules that have imported
    it by that name. Sessions that exist already, and subclasses of the stock one, stay as they are.
    """
    for module_name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {}) if type(module) is type(sys) else {}
        if module_name.startswith(("memplan.", "onnxruntime.capi")):
            continue
        for own in (InferenceSession, IOBinding):
            if names.get(own.__name__) is getattr(stock_classes, own.__name__):
                names[own.__name__] = own
