"""What the benchmarks share: the models, running programs, and tables."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "build/bin"
SCRATCH = ROOT / "build/bench"
DATA = Path(os.environ.get("MEMPLAN_BENCH_DATA", ROOT.parent / "shared"))
MIB = 1 << 20
PEERS = ("omnimalloc==1.0.0", "onnxsim==0.8.1")
OPENVINO = "openvino==2026.5.1"

SAMPLE_DIMS = {
    "residual_cnn": {"batch": 4},
    "branchy_cnn": {},
    "transformer_encoder": {"batch": 2, "seq": 64},
    "cached_decoder": {"batch": 1, "seq": 8, "past": 56},
    "control_flow": {"batch": 4},
}

# A child's peak memory starts from its parent's, so a small process does the measuring.
_METER = """
import json, os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
figures = [time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024]
json.dump(figures, open(sys.argv[1], "w"))
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output: str

    def json(self) -> Any:
        return json.loads(self.output)


def measure(*command: str | Path) -> Measured:
    with tempfile.NamedTemporaryFile() as figures:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _METER, figures.name, *command],
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            sys.exit(f"{command} failed: {done.stderr}")
        seconds, cpu_seconds, peak_bytes = json.load(figures)
    return Measured(seconds, cpu_seconds, peak_bytes, done.stdout)


@dataclass(frozen=True)
class Model:
    path: Path
    dims: Mapping[str, int | str]

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def plan_file(self) -> Path:
        return SCRATCH / f"{self.name}.memplan"

    def bindings(self) -> list[str]:
        return [f"{name}={size}" for name, size in self.dims.items()]

    def plan(self, *flags: str) -> Measured:
        dims = [f"--dim={binding}" for binding in self.bindings()]
        return measure(BIN / "memplan", "plan", self.path, "-o", self.plan_file, *dims, *flags)


def models() -> list[Model]:
    """The corpus at each model's first case if it is there, and otherwise the samples."""
    corpus = []
    for path in sorted(DATA.glob("corpus/*.truth.json.gz")):
        truth = json.loads(gzip.decompress(path.read_bytes()))
        corpus.append(Model(path.with_name(truth["model"]), truth["cases"][0]["dims"]))
    return corpus or [
        Model(ROOT / f"models/{name}.onnx", dims) for name, dims in SAMPLE_DIMS.items()
    ]


def peers_python() -> Path:
    """An interpreter that has PEERS, installed on first use."""
    folder = ROOT / "build/peers"
    stamp = folder / "+".join(PEERS)
    if not stamp.exists():
        measure(sys.executable, "-m", "venv", folder)
        measure(folder / "bin/pip", "install", *PEERS)
        stamp.touch()
    return folder / "bin/python"


def package_folder(requirement: str) -> Path:
    """Where a package is, installed on first use without those that it depends on."""
    folder = ROOT / "build" / requirement.replace("==", "-")
    if not folder.exists():
        measure(
            sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, requirement
        )
    return folder


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("|", " | ".join(header), "|\n|" + "---|" * len(header))
    for row in rows:
        print(
            "|",
            " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row),
            "|",
            flush=True,
        )
    print()
