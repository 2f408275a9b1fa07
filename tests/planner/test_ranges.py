"""Ranges are proved by formulas, and resolved at one size."""

import json

import numpy as np
import pytest
from support.workspace import ROOT, parse

ENCODER = (ROOT / "models/transformer_encoder.onnx").read_bytes()

# Valid only at multiples of 32. Its Pad does nothing at multiples of 64.
WINDOWS = parse(
    """(float[n] x) => (float[?] y) {
        rows = Reshape(x, by32)  a = Exp(x)  size = Shape(x)  over = Mod(size, window)
        short = Sub(window, over)  extra = Mod(short, window)  pads = Concat <axis = 0> (zero, extra)
        padded = Pad(a, pads)  y = Cos(padded) }""",
    by32=[-1, 32],
    window=[64],
    zero=[0],
)
NO_FORMULA = parse(
    """(float[n] x) => (float[?] y) { size = Shape(x)  real = Cast <to = 1> (size)  root = Sqrt(real)
        side = Cast <to = 7> (root)  a = Expand(one, side)  b = Exp(a)  y = Neg(b) }""",
    one=np.ones(1, "f"),
)


def test_pad_is_a_view_only_if_it_does_nothing_at_every_valid_size(ws):
    plan = ws.plan(WINDOWS, "--dim n=64..65536 --allow views")
    assert plan.profile["proved"]
    assert "padded" not in plan.shared()
    ws.cli("verify", ws.model, ws.output, "--run", "--dim", "n=544")
    limited = ws.plan(WINDOWS, "--dim n=64..4096 --limit n%64==0 --allow views")
    assert limited.shared()["padded"] == "a"


def test_slot_fits_a_peak_that_no_sample_meets(ws):
    model = parse(
        "(float[n] x) => (float[?] y) { s = Shape(x)  r = Mod(s, m)  y = Expand(one, r) }",
        m=[16001],
        one=np.ones(1, "f"),
    )
    assert ws.plan(model, "--dim n=1..100000")["y"]["shape"] == [16000]


def test_released_plan_with_an_unsound_view_is_refused(ws):
    kept = ROOT / "tests/data/unsound-view-1"
    error = ws.cli("verify", kept.with_suffix(".onnx"), kept.with_suffix(".memplan"), status=1)
    assert '"padded" is planned as a view' in error.stderr


def test_verify_says_what_it_proved_and_what_it_sampled(ws):
    def verdict(model, flags):
        ws.plan(model, flags, run=False)
        return ws.cli("verify", ws.model, ws.output).stdout

    assert "proved at every valid size" in verdict(WINDOWS, "--dim n=64..65536")
    assert "checked at all its 3 valid sizes" in verdict(WINDOWS, "--dim n=64..128")
    assert 'not proved at the others: the size of "a", since node 2 (Sqrt)' in verdict(
        NO_FORMULA, "--dim n=1..99999"
    )


def test_without_a_formula_sizes_are_sampled_and_nothing_is_shared(ws):
    plan = ws.plan(NO_FORMULA, "--dim n=1..10000 --allow all")
    assert (plan.profile["proved"], plan["y"]["shape"]) == (False, [100])
    assert plan.profile["unproved_cause"] == "node 2 (Sqrt) has no formula"
    assert not {"b", "y"} & set(plan.shared())
    assert "sampled, not proved" in plan.json["warnings"][0]
    assert ws.resolve("n=25")["y"]["bytes"] == 400


def test_sparse_valid_points_are_found_without_formulas(ws):
    model = parse(
        """(float[n] x) => (float[?] y) { size = Shape(x)  real = Cast <to = 11> (size)  whole = Round(real)
            count = Cast <to = 7> (whole)  a = Expand(one, count)  y = Reshape(a, by32) }""",
        one=np.ones(1, "f"),
        by32=[-1, 32],
    )
    ws.plan(model, "--dim n=33..1000000", run=False)
    points = ws.cli("verify", ws.model, ws.output).stdout.partition("sampled at ")[2].split()[0]
    assert int(points) > 500


def test_resolved_plan_is_exact_runs_and_gives_shape_arithmetic(ws):
    ranged = ws.plan(WINDOWS, "--dim n=64..65536 --allow all")
    exact = ws.resolve("n=96")
    assert (exact["rows"]["shape"], exact["y"]["shape"]) == ([3, 32], [128])
    assert exact.profile["values"]["pads"] == [0, 32]
    assert exact.arena < ranged.arena / 100
    assert "every slot was filled exactly" in ws.cli("verify", ws.model, "exact", "--run").stdout


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ("n=100", "invalid at n=100: node 0 (Reshape): the element count does not fit"),
        ("n=32", "no profile contains n=32"),
        ("m=64", 'no dim "m"'),
        ("n=64..96", "one size is needed"),
    ],
)
def test_resolve_refuses_what_the_plan_does_not_cover(ws, dims, message):
    ws.plan(WINDOWS, "--dim n=64..4096", run=False)
    assert message in ws.cli("resolve", ws.output, "--dim", dims, status=1).stderr


def test_resolving_a_format_1_plan_says_to_plan_again(ws):
    old = ROOT / "tests/data/unsound-view-1.memplan"
    assert "plan the model again" in ws.cli("resolve", old, "--dim", "n=64", status=1).stderr


def test_no_reuse_still_holds_once_resolved(ws):
    ws.plan(ENCODER, "--dim batch=1..4,seq=1..64 --no-reuse", run=False)
    exact = ws.resolve("batch=2,seq=5")
    assert exact.arena == exact.profile["no_reuse_bytes"]


def test_limit_cuts_the_range_down_and_is_enforced(ws):
    plan = ws.plan(ENCODER, "--dim batch=1..64,seq=1..64 --limit batch*seq<=128")
    assert plan.profile["proved"]
    assert (plan["hidden"]["bytes"], plan["scores"]["shape"]) == (128 * 32 * 4, [2, 4, 64, 64])
    ws.resolve("batch=64,seq=2")
    assert (
        "batch*seq<=128" in ws.cli("resolve", ws.output, "--dim", "batch=3,seq=43", status=1).stderr
    )
    assert "no size" in ws.error(ENCODER, "--dim batch=2..4,seq=2..4 --limit batch*seq<4")
    assert 'did you mean "seq"' in ws.error(ENCODER, "--dim batch=1,seq=1 --limit sqe<4")


@pytest.mark.parametrize(
    ("model", "dims", "step"),
    [(ENCODER, "batch=2,seq=1", 1), (WINDOWS, "n=64", 32)],
    ids=["encoder", "sparse"],
)
def test_maximize_finds_the_largest_top_that_fits(ws, model, dims, step):
    name = dims.split(",")[-1].split("=")[0]
    plan = ws.plan(model, f"--dim {dims}..65536 --budget 300KB --maximize {name}", run=False)
    top = next(dim["max"] for dim in plan.profile["dims"] if dim["name"] == name)
    assert plan.arena <= 300_000 < ws.plan(model, f"--dim {dims}..{top + step}", run=False).arena
    over = ws.cli("plan", ws.model, "--dim", f"{dims}..65536", "--budget", "300KB", status=3)
    assert f"--dim {dims.split(',')[-1]}..{top}" in over.stderr


def test_small_size_is_stacked_for_its_own_peak(ws):
    """The square is the peak at the top corner, so that packing leaves the chain loose."""
    widths = [1, 384, 192, 64, 384, 1]
    chain = " ".join(f"h{k + 1} = MatMul(h{k}, w{k})" for k in range(5))
    model = parse(
        f"""(float[n, 1] h0) => (float y) {{ {chain}  row = Transpose(h5)
            square = MatMul(h5, row)  y = ReduceSum <keepdims = 0> (square) }}""",
        **{f"w{k}": np.ones(widths[k : k + 2], "f") for k in range(5)},
    )
    ws.plan(model, "--dim n=1..4096", run=False)
    assert ws.resolve("n=64").arena == 64 * (384 + 192) * 4


def test_workspace_may_be_an_expression(ws):
    model = "(float[n] x) => (float[?] y) { y = Neg(x) }"
    engine = {"operators": {"Neg": {"workspace_bytes": "4*n*n"}}}
    assert ws.plan(model, "--dim n=1..100", engine).profile["nodes"][0]["workspace_bytes"] == 40000
    assert ws.resolve("n=10").profile["nodes"][0]["workspace_bytes"] == 400
    engine["operators"]["Neg"]["workspace_bytes"] = "m*m"
    assert '"m*m": dim "m" has no size' in ws.error(model, "--dim n=1", engine)


@pytest.mark.parametrize(
    ("call", "largest", "resolved"),
    [
        ("y = NonZero(x)", [2, 40], [2, 12]),
        ("y = Unique(x)", [40], [12]),
        ("y = Compress <axis = 0> (x, keep)", [10, 4], [3, 4]),
        (
            "b = Unsqueeze(x, zero)  s = Reshape(r, scores)  y = NonMaxSuppression(b, s, five)",
            [5, 3],
            [3, 3],
        ),
    ],
)
def test_data_dependent_dims_are_planned_at_their_bounds(ws, call, largest, resolved):
    model = parse(
        f"""(float[n, 4] x, bool[n] keep) => (float[?] z, float[?] r) {{ r = ReduceMax(x, one)  {call}
            f = Cast <to = 1> (y)  z = Cos(f) }}""",
        zero=[0],
        one=[1],
        five=[5],
        scores=[1, 1, -1],
    )
    assert ws.plan(model, "--dim n=1..10").dynamic() == {"y", "f", "z"}
    plan = ws.plan(model, "--dim n=1..10 --bound-dynamic --strict --allow all")
    assert (plan.profile["proved"], plan["z"]["shape"], plan.shared()["z"]) == (True, largest, "f")
    assert ws.resolve("n=3")["z"]["shape"] == resolved
    ws.cli("verify", ws.model, "exact", "--run")


def test_one_message_lists_every_hint_and_those_are_enough(ws):
    model = parse(
        """(int64 a, int64 b) => (int64[?] y) { first = Range(zero, a, one)  n = Size(first)
            more = Add(n, b)  second = Range(zero, more, one)  y = Concat <axis = 0> (first, second) }""",
        zero=0,
        one=1,
    )
    error = ws.error(model, "--strict")
    engine = json.loads(error[error.index('{"tensors"') :].replace("N", "50"))
    assert list(engine["tensors"]) == ["first", "second"]
    assert ws.plan(model, "--strict", engine, run=False)["y"]["shape"] == [100]


def test_budget_warns_of_what_it_does_not_count(ws):
    model = ROOT / "models/control_flow.onnx"
    done = ws.cli("plan", model, "--dim", "batch=1", "--budget", "1GB")
    assert "dynamic tensor(s) and the outputs of" in done.stderr
    assert all(row in done.stdout for row in ("weights", "the caller's", "in all", "unplanned"))


def test_bill_counts_weights_and_the_callers_tensors(ws):
    model = parse("(float[n, 8] x) => (float[?] y) { y = MatMul(x, w) }", w=np.ones((8, 2), "f"))
    profile = ws.plan(model, "--dim n=1..10 --outputs external").profile
    assert (profile["weight_bytes"], profile["external_bytes"]) == (64, 320 + 80)


@pytest.mark.parametrize(
    "tie", ["y = Add(all, mask)", "n = Size(all)  at = Range(zero, n, one)  y = Gather(mask, at)"]
)
def test_error_for_unbound_dims_suggests_what_the_graph_ties(ws, tie):
    model = parse(
        f"""(float[seq] x, float[past] cache, float[total] mask) => (float[?] y) {{
            all = Concat <axis = 0> (cache, x)  {tie} }}""",
        zero=0,
        one=1,
    )
    assert "--dim total=past+seq" in ws.error(model)


def test_dim_named_by_sympy_divides_exactly(ws):
    model = parse("(float[n] a, float[m] x) => (float[?] y) { y = Neg(x) }")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "floor(n/2 + 1/2)"
    assert ws.plan(model, "--dim n=1..5")["y"]["shape"] == [3]
    assert ws.resolve("n=3")["y"]["shape"] == [2]
