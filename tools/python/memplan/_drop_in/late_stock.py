"""The stock session of a model that plans serve. It is opened only for what they cannot."""

import ctypes
import os
import threading
import weakref
from typing import Any

from .._onnxruntime import stock_classes
from .served_model import ServedModel

_SECONDS_KEPT_FOR_ERRORS = 5  # So that a burst of wrong requests opens it once.


class LateStock:
    """A wrong request must get stock's own error. A session that has given only errors is closed
    again, since one such request should not cost a server the weights for good."""

    def __init__(self, model: ServedModel, has_fallback: bool) -> None:
        self._model, self._has_fallback = model, has_fallback
        self._session: Any = None
        self._is_needed = False
        self._locks: dict[int, threading.Lock] = {}  # A child of fork() needs one of its own.

    def open(self) -> Any:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if (session := self._session) is not None:
                return session
            model = self._model
            with model.for_stock() as source:
                session = self._session = stock_classes().InferenceSession(
                    source,
                    model.options,
                    model.settings.providers or None,
                    enable_fallback=self._has_fallback,
                )
        timer = threading.Timer(_SECONDS_KEPT_FOR_ERRORS, _close_if_unneeded, [weakref.ref(self)])
        timer.daemon = True
        timer.start()
        return session

    def keep(self, session: Any) -> None:
        self._is_needed, self._session = True, session


def _close_if_unneeded(reference: "weakref.ref[LateStock]") -> None:
    stock = reference()
    if stock is not None and not stock._is_needed:
        stock._session = None
        ctypes.CDLL(None).malloc_trim(0)
