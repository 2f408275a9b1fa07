"""How each part says that stock ONNX Runtime must serve."""


class UnplannedError(Exception):
    """No plan can serve the model, or this request. The message says why."""
