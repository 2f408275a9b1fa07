"""The interval packer on its own."""

import csv
import json
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ._executable import execute


class Buffer(NamedTuple):
    """`size` bytes that are live on the half-open interval [lower, upper)."""

    lower: int
    upper: int
    size: int
    alignment: int = 1
    offset: int | None = None  # Set if the buffer may not move.


@dataclass(frozen=True)
class Packing:
    offsets: list[int]
    arena_bytes: int
    lower_bound_bytes: int
    optimal: bool


def pack(
    buffers: Iterable[Buffer | tuple[int, int, int]],
    *,
    capacity: int | str | None = None,
    time_limit: float | None = None,
    threads: int = 1,
) -> Packing:
    """Gives each buffer an offset so that no two live at once overlap."""
    options = {"capacity": capacity, "time-limit": time_limit, "threads": threads}
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "buffers.csv"), Path(folder, "packed.csv")
        with source.open("w", newline="") as file:
            rows = ((index, *Buffer(*buffer)) for index, buffer in enumerate(buffers))
            csv.writer(file).writerows([("id", *Buffer._fields), *rows])
        result = json.loads(execute("pack", str(source), "-o", str(target), "--json", *flags))
        offsets = [int(row["offset"]) for row in csv.DictReader(target.read_text().splitlines())]
    return Packing(offsets, result["arena_bytes"], result["lower_bound_bytes"], result["optimal"])
