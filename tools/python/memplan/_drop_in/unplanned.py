"""How each part says that stock ONNX Runtime must serve."""

import contextlib
from collections.abc import Callable, Iterator

from .._executable import MemplanError
from .._native import CancelledError


class UnplannedError(Exception):
    """No plan can serve the model, or this request. The message says why.

    `remember` is called once stock has served the request, and so has shown it to be a valid one.
    """

    def __init__(self, reason: object, remember: Callable[[], None] = lambda: None) -> None:
        super().__init__(str(reason))
        self.remember = remember


@contextlib.contextmanager
def unplanned_on_failure() -> Iterator[None]:
    try:
        yield
    except CancelledError:
        raise
    except (MemplanError, OSError) as error:
        # One without a number is not the system's, as a TimeoutError from a signal handler.
        if not isinstance(error, MemplanError) and error.errno is None:
            raise
        raise UnplannedError(error) from None
