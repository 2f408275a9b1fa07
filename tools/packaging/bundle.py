"""Relocatable folders: python tools/packaging/bundle.py wheel|archive FOLDER

Run by ./dev, with the toolchain on the PATH and the programs built.
"""

import re
import shutil
import sys
from pathlib import Path

from privatize import FOLDER, output_of, privatize

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAIN = ROOT / ".toolchain"
C_LIBRARY = "libmemplan.so.1"
PYTHON_BRIDGE = "libmemplan_python.so"
PROTOBUF_CLEANUP = "libprotobuf_cleanup.so"


def copy_binary(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    output_of("strip", "--strip-unneeded", target)
    # An RPATH, unlike a RUNPATH, is searched before the user's LD_LIBRARY_PATH.
    output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", target)


def toolchain_libraries_of(binary: Path) -> list[Path]:
    paths = map(Path, re.findall(r"=> (/.+) \(0x", output_of("ldd", binary)))
    return [path for path in paths if path.is_relative_to(TOOLCHAIN)]


def add_programs(folder: Path, *names: str) -> None:
    """Each program, with every library that it takes from the toolchain."""
    for name in names:
        copy_binary(ROOT / "build/bin" / name, folder / "bin" / name)
        for library in toolchain_libraries_of(ROOT / "build/bin" / name):
            copy_binary(library, folder / "lib" / library.name)


def add_c_library(folder: Path) -> None:
    built = ROOT / "build/lib" / C_LIBRARY
    copy = folder / "lib" / C_LIBRARY
    copy_binary(built, copy)
    # It needs ONNX's messages alone, and the operators' schemas cost every server some MiB.
    output_of("patchelf", "--replace-needed", "libonnx.so", "libonnx_proto.so", copy)
    output_of("patchelf", "--force-rpath", "--set-rpath", TOOLCHAIN / "lib", copy)
    copies = []
    for library in toolchain_libraries_of(copy):
        # A process must have one unwinder, and glibc itself needs the system's.
        if not library.name.startswith("libgcc_s"):
            copies.append(folder / "lib" / FOLDER / library.name)
            copy_binary(library, copies[-1])
    copies.append(folder / "lib" / FOLDER / PROTOBUF_CLEANUP)
    copy_binary(ROOT / "build/lib" / PROTOBUF_CLEANUP, copies[-1])
    output_of("patchelf", "--add-needed", PROTOBUF_CLEANUP, copy)
    privatize(copy, copies)


def add_python_libraries(folder: Path) -> None:
    add_programs(folder, "memplan")
    add_c_library(folder)
    copy_binary(ROOT / "build/lib" / PYTHON_BRIDGE, folder / "lib" / PYTHON_BRIDGE)
    shutil.copy(ROOT / "build/lib/memplan_structs.py", folder / "lib")


def add_cpp_package(folder: Path) -> None:
    """The runtime's libraries, with the Abseil that they were built against."""
    for component in ("runtime", "ort_arena", "onnxruntime", "c"):
        output_of(
            "cmake", "--install", ROOT / "build", "--prefix", folder, "--component", component
        )
    for part in ("include/absl", "lib/cmake/absl"):
        shutil.copytree(TOOLCHAIN / part, folder / part)
    for library in TOOLCHAIN.glob("lib/libabsl_*.so.*"):
        copy_binary(library, folder / "lib" / library.name)


def make_archive(folder: Path) -> None:
    add_programs(folder, "memplan")
    add_cpp_package(folder)
    add_c_library(folder)
    print(shutil.make_archive(str(folder), "gztar", folder.parent, folder.name))


if __name__ == "__main__":
    kinds = {"wheel": add_python_libraries, "archive": make_archive}
    kinds[sys.argv[1]](Path(sys.argv[2]).resolve())
