"""Benchmarks of the planner: arena sizes, speed, and scale."""

import csv
import json
from pathlib import Path
from statistics import geometric_mean

import onnx
from harness import BIN, DATA, MIB, SCRATCH, Model, measure, models, peers_python, table

# What onnxsim shares by default, beyond memplan's standard lists.
GELU_IN_PLACE = {"allow_lists": {"inplace": {"add": ["Gelu"]}}}
WIDE_RANGES = {
    "batch": "1..64",
    "seq": "1..4096",
    "past": "0..4096",
    "total": "past+seq",
    "height": "32..2048",
    "width": "32..2048",
}


def sizes() -> None:
    baselines = DATA / "corpus/baselines.csv"
    lines = baselines.read_text().splitlines() if baselines.exists() else []
    ort = {row["model"]: int(row["ort_pattern_bytes"]) for row in csv.DictReader(lines)}
    (SCRATCH / "gelu.json").write_text(json.dumps(GELU_IN_PLACE))
    rows, ratios = [], []
    for model in models():
        default, shared, folded = (
            model.plan("--outputs=external", "--json", f"--allow={allow}").json()["profiles"][0]
            for allow in ("none", "views,inplace,inplace-norm,concat,reorder", "all")
        )
        alike = model.plan(
            "--inputs=arena",
            "--align=1",
            "--allow=views,inplace",
            f"--engine={SCRATCH}/gelu.json",
            "--json",
        )
        (SCRATCH / "plan.json").write_text(alike.output)
        peer = measure(
            peers_python(),
            Path(__file__).with_name("peers.py"),
            "onnxsim",
            model.path,
            SCRATCH / "plan.json",
        ).json()
        ours = [profile["arena_bytes"] for profile in (default, shared, folded)]
        block = ort.get(model.path.name)
        ratios += [[size / block for size in ours]] if block else []
        rows.append(
            [
                model.name,
                default["no_reuse_bytes"] / MIB,
                block / MIB if block else "",
                ours[0] / MIB,
                ours[1] / MIB,
                f"{ours[2] / MIB:.2f}"
                + (
                    f" + {folded['folded_bytes'] / MIB:.0f}" if folded["folded_bytes"] > MIB else ""
                ),
                f"{peer['bytes'] / MIB:.2f}" + "*" * bool(peer["unplanned"]),
                f"{alike.json()['arena_bytes'] / MIB:.2f}"
                + " (larger)" * (alike.json()["arena_bytes"] > peer["bytes"]),
            ]
        )
    means = [f"{geometric_mean(column):.3f}" for column in zip(*ratios, strict=True)]
    rows += [["geometric mean", "", "1", *means, "", ""]] if means else []
    table(
        [
            "Model (MiB)",
            "No reuse",
            "ONNX Runtime",
            "Default",
            "All but fold",
            "All + folded",
            "onnxsim",
            "Ours, as onnxsim",
        ],
        rows,
    )


def speed() -> None:
    rows = []
    for model in models():
        rounds = [
            (measure(BIN / "onnx_baseline", model.path).seconds, model.plan().seconds)
            for _ in range(7)
        ]
        baseline, ours = map(min, zip(*rounds, strict=True))
        rows.append(
            [
                model.name,
                baseline * 1000,
                ours * 1000,
                ours / baseline,
                model.plan("--allow=all").seconds,
            ]
        )
    table(["Model", "Parse + InferShapes (ms)", "plan (ms)", "Ratio", "--allow all (s)"], rows)


def ranges() -> None:
    rows = []
    for model in models():
        if not model.dims:
            continue
        ranged = Model(model.path, {name: WIDE_RANGES[name] for name in model.dims})
        if model.name.startswith(("bert", "gpt2")):  # Their position tables end there.
            ranged = Model(model.path, {**ranged.dims, "seq": "1..512"})
        runs = [ranged.plan(f"--allow={allow}", "--json") for allow in ("none", "all")]
        is_proved = all(run.json()["profiles"][0]["proved"] for run in runs)
        seconds = [run.seconds for run in runs]
        rows.append(
            [model.name, " ".join(ranged.bindings()), *seconds, "yes" if is_proved else "no"]
        )
    table(["Model", "Ranges", "plan (s)", "--allow all (s)", "Proved"], rows)


def _residual_chain(nodes: int, weight_floats: int = 0) -> Model:
    make = onnx.helper
    steps = []
    for i in range(nodes // 4):
        steps += [
            make.make_node("Shape", [f"x{i}"], [f"s{i}"]),
            make.make_node("Relu", [f"x{i}"], [f"r{i}"]),
            make.make_node("Reshape", [f"r{i}", f"s{i}"], [f"v{i}"]),
            make.make_node("Add", [f"x{i}", f"v{i}"], [f"x{i + 1}"]),
        ]
    ends = [[make.make_tensor_value_info(f"x{i}", 1, [8, 64])] for i in (0, nodes // 4)]
    model = make.make_model(make.make_graph(steps, "chain", ends[0], ends[1]))
    for i in range(weight_floats // MIB):
        model.graph.initializer.add(name=f"w{i}", data_type=1, dims=[MIB], raw_data=bytes(4 * MIB))
    onnx.save(model, SCRATCH / "chain.onnx")
    return Model(SCRATCH / "chain.onnx", {})


def scale() -> None:
    rows = []
    for nodes, weights in ((20_000, 0), (200_000, 0), (1000, 375_000_000)):
        model = _residual_chain(nodes, weights)
        best = min((model.plan() for _ in range(3)), key=lambda run: run.seconds)
        rows.append([nodes, model.path.stat().st_size / 1e6, best.seconds, best.peak_bytes / 1e6])
        model.path.unlink()
    table(["Nodes", "File (MB)", "Seconds", "Peak memory (MB)"], rows)
