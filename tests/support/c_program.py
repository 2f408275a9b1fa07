"""A C program that knows nothing of memplan, and runs the workspace's model once."""

import json
import os
import shutil
import subprocess
import sys

from support.ort_c_api import HEADERS
from support.workspace import MEMPLAN

# GET_BASE is how it finds ONNX Runtime, and MORE may add to its options.
PROGRAM = """
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions*, int);
int serve(void) {
  const OrtApiBase* base = GET_BASE;
  const OrtApi* api = base->GetApi(17);
  OrtEnv* env; OrtSessionOptions* options; OrtSession* session; OrtMemoryInfo* host; OrtValue *x, *y = NULL;
  float data[32] = {1, 2, 3}, *values;
  const int64_t shape[] = {2, 16};
  const char *input = "x", *output = "y";
  if (api->CreateEnv(3, "", &env) || api->CreateSessionOptions(&options) || MORE ||
      api->CreateSession(env, "model.onnx", options, &session) || api->CreateCpuMemoryInfo(0, 0, &host) ||
      api->CreateTensorWithDataAsOrtValue(host, data, sizeof data, shape, 2, 1, &x) ||
      api->Run(session, NULL, &input, (const OrtValue* const*)&x, 1, &output, 1, &y) ||
      api->GetTensorMutableData(y, (void**)&values)) return 1;
  printf("%s %.4f\\n", base->GetVersionString(), values[0] * 1e3);
  return 0;
}
int main(void) { return serve(); }
"""
# The libraries of the build need the toolchain's libstdc++, unlike those of a package.
WITH_TOOLCHAIN = {"LD_PRELOAD": f"{sys.prefix}/lib/libstdc++.so.6"}


def opened(library):
    return f'((const OrtApiBase* (*)(void))dlsym(dlopen("{library}", RTLD_NOW), "OrtGetApiBase"))()'


def build(ws, name, *flags, get_base="OrtGetApiBase()", more="0", source=PROGRAM):
    (ws.folder / "program.c").write_text(source)
    defines = f"-DGET_BASE={get_base}", f"-DMORE={more}", f"-I{HEADERS}"
    subprocess.run(
        ["gcc", "program.c", "-o", name, *defines, *flags, "-ldl"], cwd=ws.folder, check=True
    )
    return f"./{name}"


def linking(ws, library):
    (folder := ws.folder / library.name.replace(".", "_")).mkdir(exist_ok=True)
    (folder / "libonnxruntime.so.1").unlink(missing_ok=True)
    (folder / "libonnxruntime.so.1").symlink_to(library)
    return [library, f"-Wl,-rpath,{folder}", f"-Wl,-rpath-link,{sys.prefix}/lib"]


def run(ws, *command, **variables):
    """What it has printed and said, and each session's runs and stock runs."""
    shutil.rmtree(stats := ws.folder / "stats", ignore_errors=True)
    environment = (
        os.environ
        | WITH_TOOLCHAIN
        | {"MEMPLAN_STATS": str(stats), "MEMPLAN_ONNXRUNTIME": ""}
        | variables
    )
    done = subprocess.run(
        command, cwd=ws.folder, env=environment, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    sessions = [
        own for path in stats.glob("*.json") for own in json.loads(path.read_text())["sessions"]
    ]
    return done.stdout, done.stderr, [(own["runs"], own["stock_runs"]) for own in sessions]


def check_is_served(ws, *command, sessions=1, executable=MEMPLAN, **variables):
    expected, *_ = run(ws, *command, **variables)
    assert run(ws, executable, "exec", "--", *command, **variables) == (
        expected,
        "",
        [(1, 0)] * sessions,
    )
