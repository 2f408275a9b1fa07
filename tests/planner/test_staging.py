"""How a model is divided into stages, and what the tools show of them."""

import json

import memplan
import numpy as np
import onnx
from support import staged
from support.workspace import parse


def outline(profile, block=0):
    """Each instruction's kind, with its blocks' outlines after it."""
    return [
        item
        for step in profile["blocks"][block]["instructions"]
        for item in (step["kind"], *(outline(profile, inner) for inner in step["blocks"]))
    ]


def test_a_stage_ends_where_the_data_decides_a_size(ws):
    profile = ws.plan(staged.timed(), "--dim n=1..4 --allow all", run=False).profile
    assert (profile["dynamic_tensors"], profile["unplanned_tensors"]) == (5, 1)
    assert [stage["data_dims"] for stage in profile["stages"]] == [[], ["times_0"]]
    assert profile["blocks"][0]["instructions"][1]["released"] == ["times"]


def test_a_stage_resolves_to_an_ordinary_plan(ws):
    plan = memplan.plan(staged.timed(), dims={"n": (1, 4)}, allow="all")
    exact = plan.resolve({"times_0": 100}, stage=1)
    assert exact.profiles[0].tensors["wave"].shape == [100, 256]
    assert exact.arena_bytes == 100 * 256 * 4
    plan.save(ws.output)
    error = ws.cli("resolve", ws.output, "--stage", "2", status=1).stderr
    assert "there is no stage 2: the profile has 2" in error


def test_sizes_that_do_not_depend_on_each_other_end_one_stage(ws):
    graph = """(float[8] x, float[8] z) => (float y, float w) {
      i = NonZero(x)  a = Gather(x, i)  y = ReduceSum<keepdims = 0>(a)
      j = NonZero(z)  b = Gather(z, j)  w = ReduceSum<keepdims = 0>(b)
    }"""
    _, second = ws.plan(graph).profile["stages"]
    assert [(dim["name"], dim["max"]) for dim in second["profile"]["dims"]] == [
        ("i_1", 8),
        ("j_1", 8),
    ]


def test_a_body_is_planned_once_with_a_dim_for_what_grows(ws):
    profile = ws.plan(staged.GROWING, "--dim n=1..3", run=False).profile
    assert outline(profile) == ["loop", ["run"]]
    (body,) = profile["stages"]
    assert (body["place"], len(body["data_dims"]), profile["unplanned_tensors"]) == (
        "#0/body/",
        2,
        0,
    )


def test_functions_are_planned_with_their_attributes(ws):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "local": 1]>
      g (float[4, 6] x) => (float[4, 12] wide, float[8, 6] tall) {
        wide = local.twice<along = 1>(x)  tall = local.twice(x)
      }
      <domain: "local", opset_import: ["": 21]>
      twice <along: int = 0> (a) => (b) {
        e = Exp(a)  both = Concat<axis: int = @along>(e, a)  b = Neg(both)
      }""")
    profile = ws.plan(model, run=False).profile
    shapes = {t["name"]: t["shape"] for t in profile["stages"][0]["profile"]["tensors"]}
    assert (shapes["#0/both"], shapes["#1/both"], profile["unplanned_tensors"]) == (
        [4, 12],
        [8, 6],
        0,
    )


def test_a_branch_that_only_gives_the_outputs_needs_no_stage(ws):
    graph = """(float[4] x, bool c) => (float[4] y) { y = If(c) <
      then_branch = t () => (float[] r) { r = Exp(x) },
      else_branch = f () => (float[] r) { r = Neg(x) }> }"""
    profile = ws.plan(graph).profile
    assert (profile["stages"], profile["unplanned_tensors"]) == ([], 0)


def test_a_branch_that_is_invalid_at_the_top_stays_within_its_node(ws):
    graph = """(float[n] x, bool c) => (float y) { y = If(c) <
      then_branch = t () => (float[] r) { s = Squeeze(x, first)  r = Exp(s) },
      else_branch = f () => (float[] r) { s = ReduceSum<keepdims = 0>(x)  r = Neg(s) }> }"""
    profile = ws.plan(parse(graph, first=[0]), "--dim n=1..4", run=False).profile
    assert (profile["stages"], profile["unplanned_tensors"]) == ([], 2)


def test_the_engine_file_and_the_limits_apply_within_stages(ws):
    graph = """(float[b, s] x, bool c) => (float y) { y = If(c) <
      then_branch = t () => (float[] r) { e = Exp(x)  r = ReduceSum<keepdims = 0>(e) },
      else_branch = f () => (float[] r) { e = Exp(one)  r = Neg(e) }> }"""
    engine = {"operators": {"Exp": {"workspace_bytes": "1024*s"}}}
    flags = "--dim b=1..64,s=1..64 --limit b*s<=128"
    stages = ws.plan(parse(graph, one=np.float32(1)), flags, engine).profile["stages"]
    for stage in stages:
        assert max(node["workspace_bytes"] for node in stage["profile"]["nodes"]) == 1024 * 64
    assert max(tensor["bytes"] for tensor in stages[0]["profile"]["tensors"]) == 128 * 4


def test_a_scan_has_formulas(ws):
    graph = """(float[3] s, float[3, n] x) => (float[n, 3] y) { last, y = Scan(s, x) <
      num_scan_inputs = 1, scan_input_axes = [1],
      body = step (float[3] a, float[3] b) => (float[3] c, float[3] d) { c = Add(a, b)  d = Neg(c) }> }"""
    assert ws.plan(graph, "--dim n=1..5000").profile["proved"]
    assert ws.resolve("n=7")["y"]["shape"] == [7, 3]


def test_verify_runs_the_stages_too(ws):
    ws.plan(staged.merged(), "--dim t=1..4,s=1..9,p=0..40", run=False)
    assert (
        "its stages gave the same outputs" in ws.cli("verify", ws.model, ws.output, "--run").stdout
    )


def test_inspect_and_report_show_the_stages(ws):
    ws.plan(staged.merged(), "--dim t=1..4,s=1..9,p=0..40", run=False)
    lines = ws.cli("inspect", ws.output).stdout.splitlines()
    assert [line.split(":")[0].strip() for line in lines[-5:]] == [
        'if for "y"', "then", "stage 0", "else", "stage 1",
    ]  # fmt: skip
    ws.cli("report", ws.output, "-o", "page.html")
    page = (ws.folder / "page.html").read_text()
    drawn = json.loads(page.split('type="application/json">')[1].split("</script>")[0])["profiles"]
    assert [each["dims"].split(":")[0] for each in drawn[1:]] == ["stage 0", "stage 1"]
    assert "#0/then_branch/all" in json.dumps(drawn[1]["regions"])
