"""What `memplan compile` chooses, and whether its bill is true."""

import json
import subprocess
import sys

import memplan
import numpy as np
import onnx
import pytest
from support.compiling import compile_and_compare, memory_for
from support.serving import assert_same, floats, stock, tokens
from support.workspace import CUSTOM_OPS, MEMPLAN, ROOT, parse

pytestmark = pytest.mark.in_process

ENCODER = onnx.load(ROOT / "models/transformer_encoder.onnx")
RANGES = {"batch": (1, 64), "seq": (1, 64)}
MIB = 1 << 20


def upscaler(activation="Tanh"):
    return parse(
        f"""(float[batch, 3, h, w] x) => (float[batch, 1, ?, ?] y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, first)  b = Resize<mode = "linear">(a, "", doubled)
        c = {activation}(b)  y = Conv<pads = [1, 1, 1, 1]>(c, second) }}""",
        first=floats(32, 3, 3, 3) / 5,
        second=floats(1, 32, 3, 3) / 17,
        doubled=np.float32([1, 1, 2, 2]),
    )


def test_bill_covers_what_serving_takes_from_a_budget(ws):
    requests = [tokens(*sizes) for sizes in ((1, 1), (64, 64), (33, 17))]
    bill, _ = compile_and_compare(ws, ENCODER, requests, dims=RANGES)
    assert bill.row_dim == "batch"
    assert bill.total_bytes == bill.weight_bytes + bill.working_bytes
    assert bill.arena_bytes < memplan.plan(ENCODER, dims=RANGES, allow="all").arena_bytes
    budget = memplan.MemoryBudget(bill.working_bytes)
    session = memplan.Session(ws.folder / "compiled", threads=1, budget=budget)
    for feeds in requests:
        session.run(None, feeds)
    assert budget.held_bytes > bill.working_bytes / 2


def test_too_many_rows_are_refused_as_any_size_outside_the_ranges(ws):
    _, session = compile_and_compare(ws, ENCODER, [], dims=RANGES)
    with pytest.raises(memplan.MemplanError, match="batch"):
        session.run(None, tokens(65, 64))


def test_large_image_runs_in_pieces_and_a_small_one_whole(ws):
    dims = {"batch": (1, 2), "h": (8, 256), "w": (8, 256)}
    small, large = {"x": floats(1, 3, 16, 9)}, {"x": floats(1, 3, 255, 256)}
    requests = [small, large, {"x": floats(2, 3, 131, 256)}]
    bill, session = compile_and_compare(ws, upscaler(), requests, dims=dims)
    assert bill.is_split
    assert bill.arena_bytes + bill.scratch_bytes < 32 * 512 * 512 * 4  # The size of b alone.
    calls = [session.stats().kernel_calls]
    for feeds in (small, large):
        session.run(None, feeds)
        calls.append(session.stats().kernel_calls)
    assert calls[1] - calls[0] < 8 < calls[2] - calls[1]


@pytest.mark.parametrize("is_planted", [False, True])
def test_wrong_split_is_caught_though_only_cheap_sizes_are_compared(ws, is_planted):
    """The library's Softsign is not elementwise, as the planner takes it to be."""
    flags = ["--custom-ops", CUSTOM_OPS] * is_planted
    model, dims = ws.write(upscaler("Softsign")), "--dim=batch=1,h=8..1024,w=8..1024"
    done = ws.cli("compile", model, dims, "--threads=1", "-o", "out", "--json", *flags)
    assert json.loads(done.stdout)["is_split"] != is_planted
    assert ("differs from the original's" in done.stderr) == is_planted


@pytest.mark.unsanitized
def test_compiler_takes_far_less_than_the_largest_request(ws):
    """Stock ONNX Runtime would take 2 GiB for b alone. The bill's scratch is scaled up to that size."""
    program = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, file=sys.stderr)"""
    command = [
        MEMPLAN,
        "compile",
        ws.write(upscaler()),
        "--dim=batch=1,h=8..2048,w=8..2048",
        "--threads=1",
        "-oout",
        "--json",
    ]
    done = subprocess.run(
        [sys.executable, "-c", program, *command], cwd=ws.folder, capture_output=True, check=True
    )
    assert int(done.stderr.split()[-1]) < 400 * MIB
    budget = memplan.MemoryBudget(json.loads(done.stdout)["working_bytes"])
    session = memplan.Session(ws.folder / "out", budget=budget)
    assert session.run(None, {"x": floats(1, 3, 2048, 2048)})[0].shape == (1, 1, 4096, 4096)


def test_memory_is_met_with_fewer_rows(ws):
    memory = memory_for(ws, ENCODER, 0.2, dims=RANGES)
    bill, _ = compile_and_compare(ws, ENCODER, [tokens(9, 64)], dims=RANGES, memory=memory)
    assert bill.total_bytes <= memory
    assert not bill.is_split


def test_memory_that_cannot_be_met_says_what_holds_it_up_and_writes_nothing(ws):
    ws.write(
        parse("(float[n, 512] x) => (float[n, 512] y) { y = MatMul(x, w) }", w=floats(512, 512))
    )
    for memory, cause in (("1000KiB", "the weights alone"), ("3MiB", "narrow the ranges")):
        words = "compile", ws.model, "-o", "compiled", "--dim=n=1..1024", "--memory", memory
        assert cause in ws.cli(*words, status=3).stderr
    assert list(ws.folder.iterdir()) == [ws.model]


def test_state_is_billed_and_carried(ws):
    model = parse(
        """(float[1, 4] x, float[past, 4] cache) => (float[1, 4] y, float[?, 4] longer) {
        longer = Concat<axis = 0>(cache, x)  y = ReduceSum(longer, first) }""",
        first=np.int64([0]),
    )
    options = {"dims": {"past": (0, 1023)}, "state": {"cache": "longer"}}
    bill, session = compile_and_compare(ws, model, [], **options)
    assert bill.state_bytes >= 1024 * 4 * 4
    state, rows = session.new_state(), floats(5, 1, 4)
    sums = [session.run(None, {"x": row}, state=state)[0] for row in rows]
    assert_same(sums, list(rows.cumsum(axis=0)))


def test_default_can_still_be_replaced(ws):
    model = parse(
        "(float[n, 2] x, float[2] b) => (float[n, 2] y) { c = Exp(b)  y = Add(x, c) }", b=floats(2)
    )
    requests = [{"x": floats(3, 2)}, {"x": floats(3, 2), "b": floats(2)}]
    compile_and_compare(ws, model, requests, dims={"n": (1, 4)})


@pytest.mark.parametrize("name", ["branchy_cnn", "control_flow", "residual_cnn"])
def test_samples_give_stocks_outputs(ws, name):
    path = ROOT / f"models/{name}.onnx"
    feeds = {
        each.name: floats(*(3 if size == "batch" else size for size in each.shape))
        for each in stock(path).get_inputs()
    }
    dims = {} if name == "branchy_cnn" else {"batch": (1, 4)}
    compile_and_compare(ws, onnx.load(path), [feeds], dims=dims)


def test_other_commands_take_the_folder(ws):
    ws.write(ENCODER)
    done = ws.cli("compile", ws.model, "-o", "compiled", "--dim=batch=1..4,seq=1..8", "--json")
    bill = json.loads(done.stdout)
    assert bill.items() >= json.loads(ws.cli("inspect", "compiled", "--json").stdout).items()
    assert "working" in ws.cli("inspect", "compiled").stdout
    assert "batch=3" in ws.cli("run", "compiled", "--dim=batch=3,seq=5").stdout
    ws.cli("verify", "compiled", "--run")
    ws.cli("report", "compiled", "-o", "report.html")
    assert "working memory" in (ws.folder / "report.html").read_text()
