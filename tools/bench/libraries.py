"""What InferenceSession costs and saves in other people's libraries."""

import shutil
import sys
import timeit
from pathlib import Path
from typing import Any

import memplan
import numpy as np
import onnxruntime
import ways
from harness import MIB, ROOT, SCRATCH, measure, package_folder, table

FROM_WHEEL = "/usr/bin/env -u PYTHONPATH -u MEMPLAN_EXECUTABLE".split()
SILERO = "silero-vad==6.3"
LIBRARIES = {"piper": "piper-tts==1.8.0", "kokoro": "kokoro-onnx==0.6.1", "magika": "magika==1.0.3"}


def streaming() -> None:
    def seconds_of(session: Any) -> float:
        state = np.zeros((2, 1, 128), np.float32)

        def step() -> None:
            state[:] = session.run(None, {"input": frame, "state": state, "sr": rate})[1]

        return timeit.timeit(step, number=200) / 200

    frame, rate = np.random.default_rng(0).random((1, 576), np.float32), np.array(16000)
    rows = []
    for name in ("silero_vad.onnx", "silero_vad_16k_op15.onnx"):
        model = package_folder(SILERO) / "silero_vad/data" / name
        kinds = (onnxruntime.InferenceSession, memplan.InferenceSession)
        sessions = [kind(model, ways.options(1)) for kind in kinds]
        theirs, ours = np.min([list(map(seconds_of, sessions)) for _ in range(30)], axis=0)
        rows.append([name, theirs * 1e6, ours * 1e6, ours / theirs])
    table(["Model (µs a frame)", "Stock", "InferenceSession", "Ratio"], rows)


def python_with_libraries(*requirements: str) -> Path:
    """An interpreter that has them, and this checkout's wheel."""
    folder = ROOT / "build/libraries"
    if not folder.exists():
        measure(sys.executable, "-m", "venv", folder)
    runtime = f"onnxruntime=={onnxruntime.__version__}"
    measure(folder / "bin/pip", "install", runtime, "huggingface_hub", *requirements)
    measure(sys.executable, "-m", "hatchling", "build", "--target", "wheel")
    wheel = max(ROOT.glob("dist/*.whl"), key=lambda path: path.stat().st_mtime)
    measure(folder / "bin/pip", "install", "--force-reinstall", wheel)
    return folder / "bin/python"


def libraries() -> None:
    python = python_with_libraries(*LIBRARIES.values())
    jobs = Path(__file__).with_name("library_jobs.py")
    shutil.rmtree(SCRATCH / "cache", ignore_errors=True)
    rows = []
    for job, requirement in LIBRARIES.items():
        command = [*FROM_WHEEL, str(python), str(jobs), job]
        earlier = measure(*command).json()  # It may download the model.
        stock, cold = measure(*command), measure(*command, "background")
        measure(*command, "wait")
        warm = measure(*command, "background")
        theirs, first, ours = (run.json() for run in (stock, cold, warm))
        errors = [abs(np.subtract(x["values"], theirs["values"])).max() for x in (earlier, ours)]
        rows.append(
            [
                requirement,
                f"{stock.peak_bytes / MIB:.0f} / {warm.peak_bytes / MIB:.0f}",
                f"{theirs['first']:.1f} / {ours['first']:.1f} / {first['first']:.1f}",
                ours["again"] / theirs["again"],
                " / ".join(f"{error:.0e}" for error in errors),
            ]
        )
    header = ["Library", "Peak (MiB): stock / memplan", "First result (s): stock / warm / cold"]
    table([*header, "Time after that", "Difference from stock: its own / ours"], rows)
