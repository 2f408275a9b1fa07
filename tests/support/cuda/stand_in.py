"""Runs Python with onnxruntime-gpu, over the stand-in for CUDA.

    python -m support.cuda.stand_in -m pytest ...

`./dev test` installs that package in a folder of its own, since it and onnxruntime are one module.
CUDA_PROVIDER may name the folder of another release.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from support.workspace import MEMPLAN, ROOT

PACKAGES = Path(os.getenv("CUDA_PROVIDER") or Path(sys.prefix, "cuda-provider"))
PROVIDER = PACKAGES / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
ARCHIVE = MEMPLAN.parents[1] / "lib/libcuda_stand_in.a"
RUNTIME = "libcudart.so.13"


def symbols(*arguments):
    """Each name, with the library whose version it asks for."""
    lines = subprocess.check_output(["nm", *arguments], text=True).splitlines()
    return dict(line.split()[-1].partition("@")[::2] for line in lines if " " in line)


def link(folder):
    """One library under the name of each that the provider opens. What it lacks does nothing."""
    imported = symbols("--dynamic", "--undefined-only", PROVIDER)
    imported = {name: owner for name, owner in imported.items() if re.match("_*cu", name)}
    looked_up = re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", PROVIDER.read_bytes())
    lacking = {*imported, *map(bytes.decode, looked_up)} - {*symbols("--defined-only", ARCHIVE)}
    stubs = (f'extern "C" int {name}() {{ return 0; }}\n' for name in sorted(lacking))
    (folder / "stubs.cc").write_text("".join(stubs))
    with (folder / "versions").open("w") as script:
        for owner in set(imported.values()) - {""}:
            names = "".join(f"{name}; " for name in imported if imported[name] == owner)
            script.write(f"{owner} {{ {names} }};\n")
    options = f"-Wl,-soname,{RUNTIME},--version-script,versions,-Bsymbolic,--whole-archive"
    command = ["g++", "-shared", "-fPIC", "-o", RUNTIME, "stubs.cc", options, ARCHIVE]
    subprocess.run([*command, "-Wl,--no-whole-archive"], cwd=folder, check=True)
    headers = subprocess.check_output(["readelf", "--dynamic", PROVIDER], text=True)
    for name in {*re.findall(r"\[(libcu.*)\]", headers), "libcudnn.so.9", "libcudnn.so"} - {
        RUNTIME
    }:
        (folder / name).symlink_to(RUNTIME)


def main():
    with tempfile.TemporaryDirectory() as folder:
        link(Path(folder))
        environment = {
            **os.environ,
            # The toolchain's programs would find its own cudart first.
            "LD_PRELOAD": f"{folder}/{RUNTIME}",
            "LD_LIBRARY_PATH": folder,
            "PYTHONPATH": os.pathsep.join(
                map(str, [PACKAGES, ROOT / "tools/python", ROOT / "tests"])
            ),
        }
        environment.pop("MEMPLAN_ONNXRUNTIME", None)
        return subprocess.run([sys.executable, *sys.argv[1:]], env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
