import json

import onnx
import pytest
from support.staged import timed
from support.workspace import ROOT

CNN = ROOT / "models/residual_cnn.onnx"
ENCODER = ROOT / "models/transformer_encoder.onnx"


def test_same_input_gives_the_same_bytes(ws):
    for name in ("a", "b"):
        ws.cli("plan", ENCODER, "--dim", "batch=1..2,seq=1..9", "--allow", "all", "-o", name)
    assert (ws.folder / "a").read_bytes() == (ws.folder / "b").read_bytes()


def test_summary_tells_bound_peak_and_savings(ws):
    text = ws.cli("plan", ENCODER, "--dim", "batch=8,seq=8").stdout
    for part in (
        "proved optimal",
        "without reuse",
        "live at the peak",
        "activated",
        "all, Gelu in place",
        "no plan written",
    ):
        assert part in text
    text = ws.cli("plan", ROOT / "models/control_flow.onnx", "--dim", "batch=1").stdout
    assert "stage(s), as a Session runs it" in text
    assert "(NonZero) gives a shape that depends on the data" in text


def test_over_budget_names_the_peak_and_keeps_the_old_plan(ws):
    ws.cli("plan", CNN, "--dim", "batch=1", "-o", "p", "--budget", "96KiB")
    old = (ws.folder / "p").read_bytes()
    error = ws.cli("plan", CNN, "--dim", "batch=2", "-o", "p", "--budget", "96KiB", status=3).stderr
    assert "96.00 KiB over the budget" in error
    assert "x0" in error
    assert (ws.folder / "p").read_bytes() == old


def test_diff_explains_growth_and_gates_on_a_budget(ws):
    ws.cli("plan", CNN, "--dim", "batch=1", "-o", "old")
    ws.cli("plan", CNN, "--dim", "batch=2", "-o", "new")
    assert "unchanged" in ws.cli("diff", "old", "old", "--budget", "1MB").stdout
    text = ws.cli("diff", "old", "new", "--budget", "100KiB", status=3).stdout
    assert "96.00 KiB -> 192.00 KiB (+96.00 KiB, +100.0%)" in text
    assert "+32.00 KiB  x0  float32[1, 8, 32, 32] from Relu -> float32[2, 8, 32, 32]" in text


def test_diff_sees_growth_that_only_a_stage_holds(ws):
    for name, width in {"old": 256, "new": 512}.items():
        onnx.save(timed(width), ws.model)
        ws.cli("plan", ws.model, "--dim", "n=1..4", "-o", name)
    assert "stage" not in ws.cli("diff", "old", "old").stdout
    text = ws.cli("diff", "old", "new").stdout
    assert "stage 1, with data dims at 1000  1.95 MiB -> 3.91 MiB" in text
    assert "+1000.00 KiB  wide  float32[1000, 256] from MatMul -> float32[1000, 512]" in text
    ws.cli("plan", ROOT / "models/control_flow.onnx", "--dim", "batch=1..4", "-o", "other")
    text = ws.cli("diff", "other", "new").stdout
    assert "stages       3 -> 2\n  largest stage, with data dims at 1000  512 B -> 3.91 MiB" in text


def test_no_reuse_gives_every_tensor_its_own_bytes(ws):
    profile = json.loads(ws.cli("plan", CNN, "--dim", "batch=1", "--no-reuse", "--json").stdout)[
        "profiles"
    ][0]
    assert profile["arena_bytes"] == profile["no_reuse_bytes"] > profile["lower_bound_bytes"]


@pytest.mark.parametrize(
    "words",
    [
        "",
        "paln m",
        "plan",
        "plan m --allow view",
        "plan m --budget lots",
        "report p -o p.png",
        "verify m p --dim n=1",
    ],
)
def test_wrong_usage_exits_with_2(ws, words):
    assert ws.cli(*words.split(), status=2).stderr


def test_output_never_replaces_the_model(ws):
    ws.write(CNN.read_bytes())
    assert (
        "overwrite"
        in ws.cli("plan", ws.model, "--dim", "batch=1", "-o", "model.onnx", status=1).stderr
    )


@pytest.mark.parametrize(
    "command", ["plan", "resolve", "inspect", "verify", "pack", "report", "diff"]
)
def test_help_has_an_example(ws, command):
    assert f"  memplan {command} " in ws.cli(command, "--help").stdout.partition("Example:")[2]


def test_version_names_product_and_format(ws):
    assert ws.cli("--version").stdout.strip().endswith(", plan format 4")
