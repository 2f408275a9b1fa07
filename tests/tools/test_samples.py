import json
import subprocess
import sys

import pytest
from support.examples import check_examples, check_server_example
from support.serving import stock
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


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_file_of_each_format_version_still_opens_whole(ws, version):
    kept = ROOT / f"tests/data/format-{version}"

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
    model = kept.with_name("compiled-2") if version == 4 else kept
    ws.cli("verify", model.with_suffix(".onnx"), kept.with_suffix(".memplan"), "--run")


def test_examples_run(ws):
    check_examples(ws, MEMPLAN.parent)


def test_server_example_runs_two_real_models(ws):
    check_server_example(ws, MEMPLAN.parent)


def test_compiled_server_example_gives_stocks_value(ws):
    model = ROOT / "models/transformer_encoder.onnx"
    ws.cli("compile", model, "--dim", "batch=1..2,seq=1..8", "-o", "compiled")
    command = [MEMPLAN.parent / "example_compiled_server", ws.folder / "compiled"]
    (expected,) = stock(model).run(None, {"tokens": [[3, 1, 4]]})
    assert float(subprocess.check_output(command)) == pytest.approx(expected.flat[0], abs=1e-4)
