"""Benchmarks of the runtime: lookups, resolving and pools."""

import subprocess
import timeit
from dataclasses import replace
from statistics import geometric_mean
from typing import Any

import memplan
import numpy as np
from harness import BIN, MIB, Model, measure, models, table


def _runtime_bench(mode: str, model: Model) -> Any:
    model.plan()
    return measure(BIN / "runtime_bench", mode, model.plan_file).json()


def lookup() -> None:
    rows = []
    for model in models():
        ns = _runtime_bench("lookup", model)
        rows.append(
            [
                model.name,
                ns["malloc"],
                *(
                    f"{ns[kind]:.1f} ({ns[kind] / ns['malloc']:.2f}x)"
                    for kind in ("tensor", "address", "c")
                ),
            ]
        )
    table(["Model (ns)", "malloc + free", "tensor_for_node", "address_for_node", "From C"], rows)


def python_lookup() -> None:
    model = models()[0]
    model.plan()
    pool = memplan.DeviceMemoryPool(model.plan_file, "cpu")
    outputs = [name for node in pool.nodes for name in node.outputs if name]
    names = [name for name in outputs if pool.placement(name) == "arena"]
    kinds = [(tensor.shape, np.dtype(tensor.dtype)) for tensor in map(pool.tensor, names)]
    bodies = {
        "numpy.empty": lambda: [np.empty(shape, dtype).size for shape, dtype in kinds],
        "pool.tensor": lambda: [bool(pool.tensor(name)) for name in names],
        "with numpy.from_dlpack": lambda: [
            np.from_dlpack(pool.tensor(name)).size for name in names
        ],
    }
    rounds = [[timeit.timeit(body, number=5) for body in bodies.values()] for _ in range(30)]
    table(["Model (µs)", *bodies], [[model.name, *np.min(rounds, 0) * 1e6 / 5 / len(names)]])


def resolve() -> None:
    rows = []
    for model in models():
        if model.name not in ("bert_base", "transformer_encoder"):
            continue
        ranged = replace(model, dims={"batch": "1..32", "seq": "1..512"})
        for allow in ("none", "all"):
            ranged.plan(f"--allow={allow}")
            ns = measure(BIN / "resolve_bench", ranged.plan_file).json()
            new = f"{ns['new']:.0f} ({ns['new'] / ns['malloc']:.2f}x)"
            figures = [ns["tensors"], round(ns["malloc"]), new, round(ns["repeated"]), ns["leases"]]
            rows.append([f"{model.name}, {allow}", *figures])
    header = ["Tensors", "malloc + free of each", "New size", "Repeated size", "4x128 leases"]
    table(["Model and features (ns)", *header], rows)


def pools() -> None:
    names, rows, warm_calls = [], [], 0
    for model in models():
        result = _runtime_bench("pools", model)
        timings = [
            [*result[threads], result[threads][2] / min(result[threads][:2])]
            for threads in ("one", "two")
        ]
        names.append(model.name)
        rows.append(
            [*timings[0], *timings[1], result["held"] / result["peak"], result["cold_calls"]]
        )
        warm_calls += result["warm_calls"]
    means = [geometric_mean(column) for column in zip(*rows, strict=True)]
    header = [
        "Model (ns a pair)",
        "glibc",
        "mimalloc",
        "Pool",
        "Ratio",
        "glibc, 2 threads",
        "mimalloc",
        "Pool",
        "Ratio",
        "Held / peak",
        "Device calls",
    ]
    table(
        header,
        [
            [name, *row]
            for name, row in zip([*names, "geometric mean"], [*rows, means], strict=True)
        ],
    )
    print(f"Device allocations once warm: {warm_calls}\n")


def contention() -> None:
    model = models()[0]
    model.plan()
    subprocess.run([BIN / "contention_bench", model.plan_file], check=True)


def soak() -> None:
    result = _runtime_bench("soak", models()[0])
    print(
        "MiB held after each million operations:", *(f"{held / MIB:.1f}" for held in result["held"])
    )
    print(f"Live peak {result['peak'] / MIB:.1f} MiB; {result['leaked']} bytes left at the end\n")
