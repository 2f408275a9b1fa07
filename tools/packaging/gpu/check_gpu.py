"""Checks memplan on this machine's GPU, from the parts that lie beside this script.

It joins the parts, runs each step under a time limit, and writes one file of results. If a part has
not arrived yet, it says so and does nothing. It needs no network.
"""

import argparse
import hashlib
import importlib
import shutil
import sys
import tarfile
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def fault_of(part: Path, checksum: str) -> str | None:
    if not part.exists():
        return f"{part.name} is missing"
    if hashlib.sha256(part.read_bytes()).hexdigest() != checksum:
        return f"{part.name} is damaged or cut short"
    return None


def checked_parts() -> list[Path]:
    if not (HERE / "SHA256SUMS").exists():
        sys.exit(f"error: SHA256SUMS is missing from {HERE}")
    lines = map(str.split, (HERE / "SHA256SUMS").read_text().splitlines())
    checksums = {HERE / name: checksum for checksum, name in lines}
    faults = [fault for part in checksums.items() if (fault := fault_of(*part))]
    if faults:
        sys.exit(f"error: in {HERE}, {', and '.join(faults)}")
    return list(checksums)


def unpack(parts: list[Path], folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder) as joined:
        for part in parts:
            with part.open("rb") as source:
                shutil.copyfileobj(source, joined)
        joined.seek(0)
        with tarfile.open(fileobj=joined, mode="r|gz") as archive:
            archive.extractall(folder, filter="data")


def main() -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help="run only these steps, by their names")
    parser.add_argument("-o", "--results", type=Path, default=Path("gpu-results.md"))
    arguments = parser.parse_args()
    parts = checked_parts()
    with tempfile.TemporaryDirectory(prefix="memplan-gpu-") as folder:
        unpack(parts, Path(folder))
        sys.path.insert(0, f"{folder}/tools/packaging/gpu")
        runner = importlib.import_module("step_runner")
        return 0 if runner.run_steps(arguments.steps, arguments.results, started) else 1


if __name__ == "__main__":
    sys.exit(main())
