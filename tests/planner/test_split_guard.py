"""On any input that the original accepts, a split model is right or fails."""

import itertools

import numpy as np
import onnx
import pytest
from support.splitting import assert_equivalent, assert_right_or_refused, session, split
from support.workspace import parse

pytestmark = pytest.mark.in_process

draw = np.random.default_rng(0).standard_normal
WEIGHTS = {
    name: draw(shape, "f") / 4
    for name, shape in {
        "up": (8, 256),
        "down": (256, 8),
        "wide": (8, 512),
        "back": (512, 8),
    }.items()
}
MLP = "h = MatMul(x, up)  r = Relu(h)  y = MatMul(r, down)"
UNUSED = "a = MatMul(x, wide)  b = Relu(a)  c = MatMul(b, back)"


def rows(count):
    return draw((count, 8), "f")


@pytest.mark.parametrize(
    ("mask_rows", "dims", "valid"),
    [
        ("n", "n=1..512", {(1, 1), (4, 4), (6, 6), (64, 64)}),
        ("m", "n=1..512,m=n", {(1, 1), (4, 4), (6, 6), (64, 64)}),
        ("m", "k=1..128,n=4*k,m=n", {(4, 4), (64, 64)}),
    ],
)
def test_inputs_that_disagree(ws, mask_rows, dims, valid):
    graph = f"""(float[{mask_rows}, 1] mask, float[n, 8] x) => (float[?, 8] y) {{
        h = MatMul(x, up)  r = Mul(h, mask)  y = MatMul(r, down) }}"""
    assert split(ws, parse(graph, **WEIGHTS), f"--dim={dims} --allow=all")["regions"]
    pairs = itertools.product([1, 4, 6, 64, 600], repeat=2)
    requests = [{"mask": draw((m, 1), "f"), "x": rows(n)} for m, n in pairs]
    assert assert_right_or_refused(ws, requests) == len(valid)


@pytest.mark.parametrize(
    "body",
    [
        f"{UNUSED}  {MLP}",
        f"{MLP}  {UNUSED}",
        f"{UNUSED}  s = Shape(b)  f = Cast <to = 1> (s)  y = Unsqueeze(f, zero)",
        f"""{UNUSED}  {MLP.replace("y =", "t =")}  y = If(never) <
        then_branch = a () => (float[?, ?] p) {{ p = Identity(c) }},
        else_branch = b () => (float[?, ?] q) {{ q = Identity(t) }}>""",
    ],
)
def test_code_that_is_dead(ws, body):
    model = parse(
        f"(float[n, 8] x) => (float[?, ?] y) {{ {body} }}", **WEIGHTS, zero=[0], never=False
    )
    assert split(ws, model, "--dim=n=512 --allow=all")["regions"]
    assert assert_right_or_refused(ws, [{"x": rows(n)} for n in (100, 512, 2000)]) >= 1


def test_fed_default_is_honoured_or_no_input_any_more(ws):
    graph = """(float[n, 8] x, int64[1] axis, float[256, 8] down) => (float[?, ?] y) {
        h = MatMul(x, up)  r = Relu(h)  t = MatMul(r, down)  y = ReduceMax(t, axis) }"""
    model = ws.write(parse(graph, **WEIGHTS, axis=[1]))
    done = ws.cli("split", model, "-o", "split.onnx", "--dim=n=1..2048", "--allow=all")
    assert 'does not take the input "axis"' in done.stderr
    requests = [{"x": rows(50), "axis": np.int64([0])}, {"x": rows(50), "down": rows(256)}]
    assert assert_right_or_refused(ws, requests) == 1


def test_input_of_another_rank_than_was_given(ws):
    model = parse(f"(float[] x) => (float[] y) {{ {MLP} }}", **WEIGHTS)
    assert split(ws, model, "--shape=x=n,8 --dim=n=1..512 --allow=all")["regions"]
    assert assert_right_or_refused(ws, [{"x": rows(9)}, {"x": draw((9, 8, 8), "f")}]) == 1


def test_constants_are_valid_before_opset_9(ws):
    model = parse(f"(float[n, 8] x) => (float[n, 8] y) {{ {MLP} }}", opset=8, **WEIGHTS)
    assert split(ws, model, "--dim=n=256 --allow=all --budget=128KiB")["regions"]
    onnx.checker.check_model(ws.folder / "split.onnx", full_check=True)
    assert_equivalent(ws, [{"n": 256}])


def test_model_written_beside_links_to_its_weights_loads(ws):
    model = parse(f"(float[n, 8] x) => (float[n, 8] y) {{ {MLP} }}", **WEIGHTS)
    store, snapshot = ws.folder / "store", ws.folder / "snapshot"
    for folder in (store, snapshot):
        folder.mkdir()
    onnx.save(model, store / "model.onnx", save_as_external_data=True, location="weights")
    for name in ("model.onnx", "weights"):
        (snapshot / name).symlink_to(store / name)
    ws.cli("split", snapshot / "model.onnx", "-o", snapshot / "small.onnx", "--dim=n=1..256")
    onnx.checker.check_model(snapshot / "small.onnx")
    feeds = {"x": rows(50)}
    found, expected = (
        session(p).run(None, feeds) for p in (snapshot / "small.onnx", store / "model.onnx")
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_model_that_takes_a_sequence_is_left_whole(ws):
    graph = f"""(seq(float[256, 8]) members) => (float[?, 8] y) {{
        x = SequenceAt(members, first)  {MLP} }}"""
    assert not split(ws, parse(graph, **WEIGHTS, first=0), "--allow=all")["regions"]
