import json
import subprocess
import sys

import pytest
from support.workspace import MEMPLAN, ROOT

MODELS = ROOT / "models"
EXPECTED = json.loads((MODELS / "expected.json").read_text())


@pytest.mark.parametrize("allow", ["none", "all"])
@pytest.mark.parametrize("name", EXPECTED)
def test_sample_has_its_pinned_arena_and_runs(ws, name, allow):
    dims = "".join(f" --dim {dim}" for dim in EXPECTED[name]["dims"])
    assert (
        ws.plan((MODELS / f"{name}.onnx").read_bytes(), f"--allow {allow}{dims}").arena
        == EXPECTED[name][allow]
    )


def test_generator_makes_the_samples(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/models/make_models.py", tmp_path], check=True)
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {
        p.name: p.read_bytes() for p in MODELS.glob("*.onnx")
    }


def test_format_version_1_file_still_opens_whole(ws):
    """None of the three files in tests/data may ever be made again."""
    kept = ROOT / "tests/data/format-1"

    def assert_includes(now, then):
        if isinstance(then, dict | list):
            assert isinstance(then, dict) or len(now) == len(then)
            for key in then if isinstance(then, dict) else range(len(then)):
                assert_includes(now[key], then[key])
        else:
            assert now == then

    then = json.loads(kept.with_suffix(".json").read_text())
    del then["format_version"]
    assert_includes(
        json.loads(ws.cli("inspect", kept.with_suffix(".memplan"), "--json").stdout), then
    )
    ws.cli("verify", kept.with_suffix(".onnx"), kept.with_suffix(".memplan"), "--run")


def test_examples_run(ws):
    def run(name, *arguments):
        return subprocess.check_output(
            [MEMPLAN.with_name(f"example_{name}"), *arguments], text=True, cwd=ws.folder
        )

    for name in ("squares", "cubes"):
        ws.cli(
            "plan",
            MODELS / f"{name}.onnx",
            "--profile",
            "n=1..16",
            "--profile",
            "n=1..256",
            "--allow",
            "inplace,reorder",
            "-o",
            name,
        )
    ws.cli("plan", MODELS / "residual_cnn.onnx", "--dim", "batch=1..4", "-o", "cnn")
    assert run("first_tensor", "cnn").startswith("32768 bytes")
    assert "of 67108864 bytes held" in run("pools")
    assert "8000 requests, 0 wrong" in run("server", "squares", "cubes")
    assert " 0 wrong, 0 unexpected" in run(
        "ort_server", MODELS / "squares.onnx", MODELS / "cubes.onnx"
    )
