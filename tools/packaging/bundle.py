"""Relocatable folders: python tools/packaging/bundle.py wheel|archive FOLDER

Run by ./dev, with the toolchain on the PATH and the programs built.
"""

import re
import shutil
import sys
from pathlib import Path

from privatize import output_of, privatize

ROOT = Path(__file__).resolve().parents[2]
TOOLCHAIN = ROOT / ".toolchain"
C_LIBRARY = "libmemplan.so.1"
PYTHON_MODULES = "libmemplan_python.so", "libmemplan_python_run.so"
TRITON_BACKEND = "triton-backends/memplan/libtriton_memplan.so"
PRELOADED = "memplan-exec/libmemplan_onnxruntime.so"
ONNX_MESSAGES = "libonnx_proto.so"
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


def add_embedded_libraries(folder: Path) -> None:
    """Those that are loaded into other people's processes."""
    lib, private = folder / "lib", folder / "lib/memplan"
    own, needed = [lib / C_LIBRARY, lib / TRITON_BACKEND], {ROOT / "build/lib" / PROTOBUF_CLEANUP}
    for copy in own:
        copy_binary(ROOT / "build" / copy.relative_to(folder), copy)
        # It needs ONNX's messages alone, and the operators' schemas cost every server some MiB.
        output_of("patchelf", "--replace-needed", "libonnx.so", ONNX_MESSAGES, copy)
        output_of("patchelf", "--force-rpath", "--set-rpath", TOOLCHAIN / "lib", copy)
        needed |= set(toolchain_libraries_of(copy))
        output_of("patchelf", "--add-needed", PROTOBUF_CLEANUP, copy)
    # A process must have one unwinder, and glibc itself needs the system's.
    copies = {private / path.name: path for path in needed if not path.name.startswith("libgcc_s")}
    for copy, library in copies.items():
        copy_binary(library, copy)
    privatize(own, list(copies))
    copy_binary(ROOT / "build/lib" / PRELOADED, lib / PRELOADED)
    # With one, it would look for the program's ONNX Runtime among our libraries.
    output_of("patchelf", "--remove-rpath", lib / PRELOADED)
    shutil.copy(
        (ROOT / "build/lib" / PRELOADED).with_name("sitecustomize.py"), (lib / PRELOADED).parent
    )


def add_all_of_a_wheel(folder: Path) -> None:
    add_programs(folder, "memplan")
    add_embedded_libraries(folder)
    for module in PYTHON_MODULES:
        copy_binary(ROOT / "build/lib" / module, folder / "lib" / module)
    shutil.copy(ROOT / "build/lib/memplan_structs.py", folder / "lib")


def add_cpp_package(folder: Path) -> None:
    """The runtime's libraries, with the Abseil that they were built against."""
    for component in ("runtime", "ort_arena", "onnxruntime", "session", "c"):
        output_of(
            "cmake", "--install", ROOT / "build", "--prefix", folder, "--component", component
        )
    for part in ("include/absl", "lib/cmake/absl"):
        shutil.copytree(TOOLCHAIN / part, folder / part)
    for library in *TOOLCHAIN.glob("lib/libabsl_*.so.*"), TOOLCHAIN / "lib" / ONNX_MESSAGES:
        copy_binary(library, folder / "lib" / library.name)


def make_archive(folder: Path) -> None:
    add_cpp_package(folder)
    add_all_of_a_wheel(folder)
    sources = {
        "tools/python/memplan": "lib/python/memplan",
        "tools/examples": "share/memplan/examples",
        "models": "share/memplan/examples/models",
    }
    for source, target in sources.items():
        shutil.copytree(
            ROOT / source, folder / target, ignore=shutil.ignore_patterns("__pycache__")
        )
    print(shutil.make_archive(str(folder), "gztar", folder.parent, folder.name))


if __name__ == "__main__":
    kinds = {"wheel": add_all_of_a_wheel, "archive": make_archive}
    kinds[sys.argv[1]](Path(sys.argv[2]).resolve())
