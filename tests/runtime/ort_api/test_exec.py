"""`memplan exec`, on programs that know nothing of memplan."""

import signal
import subprocess
import sys

import pytest
from support.c_program import PROGRAM, build, check_is_served, linking, opened, run
from support.drop_in import perceptron
from support.ort_c_api import OF_PYPI, OF_TOOLCHAIN, PRELOADED
from support.serving import floats
from support.workspace import MEMPLAN, ROOT, parse

pytestmark = pytest.mark.unsanitized

GLOBALS = """#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>
static const OrtApi* api; static OrtSession* session;
"""
UNREACHED = "none of its ONNX Runtime sessions was reached"


@pytest.fixture(autouse=True)
def model(ws):
    ws.write(perceptron())


@pytest.mark.parametrize("library", [OF_PYPI, OF_TOOLCHAIN], ids=["pypi", "toolchain"])
def test_linked_library_stays_the_programs_own(ws, library):
    program = build(
        ws,
        "linked",
        *linking(ws, library),
        more="OrtSessionOptionsAppendExecutionProvider_CPU(options, 1)",
    )
    other = OF_TOOLCHAIN if library == OF_PYPI else OF_PYPI
    check_is_served(
        ws, "sh", "-c", f"{program} && {program}", sessions=2, MEMPLAN_ONNXRUNTIME=str(other)
    )


def test_library_that_is_opened_by_its_path(ws):
    add = f'((OrtStatus* (*)(void*, int))dlsym(dlopen("{OF_PYPI}", RTLD_NOW), "OrtSessionOptionsAppendExecutionProvider_CPU"))(options, 0)'
    check_is_served(ws, build(ws, "opening", get_base=opened(OF_PYPI), more=add))


def test_two_releases_that_are_loaded_locally(ws):
    plugins = [
        build(ws, "one.so", "-shared", "-fPIC", *linking(ws, OF_TOOLCHAIN)),
        build(ws, "two.so", "-shared", "-fPIC", get_base=opened(OF_PYPI)),
    ]
    check_is_served(
        ws,
        sys.executable,
        "-c",
        f"import ctypes\nfor path in {plugins}: assert ctypes.CDLL(path).serve() == 0",
        sessions=2,
    )


def test_our_library_in_the_place_of_the_real_one(ws):
    assert ws.cli("path", "onnxruntime").stdout == f"{PRELOADED}\n"
    expected, *_ = run(ws, build(ws, "stock", get_base=opened(OF_PYPI)))
    program = build(ws, "ours", get_base=opened(PRELOADED))
    assert run(ws, program, MEMPLAN_ONNXRUNTIME=str(OF_PYPI)) == (expected, "", [(1, 0)])
    assert run(ws, program, MEMPLAN_ONNXRUNTIME=str(OF_PYPI), MEMPLAN="off") == (expected, "", [])


def test_program_that_opts_in_is_served_once_under_exec_too(ws):
    lib = MEMPLAN.parents[1] / "lib"
    source = "#include <memplan/ort_api.h>\n" + PROGRAM.replace(
        "base->GetApi(17)", "memplan_ort_api(base, 17)"
    )
    flags = f"-I{ROOT}/runtime/ort_api/include", lib / "libmemplan.so.1", f"-Wl,-rpath,{lib}"
    program = build(ws, "opting", *flags, *linking(ws, OF_PYPI), source=source)
    assert run(ws, program)[2] == [(1, 0)]
    check_is_served(ws, program)


def with_more(before="", after=""):
    """The program, with its variables global and code around its run."""
    return (
        PROGRAM.replace("OrtSession* session;", "")
        .replace("const OrtApi* api =", "api =")
        .replace("int serve(void) {", f"{GLOBALS}{before}\nint serve(void) {{")
        .replace("  return 0;", f"{after} return 0;")
    )


def test_session_that_is_released_at_the_exit(ws):
    # Its kernel is one of those that memplan runs a few rows at a time.
    text = "(float[n, 16] x) => (float[n, 40000] y) { h = MatMul(x, up)  g = com.microsoft.BiasGelu(h, bias)  y = com.microsoft.BiasGelu(g, bias) }"
    ws.write(parse(text, up=floats(16, 40000), bias=floats(40000), unused=floats(1 << 20)))
    ending = """static void end(void) { api->ReleaseSession(session); }
        __attribute__((constructor)) static void start(void) { atexit(end); }"""
    check_is_served(
        ws,
        build(ws, "ending", *linking(ws, OF_PYPI), source=with_more(ending)),
        MALLOC_PERTURB_="165",
        GLIBC_TUNABLES="glibc.malloc.tcache_count=0",
    )


def test_daemon_keeps_the_files_that_took_our_descriptors_numbers(ws):
    daemon = """fflush(stdout); int status = 0;
        if (fork() != 0) return wait(&status) < 0 || status != 0;
        closefrom(3);
        for (int i = 0; i < 30; ++i) open("log", O_WRONLY | O_CREAT, 0600);
        api->ReleaseSession(session);
        for (int i = 3; i < 33; ++i) if (write(i, "", 1) != 1) _exit(1);
        _exit(0);"""
    one_thread = "api->SetIntraOpNumThreads(options, 1)"
    program = build(
        ws, "daemon", *linking(ws, OF_PYPI), more=one_thread, source=with_more(after=daemon)
    )
    run(ws, MEMPLAN, "cache", "add", ws.model, "--dim", "n=1..4", MEMPLAN_ONNXRUNTIME=str(OF_PYPI))
    check_is_served(ws, program)


def test_unknown_release_is_passed_through(ws):
    newer = f"""#include <dlfcn.h>
        #include <onnxruntime_c_api.h>
        static const char* version(void) {{ return "1.99.0"; }}
        const OrtApiBase* OrtGetApiBase(void) {{
          static OrtApiBase base = {{.GetVersionString = version}};
          base.GetApi = ((const OrtApiBase* (*)(void))dlvsym(dlopen("{OF_PYPI}", RTLD_NOW), "OrtGetApiBase", "VERS_{OF_PYPI.name.partition(".so.")[2]}"))()->GetApi;
          return &base;
        }}"""
    library = build(
        ws, "newer.so", "-shared", "-fPIC", "-D_GNU_SOURCE", "-Wl,-Bsymbolic", source=newer
    )
    printed, said, sessions = run(
        ws, MEMPLAN, "exec", "--", build(ws, "program", get_base=opened(library))
    )
    assert printed.startswith("1.99.0") and sessions == []
    assert "stock ONNX Runtime 1.99.0 serves all of its sessions" in said and UNREACHED in said


def test_other_preloads_and_lookups_go_on_working(ws):
    wrapper = """#include <dlfcn.h>
        #include <stdio.h>
        int puts(const char* text) { return ((int (*)(const char*))dlsym(RTLD_NEXT, "puts"))(*text == 'a' ? "b" : text); }"""
    main = """#include <dlfcn.h>
        #include <stdio.h>
        int main(void) { puts("a"); return dlsym(RTLD_DEFAULT, "OrtGetApiBase") != 0 || dlerror() == 0; }"""
    library = ws.folder / build(
        ws, "wrapper.so", "-shared", "-fPIC", "-D_GNU_SOURCE", source=wrapper
    )
    linked = build(ws, "linked", "-D_GNU_SOURCE", library, source=main)
    assert run(ws, MEMPLAN, "exec", "--", linked)[0] == "b\n"
    assert (
        run(
            ws,
            MEMPLAN,
            "exec",
            "--",
            build(ws, "main", "-D_GNU_SOURCE", source=main),
            LD_PRELOAD=str(library),
        )[0]
        == "b\n"
    )


def test_python_is_served_and_keeps_its_own_start_up(ws):
    (own := ws.folder / "own").mkdir()
    (own / "sitecustomize.py").write_text("started = True")
    program = """import sys, sitecustomize
assert sitecustomize.started and "memplan" not in sys.modules
from onnxruntime import InferenceSession
import numpy
print(InferenceSession("model.onnx").run(None, {"x": numpy.ones((2, 16), "f")})[1].round(3))"""
    check_is_served(ws, sys.executable, "-c", program, PYTHONPATH=str(own), MEMPLAN_EXECUTABLE="")


def test_memplans_own_commands_work_under_it(ws):
    ws.cli("exec", "--", MEMPLAN, "compile", ws.model, "--dim", "n=1..4", "-o", "compiled")


def test_program_without_sessions_loads_nothing_more_and_is_told(ws):
    printed, said, _ = run(ws, MEMPLAN, "exec", "cat", "/proc/self/maps", LD_PRELOAD="")
    assert (
        PRELOADED.name in printed and "libmemplan.so" not in printed and "libstdc++" not in printed
    )
    assert "cat has ended, and " + UNREACHED in said


def test_environment_gains_only_what_it_needs(ws):
    command = (
        sys.executable,
        "-m",
        "memplan",
        "exec",
        "--",
        "sh",
        "-c",
        "env; grep SigIgn /proc/self/status",
    )
    alone, under = (
        set(run(ws, *own, LC_ALL="", LANG="C")[0].splitlines()) for own in (command[5:], command)
    )
    assert {line.partition("=")[0] for line in under - alone} == {
        "LD_PRELOAD",
        "PYTHONPATH",
        "MEMPLAN_EXEC",
    }


def test_status_and_signals_are_the_programs(ws):
    ws.cli("exec", "--", "sh", "-c", "exit 7", status=7)
    assert ws.cli("exec", "--", "./missing", status=127).stderr.count("\n") == 1
    ws.cli("exec", "--", ws.model, status=126)
    ws.cli("exec", status=2)
    with subprocess.Popen(
        [MEMPLAN, "exec", "--", "sh", "-c", "echo $$; exec sleep 60"], stdout=subprocess.PIPE
    ) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(signal.SIGUSR1)
    assert process.returncode == -signal.SIGUSR1
