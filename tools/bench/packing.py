"""Benchmarks of the packer, beside OmniMalloc."""

import bisect
import csv
import random
from pathlib import Path

from harness import BIN, DATA, SCRATCH, measure, peers_python, table
from tilings import tiling_csv


def checked_height(path: Path) -> int:
    """The height of a written packing, after a sweep for overlaps."""
    events = []
    for row in csv.DictReader(path.read_text().splitlines()):
        span = int(row["offset"]), int(row["offset"]) + int(row["size"])
        events += [(int(row["lower"]), True, span), (int(row["upper"]), False, span)]
    live: list[tuple[int, int]] = []
    for _, starts, span in sorted(events):
        at = bisect.bisect_left(live, span)
        if not starts:
            del live[at]
        elif any(low < span[1] and span[0] < high for low, high in live[max(at - 1, 0) : at + 1]):
            raise ValueError(f"{path}: {span} overlaps a live buffer")
        else:
            live.insert(at, span)
    return max(span[1] for _, _, span in events)


def _compare(path: Path, seconds: float) -> list[object]:
    ours = measure(
        BIN / "memplan",
        "pack",
        path,
        "-o",
        SCRATCH / "packed.csv",
        "--json",
        f"--time-limit={seconds}",
    )
    height, bound = checked_height(SCRATCH / "packed.csv"), ours.json()["lower_bound_bytes"]
    peer = measure(
        peers_python(), Path(__file__).with_name("peers.py"), "omnimalloc", path, str(seconds)
    ).json()
    gaps = [
        "0" if size == bound else f"{100 * (size / bound - 1):.3f}%"
        for size in (height, peer["bytes"])
    ]
    return [
        path.stem,
        ours.json()["buffers"],
        height,
        gaps[0],
        ours.cpu_seconds,
        round(ours.peak_bytes / 1e6),
        gaps[1],
        peer["cpu_seconds"],
    ]


HEADER = [
    "Instance",
    "Buffers",
    "Bytes",
    "Gap",
    "CPU s",
    "MB",
    "OmniMalloc gap",
    "OmniMalloc CPU s",
]


def instances() -> None:
    paths = [
        path for path in sorted(DATA.glob("packing/*.csv")) if not path.name.startswith("peers")
    ]
    table(HEADER, (_compare(path, 10) for path in paths))


def tilings() -> None:
    rows = []
    for index in range(10):
        seed = random.randrange(1_000_000)
        path = SCRATCH / f"{('straight', 'pinwheel')[index % 2]}-{seed}.csv"
        path.write_text(tiling_csv(seed, 100 + index // 2 * 75, pinwheels=index % 2 == 1))
        rows.append(_compare(path, 3))
    table(HEADER, rows)
