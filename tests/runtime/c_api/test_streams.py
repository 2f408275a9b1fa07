"""Outputs never destroy another file, and inputs of the wrong kind are not read whole."""

import subprocess

import numpy as np
import onnx
import pytest
from support.workspace import MEMPLAN, parse

MODEL = parse("(float[4] x) => (float[4] y) { y = Add(x, w) }", w=np.ones(4, "f"))
WRITERS = ["plan model.onnx", "resolve model.memplan", "pack in.csv"]


def shell(ws, command):
    return subprocess.check_output(["bash", "-ec", command], cwd=ws.folder)


@pytest.mark.parametrize("output", ["weights.bin", "link"])
def test_external_weights_are_not_overwritten(ws, output):
    copy = onnx.ModelProto.FromString(MODEL.SerializeToString())
    onnx.save(copy, ws.model, save_as_external_data=True, location="weights.bin", size_threshold=0)
    (ws.folder / "link").symlink_to("weights.bin")
    assert "would overwrite an input" in ws.cli("plan", ws.model, "-o", output, status=1).stderr
    assert (ws.folder / "weights.bin").read_bytes() == np.ones(4, "f").tobytes()


@pytest.mark.parametrize("command", WRITERS)
def test_open_descriptor_gets_the_file_alone_after_what_it_holds(ws, command):
    ws.plan(MODEL, run=False)
    (ws.folder / "in.csv").write_text("id,lower,upper,size\na,0,1,8\n")
    run = f"'{MEMPLAN}' {command} -o"
    whole = shell(ws, f"{run} out >/dev/null; cat out")
    assert shell(ws, f"{run} /dev/stdout") == whole
    assert shell(ws, f"echo old >log; {run} /dev/stdout >>log; cat log") == b"old\n" + whole
    assert shell(ws, f"echo old >log; {run} /dev/fd/3 3>>log >&2; cat log") == b"old\n" + whole


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cat /dev/zero | '{}' inspect /dev/stdin", b"not a"),
        ("cat /dev/zero | '{}' pack /dev/stdin -o out", b"NUL bytes"),
        ("yes a log | '{}' pack /dev/stdin -o out", b"no header found"),
        ("cat /dev/zero | '{}' plan model.onnx --engine /dev/stdin", b"NUL bytes"),
    ],
)
def test_endless_file_of_another_kind_is_refused_for_its_head(ws, command, message):
    assert message in shell(ws, f"! {command.format(MEMPLAN)} 2>&1")
