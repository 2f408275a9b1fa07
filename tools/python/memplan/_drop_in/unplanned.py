"""How each part says that stock ONNX Runtime must serve."""

from collections.abc import Callable


class UnplannedError(Exception):
    """No plan can serve the model, or this request. The message says why.

    `remember` is called once stock has served the request, and so has shown it to be a valid one.
    """

    def __init__(self, reason: object, remember: Callable[[], None] = lambda: None) -> None:
        super().__init__(str(reason).removeprefix("error: "))
        self.remember = remember
