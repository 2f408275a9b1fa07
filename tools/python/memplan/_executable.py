"""Finds and runs the executable."""

import importlib.util
import os
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NoReturn

PathLike = str | os.PathLike[str]
_OVER_BUDGET = 3


class MemplanError(Exception):
    """Bad input or a failed check, with the command line's message."""


class BudgetError(MemplanError):
    """The arena is over the budget, or the buffers over the capacity."""


def _executable() -> str:
    return os.environ.get("MEMPLAN_EXECUTABLE") or str(
        Path(__file__).parent / "_bundle/bin/memplan"
    )


def _environment() -> dict[str, str]:
    """Points `verify --run` at the library inside the onnxruntime package, if it is installed."""
    spec = importlib.util.find_spec("onnxruntime")
    folders = spec.submodule_search_locations if spec else None
    libraries = [
        path for folder in folders or [] for path in Path(folder).glob("capi/libonnxruntime.so*")
    ]
    return {**({"MEMPLAN_ONNXRUNTIME": str(libraries[0])} if libraries else {}), **os.environ}


def argument(path: PathLike) -> str:
    """A path that cannot be taken for an option."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") else text


def execute(*arguments: str) -> str:
    """Returns standard output. Warnings become Python's, and errors exceptions."""
    done = subprocess.run(
        [_executable(), *arguments],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=_environment(),
        check=False,
    )
    message = []
    for line in done.stderr.splitlines():
        if line.startswith("warning: "):
            warnings.warn(line.removeprefix("warning: "), stacklevel=3)
        else:
            message.append(line.removeprefix("error: "))
    if done.returncode != 0:
        kind = BudgetError if done.returncode == _OVER_BUDGET else MemplanError
        raise kind("\n".join(message) or f"memplan ended with status {done.returncode}")
    return done.stdout


def main() -> NoReturn:
    os.execve(_executable(), ["memplan", *sys.argv[1:]], _environment())
