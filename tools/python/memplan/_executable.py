"""Finds and runs the executable."""

import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

PathLike = str | os.PathLike[str]
_OVER_BUDGET = 3


class MemplanError(Exception):
    """Bad input or a failed check, with the command line's message."""

    _code = 0  # That of the C interface, if it came from there.


class BudgetError(MemplanError):
    """An arena or a bill is over its budget, or the buffers over the capacity."""

    def __init__(
        self,
        message: str,
        needed_bytes: int = 0,
        budget_bytes: int = 0,
        would_fit: dict[str, tuple[int, int]] | None = None,
    ) -> None:
        super().__init__(message)
        self.needed_bytes = needed_bytes
        self.budget_bytes = budget_bytes
        # Inclusive ranges, each of which alone would bring the arena within the budget.
        self.would_fit = would_fit or {}


def _budget_error(message: str, output: str) -> BudgetError:
    values = json.loads(output)
    would_fit = {dim["name"]: (dim["min"], dim["max"]) for dim in values.get("would_fit", [])}
    if "memory_bytes" in values:
        return BudgetError(message, values["total_bytes"], values["memory_bytes"])
    return BudgetError(message, values["arena_bytes"], values["budget_bytes"], would_fit)


def executable() -> str:
    """A wheel has it inside this package, and an archive has the package in lib/python."""
    package = Path(__file__).parent
    root = package.parents[2] if package.match("lib/python/memplan") else package / "_bundle"
    return os.environ.get("MEMPLAN_EXECUTABLE") or str(root / "bin/memplan")


def library_path(name: str) -> Path:
    return Path(executable()).parents[1] / "lib" / name


def onnxruntime_library() -> str | None:
    """The one that the user chose, or else the one inside the onnxruntime package."""
    spec = importlib.util.find_spec("onnxruntime")
    folders = (spec.submodule_search_locations if spec else None) or []
    found = (
        str(path) for folder in folders for path in Path(folder).glob("capi/libonnxruntime.so*")
    )
    return os.environ.get("MEMPLAN_ONNXRUNTIME") or next(found, None)


def _cuda_folders() -> list[str]:
    """Where preload_dlls() or torch has found NVIDIA's packages, unknown to the loader."""
    try:
        mapped = Path("/proc/self/maps").read_text(errors="surrogateescape")
    except OSError:
        return []
    return list(dict.fromkeys(re.findall(r" (/.*/nvidia/.*)/lib[^/]*\.so[.\d]*$", mapped, re.M)))


def variables_for_executable() -> dict[str, str]:
    """What it needs beside this process's own, to find the same ONNX Runtime and CUDA."""
    variables = {}
    if library := onnxruntime_library():
        variables["MEMPLAN_ONNXRUNTIME"] = library
    if folders := _cuda_folders():
        searched = filter(None, [*folders, os.getenv("LD_LIBRARY_PATH")])
        variables["LD_LIBRARY_PATH"] = ":".join(searched)
    return variables


def argument(path: PathLike) -> str:
    """A path that cannot be taken for an option."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") else text


def run_executable(arguments: Iterable[str]) -> tuple[str, list[str]]:
    """Returns standard output and the warnings."""
    done = subprocess.run(
        [executable(), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, **variables_for_executable()},
        check=False,
    )
    # A message starts at the margin, and its further lines are indented.
    warned, errors = [], []
    for message in re.findall(r"^.+(?:\n .*)*", done.stderr, re.MULTILINE):
        if message.startswith("warning: "):
            warned.append(message.removeprefix("warning: "))
        else:
            errors.append(message.removeprefix("error: "))
    if done.returncode == _OVER_BUDGET:
        raise _budget_error("\n".join(errors), done.stdout)
    if done.returncode != 0:
        raise MemplanError("\n".join(errors) or f"memplan ended with status {done.returncode}")
    return done.stdout, warned


def execute(*arguments: str) -> str:
    """Returns standard output. Warnings become Python's, and errors exceptions."""
    printed, warned = run_executable(arguments)
    for warning in warned:
        warnings.warn(warning, stacklevel=3)
    return printed


def main() -> NoReturn:
    """A program under `memplan exec` must inherit nothing that Python has changed."""
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    variables = {**os.environ, **variables_for_executable()}
    if sys.argv[1:2] == ["exec"]:
        given = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        variables = dict(entry.split("=", 1) for entry in given if "=" in entry[1:])
    os.execve(executable(), ["memplan", *sys.argv[1:]], variables)
