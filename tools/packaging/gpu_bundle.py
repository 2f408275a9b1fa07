"""Packs all that a machine with a GPU and no network needs to check memplan.

Run by ./dev gpu-bundle, with the toolchain on the PATH and the programs built.
"""

import argparse
import hashlib
import importlib.metadata
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from bundle import ROOT, TOOLCHAIN, add_programs
from huggingface_hub import hf_hub_download
from privatize import output_of

PART_BYTES = 56 << 20
SOURCES = [
    "models/*.onnx",
    "pyproject.toml",
    "tests/conftest.py",
    "tests/gpu/*.py",
    "tests/support/**/*.py",
    "tools/bench/*.py",
    "tools/examples/*.py",
    "tools/packaging/gpu/*.py",
]


def add_packages(folder: Path, python: str, wheel: Path) -> None:
    """The releases that the tests use here. NumPy is the machine's, as its other packages need."""
    version = importlib.metadata.version
    wanted = [f"onnxruntime-gpu=={version('onnxruntime')}"]
    wanted += [f"{name}=={version(name)}" for name in ("onnx", "pytest")]
    flags = "--no-compile", "--root-user-action=ignore", "--only-binary=:all:"
    target = "--python-version", python, "--target", str(folder)
    output_of(sys.executable, "-m", "pip", "install", *flags, *target, wheel, *wanted)
    for unwanted in [*folder.glob("numpy*"), *folder.glob("onnx/backend/test/data")]:
        shutil.rmtree(unwanted)


def add_sources(folder: Path) -> None:
    for source in (path for pattern in SOURCES for path in ROOT.glob(pattern)):
        target = folder / source.relative_to(ROOT)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
    (folder / "include").mkdir()
    shutil.copy(
        TOOLCHAIN / "include/onnxruntime/core/session/onnxruntime_c_api.h", folder / "include"
    )


def gather(folder: Path, python: str) -> None:
    output_of("hatchling", "build", "--target", "wheel", "--directory", folder / "wheel")
    add_packages(folder / "packages", python, *(folder / "wheel").glob("*.whl"))
    shutil.rmtree(folder / "wheel")
    add_programs(folder, "gpu_tests", "gpu_bench")
    add_sources(folder)
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copyfile(minilm, folder / "models/all-MiniLM-L6-v2.onnx")
    (folder / "python-version").write_text(python)
    (folder / "revision").write_text(output_of("git", "describe", "--always", "--dirty").strip())


def write_parts(contents: Path, folder: Path) -> None:
    with tempfile.TemporaryFile() as whole, (folder / "SHA256SUMS").open("w") as checksums:
        with tarfile.open(fileobj=whole, mode="w:gz", compresslevel=6) as archive:
            archive.add(contents, ".")
        whole.seek(0)
        for number, part in enumerate(iter(lambda: whole.read(PART_BYTES), b""), 1):
            (folder / f"part-{number}").write_bytes(part)
            print(hashlib.sha256(part).hexdigest(), f" part-{number}", file=checksums)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-bundle", description=__doc__)
    parser.add_argument("--python", default="3.12", help="the version on the GPU's machine")
    python, folder = parser.parse_args().python, ROOT / "dist/gpu-bundle"
    with tempfile.TemporaryDirectory() as contents:
        gather(Path(contents), python)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write_parts(Path(contents), folder)
    shutil.copy(ROOT / "tools/packaging/gpu/check_gpu.py", folder)
    for path in sorted(folder.iterdir()):
        print(f"{path.relative_to(ROOT)}: {path.stat().st_size / 2**20:.1f} MiB")
    print(f"Copy them to one folder of the GPU's machine, and run python{python} check_gpu.py")


if __name__ == "__main__":
    main()
