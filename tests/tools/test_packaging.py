"""The packages, used from outside the checkout as a new user would."""

import hashlib
import os
import re
import shutil
import subprocess
import sys

import pytest
from support import c_program
from support.cuda import stand_in
from support.drop_in import perceptron
from support.examples import check_examples, check_server_example
from support.ort_c_api import OF_PYPI
from support.serving import assert_same, floats, stock
from support.workspace import ROOT
from triton_server import triton

TOOLCHAIN = ROOT / ".toolchain"
CNN = ROOT / "models/residual_cnn.onnx"
SUBPROJECT = f"""include(FetchContent)
    FetchContent_Declare(memplan SOURCE_DIR {ROOT})
    FetchContent_MakeAvailable(memplan)"""
WITHOUT_THE_BUILD = {"LD_PRELOAD": "", "MEMPLAN_EXECUTABLE": "", "PYTHONPATH": ""}
needs_toolchain = pytest.mark.skipif(not TOOLCHAIN.exists(), reason="packages are made by ./dev")
pytestmark = [pytest.mark.long, pytest.mark.unsanitized, needs_toolchain]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def without(*packages):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in packages]
    return [f"-DCMAKE_PREFIX_PATH={TOOLCHAIN}", *hidden]


def build_consumer(ws, lists, *cmake_flags):
    (ws.folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.25)\nproject(consumer CXX)\n{lists}"
    )
    run("cmake", "-S", ws.folder, "-B", ws.folder / "build", "-G", "Ninja", *cmake_flags)
    run("cmake", "--build", ws.folder / "build")


def build_and_run_consumer(ws, how, *cmake_flags):
    shutil.copy(ROOT / "tools/examples/first_tensor.cc", ws.folder)
    lists = f"""{how}
        add_executable(app first_tensor.cc)
        target_link_libraries(app PRIVATE memplan::runtime)"""
    build_consumer(ws, lists, f"-DCUDAToolkit_ROOT={TOOLCHAIN}", *cmake_flags)
    ws.cli("plan", CNN, "--dim", "batch=1", "-o", ws.output)
    assert run(ws.folder / "build/app", ws.output).startswith("32768 bytes")


@pytest.fixture(scope="module")
def dist():
    run(ROOT / "dev", "package")
    return ROOT / "dist"


@pytest.fixture(scope="module")
def archive(dist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("moved")
    shutil.unpack_archive(max(dist.glob("*.tar.gz"), key=os.path.getmtime), folder)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def venv(dist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("with a space")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--no-index", max(dist.glob("*.whl"), key=os.path.getmtime))
    return folder


@pytest.fixture(params=["archive", "venv"])
def packaged(request):
    return request.getfixturevalue(request.param) / "bin/memplan"


def test_wheel_plans_serves_and_reports_without_the_toolchain(venv, tmp_path):
    bare = {"cwd": tmp_path, "env": {"PATH": str(venv / "bin")}}
    run(
        "python",
        "-c",
        f"import memplan; memplan.plan('{CNN}', dims={{'batch': 1}}).save('p')",
        **bare,
    )
    serve = (
        "import memplan; print(memplan.DeviceMemoryPool('p', 'cpu').tensor('stem').__dlpack__())"
    )
    assert "dltensor" in run("python", "-c", serve, **bare)
    assert "wrote" in run("memplan", "report", "p", "-o", "p.html", **bare)
    assert str(TOOLCHAIN) not in run(
        "ldd", next(venv.glob("lib/*/site-packages/memplan/_bundle/bin/memplan"))
    )


def test_exec_serves_c_and_python_from_a_package(packaged, ws):
    ws.write(perceptron())
    python = """import numpy, onnxruntime
print(onnxruntime.InferenceSession("model.onnx").run(None, {"x": numpy.ones((2, 16), "f")})[1].round(3))"""
    for command in (
        [c_program.build(ws, "program", *c_program.linking(ws, OF_PYPI))],
        [sys.executable, "-c", python],
    ):
        c_program.check_is_served(ws, *command, executable=packaged, **WITHOUT_THE_BUILD)


def test_triton_serves_through_a_link_to_a_packages_backend(packaged, ws):
    (backends := ws.folder / "backends").mkdir()
    own = run(packaged, "path", "triton-backends", env={}).removesuffix("\n")
    (backends / "memplan").symlink_to(f"{own}/memplan")
    (version := ws.folder / "models/layers/1").mkdir(parents=True)
    shutil.copy(ws.write(model := perceptron()), version / "model.onnx")
    (version.parent / "config.pbtxt").write_text('backend: "memplan"')
    variables = WITHOUT_THE_BUILD | {"MEMPLAN_ONNXRUNTIME": str(OF_PYPI)}
    with triton(ws.folder / "models", backends, **variables) as server:
        server.call("repository/models/layers/load", {})
        answer = server.infer("layers", feeds := {"x": floats(3, 16)})
        assert_same([answer["y"]], stock(model).run(["y"], feeds))
        assert re.search(r"^memplan_compilations{.*} 1$", server.metrics(), re.M)


def test_archives_examples_build_and_its_server_runs(archive, ws, monkeypatch):
    monkeypatch.setenv("MEMPLAN_ONNXRUNTIME", str(OF_PYPI))
    compiler = shutil.which("g++", path=os.defpath) or "g++"  # The system's, if it has one.
    examples, built = archive / "share/memplan/examples", ws.folder / "build"
    flags = f"-DCUDAToolkit_ROOT={TOOLCHAIN}", f"-DCMAKE_CXX_COMPILER={compiler}", "-GNinja"
    hidden = [
        f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("ONNX", "OnnxRuntime", "Protobuf")
    ]
    run("cmake", "-S", examples, "-B", built, *flags, *hidden)
    run("cmake", "--build", built)
    check_examples(ws, built / "bin")
    check_server_example(ws, built / "bin", examples / "models")


def test_archive_serves_find_package_from_anywhere(archive, ws):
    build_and_run_consumer(ws, "find_package(memplan REQUIRED)", f"-DCMAKE_PREFIX_PATH={archive}")
    assert (archive / "share/memplan/plan.fbs").exists()


@pytest.mark.parametrize(
    ("component", "reason"),
    [("planner", "not in this package"), ("onnxruntime", "needs ONNX Runtime"), ("x", "not exist")],
)
def test_missing_component_says_why(archive, ws, component, reason):
    flags = f"-DCMAKE_PREFIX_PATH={archive}", f"-DCUDAToolkit_ROOT={TOOLCHAIN}"
    hidden = "-DCMAKE_DISABLE_FIND_PACKAGE_OnnxRuntime=ON"
    with pytest.raises(AssertionError, match=reason.replace(" ", r"\s+")):
        build_consumer(ws, f"find_package(memplan REQUIRED COMPONENTS {component})", *flags, hidden)


def test_c_example_builds_from_the_archive_through_pkg_config_and_is_clean(archive, ws):
    environment = {"PKG_CONFIG_PATH": archive / "lib/pkgconfig"}
    flags = run(
        shutil.which("pkg-config"), "--cflags", "--libs", "memplan", env=environment
    ).split()
    source, app = ROOT / "tools/examples/c_server.c", ws.folder / "app"
    compiler = shutil.which("gcc", path=os.defpath) or "gcc"  # The system's, if it has one.
    run(compiler, "-std=c11", "-pedantic-errors", source, "-o", app, *flags)
    ws.cli("plan", ROOT / "models/squares.onnx", "--dim", "n=1..256", "-o", ws.output)
    checker = ["valgrind", "--error-exitcode=1", "--leak-check=full"] * bool(
        shutil.which("valgrind")
    )
    assert "f(256) = 65024" in run(*checker, app, ws.output)


def test_c_library_shares_no_symbol_and_no_library_with_its_process(archive):
    libraries = [archive / "lib/libmemplan.so", *archive.glob("lib/memplan/*")]
    rows = [row.split() for row in run("nm", "-D", "--defined-only", *libraries).splitlines()]
    names = [row[2] for row in rows if len(row) == 3 and row[1] != "A"]
    assert "memplan_version" in names
    assert [name for name in names if not name.startswith("memplan_")] == []
    assert " _Z" not in run("nm", "-D", "--undefined-only", *libraries).replace(" w _Z", "")
    needed = {line.split()[0] for line in run("ldd", libraries[0]).splitlines()}
    assert not {name for name in needed if re.match("lib(absl|proto|onnx|stdc|cud)", name)}


def test_examples_compile_against_the_installed_package(ws):
    run("cmake", "--install", ROOT / "build", "--prefix", ws.folder / "prefix")
    shutil.copytree(ROOT / "tools/examples", ws.folder / "tools/examples")
    lists = """find_package(memplan 0.1 REQUIRED COMPONENTS export onnxruntime planner session)
        foreach(name engine_server first_tensor ort_server pools)
          add_executable(example_${name} tools/examples/${name}.cc)
          target_link_libraries(example_${name} PRIVATE memplan::runtime memplan::onnxruntime)
        endforeach()
        add_executable(export export.cc)
        target_link_libraries(export PRIVATE memplan::export memplan::planner memplan::session)"""
    (ws.folder / "export.cc").write_text("""#include <memplan/export.h>
        #include <memplan/planner.h>
        #include <memplan/session.h>
        int main(int, char** argv) {
          const auto result = memplan::plan_model(argv[1], {.dims = {"batch=1"}});
          memplan::Session::create(argv[1], result.value().schema).value();
          memplan::record_model(argv[1], argv[2], {.dims = {"batch=1"}}).value();
          const auto split = memplan::split_model(argv[1], argv[3], {{.dims = {"batch=1"}}}).value();
          if (split.after.schema.profiles[0].arena_bytes > split.before.profiles[0].arena_bytes) return 1;
          return memplan::verify_plan(argv[1], result.value().schema).ok() ? 0 : 1;
        }""")
    build_consumer(ws, lists, f"-DCMAKE_PREFIX_PATH={ws.folder / 'prefix'};{TOOLCHAIN}")
    check_examples(ws, ws.folder / "build")
    recording, split = ws.folder / "cnn.recording", ws.folder / "split.onnx"
    run(ws.folder / "build/export", CNN, recording, split)
    assert recording.exists()
    ws.cli("plan", split, "--dim", "batch=1")


def test_subproject_builds_the_runtime_without_onnx_or_protobuf(ws):
    build_and_run_consumer(ws, SUBPROJECT, *without("ONNX", "Protobuf", "OnnxRuntime"))


def test_runtime_builds_without_cuda_and_refuses_a_cuda_device(ws):
    (ws.folder / "app.cc").write_text("""#include <iostream>
        #include <memplan/pools.h>
        int main() {
          memplan::GpuMemoryPool host(1024, {.device = memplan::Device::host()}), cuda(1024);
          std::cout << host.allocate(8).status() << " " << cuda.allocate(8).status();
        }""")
    lists = f"{SUBPROJECT}\nadd_executable(app app.cc)\ntarget_link_libraries(app memplan::runtime)"
    build_consumer(ws, lists, "-DMEMPLAN_CUDA=OFF", *without("Cudart", "OnnxRuntime"))
    assert run(ws.folder / "build/app").startswith("OK UNAVAILABLE: this memplan was built without")


@pytest.mark.parametrize("is_intact", [True, False])
def test_dev_fetches_micromamba_and_checks_it(tmp_path, is_intact):
    for name in ("dev", "environment.yml"):
        shutil.copy(ROOT / name, tmp_path)
    program = b"#!/bin/sh\necho stand-in ran; exit 7\n"
    for platform in ("linux-64", "linux-aarch64"):
        (tmp_path / f"micromamba-{platform}").write_bytes(program + b"#" * (not is_intact))
        (tmp_path / f"micromamba-{platform}.sha256").write_text(hashlib.sha256(program).hexdigest())
    (tmp_path / "bin").mkdir()
    for (
        tool
    ) in "bash dirname basename cksum cat uname mkdir curl cut sha256sum rm chmod mv".split():
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    environment = {"PATH": str(tmp_path / "bin"), "MEMPLAN_MICROMAMBA_RELEASE": tmp_path.as_uri()}
    said = subprocess.run(
        [tmp_path / "dev", "build"], env=environment, capture_output=True, text=True, check=False
    ).stderr
    assert ("stand-in ran" in said, "does not match" in said) == (is_intact, not is_intact)


def test_gpu_bundle_arrives_in_parts_and_runs_from_them_alone_over_the_stand_in(tmp_path):
    run(ROOT / "dev", "gpu-bundle", "--python", "{}.{}".format(*sys.version_info))
    *earlier, last = files = sorted((ROOT / "dist/gpu-bundle").iterdir())
    assert len(files) <= 10
    assert max(file.stat().st_size for file in files) <= 56 << 20
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "numpy")
    (cuda := tmp_path / "cuda").mkdir()
    stand_in.link(cuda)
    command = tmp_path / "venv/bin/python", "check_gpu.py"
    bare = {"LD_PRELOAD": cuda / stand_in.RUNTIME, "LD_LIBRARY_PATH": cuda}
    for file in earlier:
        shutil.copy(file, tmp_path)
    with pytest.raises(AssertionError, match=f"{last.name} is missing"):
        run(*command, cwd=tmp_path, env=bare)
    (tmp_path / last.name).write_bytes(last.read_bytes()[:-1])
    with pytest.raises(AssertionError, match=f"{last.name} is damaged or cut short"):
        run(*command, cwd=tmp_path, env=bare)
    shutil.copy(last, tmp_path)
    run(*command, cwd=tmp_path, env=bare)
    results = (tmp_path / "gpu-results.md").read_text()
    for text in (
        "| minilm | passed",
        "| cpu | passed",
        "values were not checked",
        "reached its end",
    ):
        assert text in results
