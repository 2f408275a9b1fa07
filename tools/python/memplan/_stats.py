"""What each of the process's sessions has done, and holds."""

import ctypes
import dataclasses
import json

from ._native import read_integer


@dataclasses.dataclass(frozen=True)
class InferenceStats:
    runs: int
    stock_runs: int  # Those for which there is to be no plan.
    compilations: int
    stock_reason: str | None  # Why that was so for the first of them.
    peak_working_bytes: int = 0
    interim_runs: int = 0  # Those that were served while their plan was being compiled.
    runs_over_budget: int = 0  # Those that did not fit even alone.
    weight_bytes: int = 0
    model: str = ""
    is_open: bool = True


def stats() -> list[InferenceStats]:
    """Of every InferenceSession and Session that the process has opened, the oldest first."""
    text, length = ctypes.create_string_buffer(0), 0
    while length >= len(text):  # Other threads may add to it meanwhile.
        text = ctypes.create_string_buffer(2 * length + 1)
        length = read_integer("stats_as_json", text, ctypes.c_size_t(len(text)))
    return [InferenceStats(**session) for session in json.loads(text.value)["sessions"]]
