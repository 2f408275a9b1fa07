"""The whole process that serves a real model, with memplan and with its rivals."""

import json
import random
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import made_up
import memplan
import numpy as np
import ways
from harness import DATA, MIB, ROOT, SCRATCH, table
from huggingface_hub import hf_hub_download
from server import EMPTY_CACHE, Server, peak_during, status_bytes

Ranges = Mapping[str, tuple[int, int]]

MINILM_RANGES = {"batch_size": (1, 16), "sequence_length": (1, 256)}
ROUNDS, REST_SECONDS = 3, 3


class Figures(NamedTuple):
    peak_mib: float
    rest_mib: float
    load_seconds: float
    time_ratio: float


def minilm(form: str = "model") -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{form}.onnx"))


def mixed_sizes(ranges: Ranges, count: int) -> list[Mapping[str, int]]:
    draw = random.Random(0).randint
    sizes = [{name: draw(*ends) for name, ends in ranges.items()} for _ in range(count - 2)]
    return [*sizes, *({name: ends[end] for name, ends in ranges.items()} for end in (1, 0))]


def export(model: Path, ranges: Ranges, threads: int, names: Sequence[str]) -> None:
    """Writes what those ways open."""
    (SCRATCH / ways.ORIGINAL).unlink(missing_ok=True)
    (SCRATCH / ways.ORIGINAL).symlink_to(model)
    fused = ways.save_prepacked(model, SCRATCH)
    memplan.compile(model, SCRATCH / ways.COMPILED, dims=ranges, threads=threads)
    if "InferenceSession" in names:  # Its second start is the one that is measured.
        first_start = Server("InferenceSession", threads)
        first_start.warm_up(made_up.inputs(model, mixed_sizes(ranges, 6)))
        first_start.stop()
    if "Session of a plan" in names:
        memplan.plan(fused, dims=ranges, allow="all").save(SCRATCH / ways.PLAN)
    if "OrtArena" in names:
        recording = memplan.record(model, dims=ranges, session_options=ways.options(threads))
        recording.save(SCRATCH / ways.RECORDING)


def race(names: Sequence[str], threads: int, requests: list[made_up.Feeds]) -> list[Figures]:
    """A time is over the first way's: the geometric mean of each request's best."""
    shutil.rmtree(EMPTY_CACHE, ignore_errors=True)
    servers = [Server(name, threads) for name in names]
    for each in servers:
        each.warm_up_watched(requests)
    seconds = [
        [[each.timed_turn(feeds) for each in servers] for feeds in requests] for _ in range(ROUNDS)
    ]
    best = np.min(seconds, axis=0)
    time.sleep(REST_SECONDS)
    figures = [
        Figures(
            each.private_peak / MIB,
            each.private_bytes() / MIB,
            each.load_seconds,
            geometric_mean(own / best[:, 0]),
        )
        for each, own in zip(servers, best.T, strict=True)
    ]
    for each in servers:
        each.stop()
    return figures


def _four_workers_mib(name: str, requests: list[made_up.Feeds]) -> float:
    shutil.rmtree(EMPTY_CACHE, ignore_errors=True)
    servers = [Server(name, 1) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        peak = peak_during(
            lambda: list(threads.map(lambda each: each.warm_up(requests), servers)),
            lambda: sum(each.proportional_bytes() for each in servers),
        )
    for each in servers:
        each.stop()
    return peak / MIB


def minilm_servers() -> None:
    model, names = minilm(), list(ways.WAYS)
    requests = made_up.inputs(model, mixed_sizes(MINILM_RANGES, 6))
    export(model, MINILM_RANGES, 1, names)
    alone = race(names, 1, requests)
    workers = [_four_workers_mib(name, requests) for name in names]
    export(model, MINILM_RANGES, 2, names)
    paired = race(names, 2, requests)
    header = ["Way", "Peak (MiB)", "At rest", "Four workers", "Load (s)", "Time"]
    table(
        [*header, "Two threads: peak", "Time"],
        (
            [name, *map(round, (*one[:2], four)), *one[2:], round(two.peak_mib), two.time_ratio]
            for name, one, four, two in zip(names, alone, workers, paired, strict=True)
        ),
    )


def corpus_servers() -> None:
    names = ["Defaults", "Tuned, by rows", "Compiled"]
    table(["Two threads: MiB at the peak / at rest, time", *names], _corpus_rows(names))


def _corpus_rows(names: Sequence[str]) -> Iterator[list[str]]:
    for listing in DATA.glob("corpus/serving.json"):
        for name, ranges in json.loads(listing.read_text()).items():
            if not all(isinstance(ends, list) for ends in ranges.values()):
                continue  # A decoder needs a conversation.
            model = made_up.with_weights(listing.with_name(f"{name}.onnx"))
            export(model, ranges, 2, names)
            figures = race(names, 2, made_up.inputs(model, mixed_sizes(ranges, 4)))
            cells = (f"{peak:.0f} / {rest:.0f}, {ratio:.2f}" for peak, rest, _, ratio in figures)
            yield [name, *cells]


def small_requests() -> None:
    model, names, rows = minilm(), ["Defaults", "Compiled", "InferenceSession"], []
    for threads in (1, 2):
        export(model, MINILM_RANGES, threads, names)
        running = [Server(name, threads) for name in names]
        (feeds,) = made_up.inputs(model, [{"batch_size": 1, "sequence_length": 8}])
        # A turn of one request would find its weights out of the cache, unlike a busy server.
        seconds = [[each.timed_turn(feeds, repeats=10) for each in running] for _ in range(50)]
        best = np.min(seconds, axis=0)
        rows.append([threads, *best / best[0]])
        for each in running:
            each.stop()
    table(["Threads (time ratio at 1x8)", *names], rows)


def session_soak() -> None:
    subjects: dict[Path, Ranges] = {
        ROOT / "models/transformer_encoder.onnx": {"batch": (1, 4), "seq": (1, 64)},
        ROOT / "models/residual_cnn.onnx": {"batch": (1, 4)},
    }
    plans = {path: memplan.plan(path, dims=dims, allow="all") for path, dims in subjects.items()}
    budget = memplan.MemoryBudget(16 * MIB)
    arenas = memplan.ArenaSet(list(plans.values()), device="cpu", budget=budget, features="all")
    work = []
    for path, plan in plans.items():
        session = memplan.Session(path, plan, threads=1, arenas=arenas)
        work += [
            (session, feeds) for feeds in made_up.inputs(path, mixed_sizes(subjects[path], 50))
        ]

    def serve(seed: int) -> None:
        for session, feeds in random.Random(seed).choices(work, k=10_000 // 8):
            session.run(None, feeds)

    rows = []
    with ThreadPoolExecutor(8) as threads:
        for turn in range(1, 6):
            list(threads.map(serve, range(turn * 8, turn * 8 + 8)))
            rows.append(
                [turn * 10_000, budget.held_bytes / MIB, status_bytes("self", "VmRSS") / MIB]
            )
    table(["Requests", "Under the budget (MiB)", "Resident"], rows)
