"""What `memplan split` saves, and what it costs in time."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import made_up
import memplan
import numpy as np
import ways
from harness import BIN, MIB, SCRATCH, Measured, Model, measure, models, table
from server import Server

SPLIT = SCRATCH / "split.onnx"
LONG_PROMPT = {"batch": 1, "seq": 4096, "past": 0, "total": 4096}


def _split(model: Model) -> Measured:
    flags = [f"--dim={binding}" for binding in model.bindings()]
    flags += ["--allow=all", "--outputs=external", "--json"]
    return measure(BIN / "memplan", "split", model.path, "-o", SPLIT, *flags)


def _time_ratio(paths: list[Path], sizes: Mapping[str, int]) -> float:
    servers = []
    for path in paths:
        fused = ways.save_prepacked(path, SCRATCH)
        memplan.plan(fused, dims=sizes, allow="all", outputs="external").save(SCRATCH / ways.PLAN)
        servers.append(Server("Session of a plan", 1))
    (feeds,) = made_up.inputs(paths[0], [sizes])
    seconds = [[each.seconds_for(feeds) for each in servers] for _ in range(12)]
    for each in servers:
        each.stop()
    whole, split = np.min(seconds, axis=0)
    return float(split / whole)


def _recorded_bytes(path: Path, sizes: Mapping[str, int]) -> int:
    return memplan.record(path, dims=sizes, session_options=ways.options(1)).arena_bytes


def split() -> None:
    warnings.filterwarnings("ignore", ".*nchwc:ReorderInput")
    rows, ratios = [], []
    for model in models():
        weighted = replace(model, path=made_up.with_weights(model.path))
        sizes = {name: int(size) for name, size in model.dims.items()}
        done = _split(weighted)
        result = done.json()
        before, after = result["unsplit_arena_bytes"], result["arena_bytes"]
        paths = [weighted.path, SPLIT]
        stock = [_recorded_bytes(path, sizes) for path in paths]
        ratios.append([after / before, _time_ratio(paths, sizes), stock[1] / stock[0]])
        work = f"{result['extra_work']:.1%}"
        rows.append([model.name, before / MIB, after / MIB, *ratios[-1], work, done.seconds])
    means = [geometric_mean(column) for column in zip(*ratios, strict=True)]
    header = ["Model", "MiB before", "After", "Ratio", "Session's time", "OrtArena's bytes"]
    table([*header, "Extra work", "Seconds"], [*rows, ["geometric mean", "", "", *means, "", ""]])

    for model in models():
        if model.name == "llama_kv":
            result = _split(replace(model, dims=LONG_PROMPT)).json()
            before, after = result["unsplit_arena_bytes"], result["arena_bytes"]
            print(f"llama_kv at 4,096 tokens: {before / MIB:.0f} MiB, then {after / MIB:.0f}\n")
