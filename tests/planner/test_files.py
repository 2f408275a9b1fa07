import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.workspace import MEMPLAN, ROOT, parse

SAMPLE = (ROOT / "models/residual_cnn.onnx").read_bytes()
RESHAPE = "(float[6] x) => (float[?] y) { a = Mul(x, w) y = Reshape(a, s) }"


def calls(levels, width):
    header = '<domain: "custom", opset_import: ["" : 21, "custom" : 1]>'
    text = "(float[1] x) => (float[1] y) { y = custom.F0(x) }"
    for level in range(levels):
        body = " ".join(f"p{i + 1} = custom.F{level + 1}(p{i})" for i in range(width))
        text += f"{header} F{level} (p0) => (p{width}) {{ {body} }}"
    return text


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04 and so on", "zip archive"),
        (b"hello, world", "not an ONNX model"),
        (SAMPLE[:5000], "truncated"),
        (
            "(float[1] x) => (float[1] y) { y = Neg(a) a = Neg(b) b = Neg(a) }",
            "cycle through node 1",
        ),
        ("(float[1] x) => (float[1] y) { y = Neg(z) }", '"z", which is undefined'),
        ("(float[1] x) => (float[1] y) { y = Neg(x) y = Abs(x) }", "defined twice"),
        ("(float[1] x) => (float[1] y) { y = Add(x) }", "malformed"),
        ("(float[4611686018427387904] x) => (float[1] y) { y = Neg(x) }", "size"),
        (f"(float[{','.join('1' * 65)}] x) => (float[1] y) {{ y = Neg(x) }}", "rank over 64"),
        ("(float[1] x, int64[2000000000] s) => (float[1] y) { y = Resize(x, , , s) }", "too long"),
        (
            "(float[1] x) => (float[1] y) { y = Scan <num_scan_inputs = -9223372036854775807, body = b (float a) => (float a) {}> (x, x) }",
            "num_scan_inputs is out of range",
        ),
        (
            "(float[7] x) => (float[] a) { a, b, c = Split <num_outputs = 1> (x) }",
            "num_outputs is not",
        ),
        (calls(30, 1), "nest over 24"),
        (calls(12, 10), "over 2000000 nodes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_file_gets_one_line(ws, model, message):
    error = ws.error(model)
    assert message in error
    assert error.count("\n") == 1


def test_unsorted_nodes_and_initializers_listed_as_inputs(ws):
    plan = ws.plan(
        parse(
            "(float[2] x, float[2] w) => (float[2] y, float[2] a) { y = Neg(a) a = Add(x, w) }",
            w=np.ones(2, "f"),
        )
    )
    assert plan.profile["order"] == [1, 0]
    assert "w" not in plan


def external(model, index, location):
    tensor = model.graph.initializer[index]
    data = tensor.raw_data
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    return data


def test_external_data_is_read_only_for_shapes_and_only_inside_the_folder(ws):
    model = parse(RESHAPE, w=np.ones(6, "f"), s=[2, 3])
    external(model, 0, "absent.bin")
    data = external(model, 1, "shape.bin")
    assert '"shape.bin" is absent' in ws.plan(model, run=False)["y"]["cause"]
    (ws.folder / "shape.bin").write_bytes(data)
    assert ws.plan(model)["y"]["shape"] == [2, 3]
    outside = ws.folder.parent / "outside.bin"
    outside.write_bytes(data)
    (ws.folder / "link.bin").symlink_to(outside)
    for location in ("../outside.bin", str(outside), "link.bin"):
        model.graph.initializer[1].external_data[0].value = location
        assert "outside the model's folder" in ws.error(model)


def test_absent_weights_and_tensors_over_4_gib(ws):
    model = parse(
        "(float[2, 1] x) => (float[?] y) { a = MatMul(x, w) y = Neg(a) }", w=np.ones((1, 1), "f")
    )
    external(model, 0, "absent.bin")
    model.graph.initializer[0].dims[1] = 3 << 28
    plan = ws.plan(model, run=False)
    assert (plan["y"]["bytes"], plan.arena) == (6 << 30, 12 << 30)


def test_inline_weights_are_not_loaded(ws):
    def peak_kib(rows):
        ws.write(
            parse(
                "(float[1024] x) => (float[?] y) { y = MatMul(w, x) }",
                w=np.zeros((rows, 1024), "f"),
            )
        )
        # A fresh small parent, since a child's peak starts from its parent's.
        script = "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2].ru_maxrss)"
        output = subprocess.check_output(
            [sys.executable, "-c", script, MEMPLAN, "plan", ws.model], text=True
        )
        assert "arena" in output
        return int(output.split()[-1])

    assert peak_kib(50_000) - peak_kib(1) < 20_000


def test_fingerprint_follows_structure_and_shape_constants_but_not_weights(ws):
    def fingerprint(graph=RESHAPE, w=1.0, s=(2, 3)):
        return ws.plan(parse(graph, w=np.full(6, w, "f"), s=s), run=False).json["fingerprint"]

    moved_edge = RESHAPE.replace("Reshape(a", "Reshape(x")
    assert (
        len({fingerprint(s=(3, 2)), fingerprint(moved_edge), fingerprint(), fingerprint(w=2.0)})
        == 3
    )
    ws.write(parse(moved_edge, w=np.ones(6, "f"), s=[2, 3]))
    assert "another graph" in ws.cli("verify", ws.model, ws.output, status=1).stderr
