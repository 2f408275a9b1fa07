"""Real models through Session and OrtArena, beside stock ONNX Runtime."""

import random
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import made_up
import memplan
import numpy as np
import server
from harness import MIB, ROOT, models, table
from huggingface_hub import hf_hub_download

Ranges = Mapping[str, tuple[int, int]]

MINILM_RANGES = {"batch_size": (1, 16), "sequence_length": (1, 256)}
CORPUS_RANGES = {
    "bert_base": {"batch": (1, 4), "seq": (1, 256)},
    "efficientnet_b0": {"batch": (1, 8)},
    "resnet50": {"batch": (1, 8)},
    "whisper_tiny_encoder": {"batch": (1, 2)},
}


def minilm() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def _subjects() -> Iterator[tuple[str, Path, Ranges, int]]:
    for threads in (1, 2):
        yield "all-MiniLM-L6-v2", minilm(), MINILM_RANGES, threads
    for model in models():
        if model.name in CORPUS_RANGES:
            yield model.name, made_up.with_weights(model.path), CORPUS_RANGES[model.name], 1


def _mixed_sizes(ranges: Ranges, count: int) -> list[Mapping[str, int]]:
    draw = random.Random(0).randint
    sizes = [{name: draw(*ends) for name, ends in ranges.items()} for _ in range(count - 2)]
    return [*sizes, *({name: ends[end] for name, ends in ranges.items()} for end in (1, 0))]


def _export(model: Path, ranges: Ranges, threads: int) -> None:
    memplan.plan(server.optimize(model), dims=ranges, allow="all").save(server.PLAN)
    recording = memplan.record(model, dims=ranges, session_options=server.options(threads))
    recording.save(server.RECORDING)


def race(servers: list[server.Server], requests: list[made_up.Feeds], rounds: int) -> list[float]:
    """Each server's time over the first one's: the geometric mean of the requests' best."""
    seconds = [
        [[each.seconds_for(feeds) for each in servers] for feeds in requests] for _ in range(rounds)
    ]
    best = np.min(seconds, axis=0)
    return [geometric_mean(column / best[:, 0]) for column in best.T]


def servers() -> None:
    rows = []
    for name, model, ranges, threads in _subjects():
        _export(model, ranges, threads)
        running = [server.Server(way, model, threads) for way in server.WAYS]
        times = race(running, made_up.inputs(model, _mixed_sizes(ranges, 6)), rounds=3)
        # What a way holds after loading, beyond what the defaults do, counts against it.
        held = [each.stop() - min(each.loaded_bytes, running[0].loaded_bytes) for each in running]
        cells = [
            f"{size / MIB:.0f} ({size / held[0]:.2f}), {time:.2f}"
            for size, time in zip(held, times, strict=True)
        ]
        rows.append([name, threads, *cells])
    table(["Model: MiB (ratio), time ratio", "Threads", *server.WAYS], rows)


def small_requests() -> None:
    model, rows = minilm(), []
    for threads in (1, 2):
        _export(model, MINILM_RANGES, threads)
        running = [server.Server(way, model, threads) for way in server.WAYS]
        (feeds,) = made_up.inputs(model, [{"batch_size": 1, "sequence_length": 8}])
        # A turn of one request would find its weights out of the cache, unlike a busy server.
        seconds = [
            [min(each.seconds_for(feeds) for _ in range(10)) for each in running] for _ in range(50)
        ]
        best = np.min(seconds, axis=0)
        rows.append([threads, *best / best[0]])
        for each in running:
            each.stop()
    table(["Threads (time ratio at 1x8)", *server.WAYS], rows)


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
            (session, feeds) for feeds in made_up.inputs(path, _mixed_sizes(subjects[path], 50))
        ]

    def serve(seed: int) -> None:
        for session, feeds in random.Random(seed).choices(work, k=10_000 // 8):
            session.run(None, feeds)

    rows = []
    with ThreadPoolExecutor(8) as threads:
        for turn in range(1, 6):
            list(threads.map(serve, range(turn * 8, turn * 8 + 8)))
            rows.append([turn * 10_000, budget.held_bytes / MIB, server.resident_bytes() / MIB])
    table(["Requests", "Under the budget (MiB)", "Resident"], rows)
