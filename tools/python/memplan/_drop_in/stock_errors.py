"""ONNX Runtime's own exceptions, for the errors that it has given to the C library."""

from onnxruntime.capi import onnxruntime_pybind11_state as native

from .unplanned import UnplannedError

_BY_CODE = {
    "1": (native.Fail, "FAIL"),
    "2": (native.InvalidArgument, "INVALID_ARGUMENT"),
    "6": (native.RuntimeException, "RUNTIME_EXCEPTION"),
    "9": (native.NotImplemented, "NOT_IMPLEMENTED"),
}


class StockError(Exception):
    """It has the code, a space and the message."""

    def as_from_run(self) -> Exception:
        code, _, message = str(self).partition(" ")
        if code not in _BY_CODE:  # Stock answers some by changing its providers.
            return UnplannedError(message)
        kind, name = _BY_CODE[code]
        error: Exception = kind(f"[ONNXRuntimeError] : {code} : {name} : {message}")
        return error

    def as_from_binding(self) -> Exception:
        return RuntimeError("Error in execution: " + str(self).partition(" ")[2])
