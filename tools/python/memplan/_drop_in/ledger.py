"""A session's counts. The C library keeps them, unless memplan is off or lacks that."""

import contextlib
import logging
import os

from .. import _structs
from .._executable import MemplanError
from .._native import Handle, call, create, describe, from_text, text
from .._stats import InferenceStats

log = logging.getLogger("memplan")


def is_off() -> bool:
    return os.environ.get("MEMPLAN") == "off"


class Ledger:
    def __init__(self, path: str | None) -> None:
        self._name = path or "a model in memory"
        self._runs = 0
        self._reason: str | None = None
        self.handle: Handle | None = None
        with contextlib.suppress(OSError, MemplanError):
            if not is_off():
                self.handle = create("binding_open_ledger", path and text(path))

    def count_stock_run(self, reason: str) -> None:
        if self._reason is None and not self.stats().stock_runs and not is_off():
            log.warning(
                "memplan: stock ONNX Runtime serves a request to %s: %s", self._name, reason
            )
        self._runs, self._reason = self._runs + 1, self._reason or reason
        if self.handle is not None:
            call("binding_count_stock_run", self.handle, text(reason))

    def stats(self) -> InferenceStats:
        if self.handle is None:
            return InferenceStats(self._runs, self._runs, 0, self._reason, model=self._name)
        own = describe(_structs.InferenceInfo, "binding_describe_ledger", self.handle)
        return InferenceStats(
            own.runs,
            own.stock_runs,
            own.compilations,
            own.stock_reason.decode(errors="replace") if own.stock_runs else None,
            own.peak_working_bytes,
            own.interim_runs,
            own.runs_over_budget,
            own.weight_bytes,
            from_text(own.model),
        )
