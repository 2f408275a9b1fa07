"""An include against the flow of data does not compile."""

import json
import shlex
import subprocess

import pytest
from support.workspace import MEMPLAN, ROOT


def preprocess_as(source, header, folder):
    """Includes `header` with the flags that the build gives `source`."""
    commands = json.loads((MEMPLAN.parents[1] / "compile_commands.json").read_text())
    entry = next(entry for entry in commands if entry["file"] == str(ROOT / source))
    words = shlex.split(entry["command"])
    (folder / "probe.cc").write_text(f'#include "{header}"\n')
    command = [*words[: words.index("-o")], "-E", "-o", folder / "probe.ii", folder / "probe.cc"]
    return subprocess.run(command, cwd=entry["directory"], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "allowed", "forbidden"),
    [
        ("schema/base/text.cc", "schema/base/errors.h", "memplan/schema.h"),
        ("planner/model/dim_space.cc", "planner/model/graph.h", "planner/model/engine.h"),
        ("planner/model/engine.cc", "planner/model/dim_space.h", "planner/shapes/call.h"),
        ("schema/pack/pack.cc", "schema/plan/arithmetic.h", "planner/model/graph.h"),
        ("planner/verify/aliasing.cc", "planner/model/graph.h", "planner/assign/roles.h"),
        (
            "planner/verify/verify_plan.cc",
            "planner/verify/liveness.h",
            "planner/assign/buffer_layout.h",
        ),
        ("planner/assign/order/tasks.cc", "planner/assign/roles.h", "onnx/onnx_pb.h"),
        ("runtime/device/device.cc", "schema/plan/describe.h", "google/protobuf/message.h"),
        ("runtime/device/device.cc", "runtime/access.h", "runtime/engines/ort_arena/replay.h"),
        ("runtime/engines/ort_arena/recording.cc", "memplan/pack.h", "schema/pack/instance.h"),
        ("tools/cli/csv_table.cc", "planner/model/user_text.h", "planner/model/model.h"),
    ],
)
def test_forbidden_include_fails(tmp_path, source, allowed, forbidden):
    assert preprocess_as(source, allowed, tmp_path).returncode == 0
    error = preprocess_as(source, forbidden, tmp_path).stderr
    assert "No such file" in error or "may not include protobuf" in error


def test_no_include_climbs_out_of_its_folder():
    """A relative path is the one way round what the build lets a target see."""
    files = [
        path
        for folder in ("schema", "planner", "runtime", "tools")
        for pattern in ("*.h", "*.cc")
        for path in (ROOT / folder).rglob(pattern)
    ]
    assert files
    assert [path for path in files if '#include "..' in path.read_text()] == []
