"""Runs the steps of the unpacked GPU bundle, past failures, and writes their results.

Each step must end by the sum of its own and all earlier shares of time. So one that hangs cannot
take a later one's turn, and the whole ends within the sum of all shares.
"""

import contextlib
import ctypes
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from steps import STEPS, Step

ROOT = Path(__file__).resolve().parents[3]
PACKAGES = ROOT / "packages"
MOST_CHARACTERS = 60_000
PASSED, SKIPPED = "passed", "skipped"


@dataclass(frozen=True)
class Result:
    step: Step
    outcome: str
    seconds: float
    output: str


def check_prerequisites() -> None:
    wanted, own = (ROOT / "python-version").read_text(), "{}.{}".format(*sys.version_info)
    if own != wanted:
        sys.exit(f"error: this bundle is for Python {wanted}; make another with --python {own}")
    if importlib.util.find_spec("numpy") is None:
        sys.exit(f"error: {sys.executable} has no NumPy")


def pip_cuda_libraries() -> list[str]:
    """ONNX Runtime would look for them only beside itself."""
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations or [] if package else []
    return [str(path) for folder in folders for path in sorted(Path(folder).glob("*/lib"))]


def environment_of_steps() -> dict[str, str]:
    libraries = [os.getenv("LD_LIBRARY_PATH"), *pip_cuda_libraries()]
    inherited = {name: value for name, value in os.environ.items() if "MEMPLAN" not in name}
    return inherited | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        "MEMPLAN_EXECUTABLE": str(PACKAGES / "memplan/_bundle/bin/memplan"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(PACKAGES), os.getenv("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "TMPDIR": tempfile.mkdtemp(dir=ROOT),
    }


def is_over_stand_in() -> bool:
    return hasattr(ctypes.CDLL(None), "stand_in_calls")


def run_step(step: Step, deadline: float) -> Result:
    if step.needs_driver and is_over_stand_in():
        return Result(step, SKIPPED, 0, "It needs a real driver.")
    started = time.monotonic()
    # A pipe would stay open for as long as any process that the step has left behind.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=environment_of_steps(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = process.wait(deadline - started)
            outcome = PASSED if status == 0 else f"failed with status {status}"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return Result(step, outcome, time.monotonic() - started, log.read())


def verdict_on_values(results: list[Result]) -> str:
    if is_over_stand_in():
        return (
            "This ran over the stand-in for CUDA, whose kernels do no arithmetic. The values were "
            "not checked here, and no figure for the device means anything."
        )
    compared = [result for result in results if result.step.compares_values]
    passed = [result.step.name for result in compared if result.outcome == PASSED]
    if not passed:
        return "No step that compares values has passed."
    return f"These steps compared whole outputs on the GPU, and passed: {', '.join(passed)}."


def shortened(output: str) -> str:
    if len(output) <= MOST_CHARACTERS:
        return output.strip()
    return f"{output[: MOST_CHARACTERS // 2]}\n[...]\n{output[-MOST_CHARACTERS // 2 :]}".strip()


def report(results: list[Result], steps: list[Step]) -> str:
    progress = "The script reached its end." if len(results) == len(steps) else "It is unfinished."
    lines = [f"# memplan {(ROOT / 'revision').read_text()} on CUDA", ""]
    lines += [
        verdict_on_values(results),
        progress,
        "",
        "| Step | Outcome | Seconds |",
        "|---|---|---|",
    ]
    lines += [f"| {each.step.name} | {each.outcome} | {each.seconds:.0f} |" for each in results]
    for each in results:
        lines += ["", f"## {each.step.name}", "", "````", shortened(each.output), "````"]
    return "\n".join(lines) + "\n"


def run_steps(names: list[str], results_file: Path, started: float) -> bool:
    """Runs those steps, or all. Returns whether none has failed."""
    known = [step.name for step in STEPS]
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"error: there is no step {unknown[0]}; the steps are {', '.join(known)}")
    check_prerequisites()
    chosen = [step for step in STEPS if step.name in (names or known)]
    results: list[Result] = []
    results_file.write_text(report(results, chosen))
    deadline = started
    for step in STEPS:
        deadline += step.seconds
        if step not in chosen:
            continue
        results.append(run_step(step, deadline))
        print(f"{step.name}: {results[-1].outcome} in {results[-1].seconds:.0f} s", flush=True)
        results_file.write_text(report(results, chosen))
    print(f"{verdict_on_values(results)}\nThe results are in {results_file}.")
    return all(result.outcome in (PASSED, SKIPPED) for result in results)
