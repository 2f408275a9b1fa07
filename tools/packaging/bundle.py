"""Relocatable folders: python tools/packaging/bundle.py cli|archive|gpu FOLDER

Run by ./dev, with the toolchain on the PATH and the programs built.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAIN = ROOT / ".toolchain"
MOST_GPU_BUNDLE_BYTES = 50_000_000


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy_binary(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    output_of("strip", "--strip-unneeded", target)
    # An RPATH, unlike a RUNPATH, is searched before the user's LD_LIBRARY_PATH.
    output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", target)


def add_programs(folder: Path, *names: str) -> None:
    """Each program, with every library that it takes from the toolchain."""
    for name in names:
        program = ROOT / "build/bin" / name
        copy_binary(program, folder / "bin" / name)
        for library in map(Path, re.findall(r"=> (/.+) \(0x", output_of("ldd", program))):
            if library.is_relative_to(TOOLCHAIN):
                copy_binary(library, folder / "lib" / library.name)


def add_cpp_package(folder: Path) -> None:
    """The runtime's libraries, with the Abseil that they were built against."""
    output_of("cmake", "--install", ROOT / "build", "--prefix", folder, "--component", "runtime")
    for part in ("include/absl", "lib/cmake/absl"):
        shutil.copytree(TOOLCHAIN / part, folder / part)
    for library in TOOLCHAIN.glob("lib/libabsl_*.so.*"):
        copy_binary(library, folder / "lib" / library.name)


def main(kind: str, folder: Path) -> None:
    if kind == "gpu":
        add_programs(folder, "gpu_tests", "gpu_bench")
        size = sum(path.stat().st_size for path in folder.rglob("*"))
        if size > MOST_GPU_BUNDLE_BYTES:
            sys.exit(f"the bundle has {size} bytes, over the limit of {MOST_GPU_BUNDLE_BYTES}")
        print(f"{folder}: {size / 1e6:.1f} MB; run bin/gpu_tests and bin/gpu_bench")
        return
    add_programs(folder, "memplan")
    if kind == "archive":
        add_cpp_package(folder)
        print(shutil.make_archive(str(folder), "gztar", folder.parent, folder.name))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
