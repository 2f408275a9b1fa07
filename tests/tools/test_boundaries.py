"""An include against the order of the layers does not compile."""

import collections
import json
import re
import shlex
import subprocess
from pathlib import Path

import onnx
import pytest
from support.workspace import MEMPLAN, ROOT


def preprocess_as(target, header, folder):
    """Includes `header` with the flags that the build gives the target's sources."""
    commands = json.loads((MEMPLAN.parents[1] / "compile_commands.json").read_text())
    entry = next(entry for entry in commands if f"/memplan_{target}.dir/" in entry["command"])
    words = shlex.split(entry["command"])
    (folder / "probe.cc").write_text(f'#include "{header}"\n')
    command = [*words[: words.index("-o")], "-E", "-o", folder / "probe.ii", folder / "probe.cc"]
    return subprocess.run(command, cwd=entry["directory"], capture_output=True, text=True)


def sources(*folders):
    found = [
        path
        for name in folders
        for path in (ROOT / name).rglob("*")
        if path.suffix in (".h", ".cc")
    ]
    assert found
    return {str(path.relative_to(ROOT)): re.sub("//.*", "", path.read_text()) for path in found}


@pytest.mark.parametrize(
    ("layer", "allowed", "forbidden"),
    [
        ("base", "schema/base/errors.h", "memplan/schema.h"),
        ("pack", "schema/plan/arithmetic.h", "planner/model/graph.h"),
        ("onnx", "schema/onnx/fingerprint.h", "planner/model/model.h"),
        ("symbolic", "schema/plan/formula_steps.h", "onnx/onnx_pb.h"),
        ("model", "planner/symbolic/formula.h", "planner/shapes/call.h"),
        ("verify", "planner/model/graph.h", "planner/assign/roles.h"),
        ("planner", "memplan/pack.h", "memplan/device.h"),
        ("device", "schema/plan/describe.h", "google/protobuf/message.h"),
        ("device", "runtime/device/budget.h", "runtime/allocator/heap.h"),
        ("pools", "runtime/allocator/heap.h", "memplan/arena_set.h"),
        ("arena", "runtime/allocator/heap.h", "memplan/state.h"),
        ("ort_arena", "memplan/pack.h", "schema/pack/instance.h"),
        ("ort_arena", "memplan/growing_arenas.h", "runtime/arena/lease_queue.h"),
        ("weights", "schema/compiled/stored_file.h", "onnx/onnx_pb.h"),
        ("ort", "runtime/weights/weight_file.h", "runtime/bind/program.h"),
        ("bind", "runtime/ort/plain_session.h", "runtime/execute/execution.h"),
        ("execute", "runtime/bind/program.h", "memplan/session.h"),
        ("session", "memplan/arena_set.h", "runtime/device/backend.h"),
        ("session", "schema/onnx/fingerprint.h", "planner/model/graph.h"),
        ("session", "memplan/schema.h", "memplan/planner.h"),
        ("c_api", "memplan/typed_pools.h", "runtime/allocator/caching_allocator.h"),
    ],
)
def test_forbidden_include_fails(tmp_path, layer, allowed, forbidden):
    assert (ROOT / forbidden).exists() or not forbidden.startswith(("schema", "planner", "runtime"))
    assert preprocess_as(f"{layer}_layer", allowed, tmp_path).returncode == 0
    error = preprocess_as(f"{layer}_layer", forbidden, tmp_path).stderr
    assert "No such file" in error or "may not include protobuf" in error


def test_no_include_climbs_out_of_its_folder():
    """A relative path is the one way round what the build lets a target see."""
    files = sources("schema", "planner", "runtime", "tools")
    assert [path for path, code in files.items() if '#include "..' in code] == []


def test_engines_use_nothing_internal_to_the_runtime():
    """Inline functions make the public headers show these, so the compiler cannot refuse them."""
    above_the_core = "weights", "ort", "bind", "execute", "session", "serving", "ort_arena", "c_api"
    above_the_core += "ort_api", "triton"
    internal = re.compile(r"internal::(?!SessionCore)|\.(storage|backend|account)\(\)")
    files = sources(*(f"runtime/{name}" for name in above_the_core), "tools/examples")
    assert [path for path, code in files.items() if internal.search(code)] == []


def test_operators_are_named_only_where_they_are_known_or_written():
    knows = (
        "planner/operators/",
        "planner/verify/",
        "schema/onnx/",
        "schema/plan/features.cc",
        "schema/plan/include/memplan/schema.h",
        "runtime/ort/kernel_facts",
        "runtime/state/operator_facts.h",
    )
    writes_nodes = (
        "planner/split/guard.cc",
        "planner/split/node_writer",
        "planner/split/region_writer.cc",
        "planner/split/rewrite.cc",
        "planner/split_stages.cc",
        "runtime/ort/processor_traits.cc",
        "runtime/execute/run_tensors.cc",
        "runtime/ort_api/interface.cc",
    )
    names = "|".join(schema.name for schema in onnx.defs.get_all_schemas())
    named = re.compile(rf'(?<!set_op_type\()"({names})"')
    files = sources("schema", "planner", "runtime", "tools")
    found = [path for path, code in files.items() if named.search(code)]
    assert [path for path in found if not path.startswith(knows + writes_nodes)] == []


def test_no_folder_of_the_runtime_has_over_32_files():
    folders = collections.Counter(str(Path(path).parent) for path in sources("runtime"))
    assert {folder: count for folder, count in folders.items() if count > 32} == {}
