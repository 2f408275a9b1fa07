"""`memplan split`: budgets, files, and what a split model keeps of the original."""

import json

import memplan
import numpy as np
import onnx
import pytest
from support.serving import assert_same, floats, stock
from support.splitting import assert_equivalent, feeds_for, session, split
from support.workspace import ROOT, parse

pytestmark = pytest.mark.in_process

MLP = """(float[n, t, 16] x) => (float[n, t, 16] y) {
    h = MatMul(x, up)
    a = Relu(h)
    y = MatMul(a, down) }"""
RANGES = "--dim n=1 --dim t=1..512 --allow all"


def mlp(text=MLP, opset=21):
    return parse(text, opset, up=floats(16, 512), down=floats(512, 16))


def convolutions(opset=21, batch="1"):
    text = f"""(float[{batch}, 2, 96, 96] x) => (float[{batch}, 2, 96, 96] y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, first)
        b = Conv<pads = [1, 1, 1, 1]>(a, second)
        y = Conv<pads = [1, 1, 1, 1]>(b, third) }}"""
    return parse(
        text,
        opset,
        first=floats(32, 2, 3, 3),
        second=floats(32, 32, 3, 3),
        third=floats(2, 32, 3, 3),
    )


def save_with_external_data(model, path):
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")


def test_budget_takes_the_fewest_pieces_that_fit(ws):
    pieces = [
        split(ws, mlp(), f"{RANGES} --budget {kib}KiB")["regions"][0]["pieces"]
        for kib in (600, 330, 190)
    ]
    assert pieces == [2, 4, 7]
    assert_equivalent(ws, [{"n": 1, "t": t} for t in (1, 2, 6, 7, 8, 511, 512)])


def test_budget_that_cannot_be_met_names_the_peak_and_writes_nothing(ws):
    done = ws.cli(
        "split", ws.write(mlp()), "-o", "out.onnx", *RANGES.split(), "--budget=8KiB", status=3
    )
    assert "live at the peak" in done.stderr
    assert not (ws.folder / "out.onnx").exists()


def test_plan_over_budget_points_to_split(ws):
    done = ws.cli("plan", ws.write(mlp()), *RANGES.split(), "--budget=600KiB", status=3)
    assert "`memplan split`" in done.stderr


def test_extra_work_is_limited_and_buys_memory(ws):
    results = [
        split(ws, convolutions(), f"--allow all --budget 1 --max-extra-work {share}", status=3)
        for share in (0, 0.05, 0.5)
    ]
    assert (
        results[0]["extra_work"]
        == 0
        < results[1]["extra_work"]
        <= 0.05
        < results[2]["extra_work"]
        <= 0.5
    )
    assert results[0]["arena_bytes"] > results[1]["arena_bytes"] > results[2]["arena_bytes"]


@pytest.mark.parametrize("share", ["-1", "nan", "ten"])
def test_bad_share_of_work_is_wrong_usage(ws, share):
    assert (
        "--max-extra-work"
        in ws.cli("split", ws.write(mlp()), f"--max-extra-work={share}", status=2).stderr
    )


@pytest.mark.parametrize("flags", ["--dim n=1,t=1", f"{RANGES} --budget 1GiB"])
def test_model_that_gains_nothing_is_written_byte_for_byte(ws, flags):
    done = ws.cli("split", ws.write(mlp()), "-o", "out.onnx", *flags.split())
    assert "the model is unchanged" in done.stdout
    assert (ws.folder / "out.onnx").read_bytes() == ws.model.read_bytes()


def test_interface_weights_and_metadata_are_kept_and_bytes_repeat(ws):
    model = mlp()
    model.doc_string, model.producer_name = "About it", "exporter"
    onnx.helper.set_model_props(model, {"license": "MIT"})
    files = []
    for _ in range(2):
        assert split(ws, model, RANGES)["regions"]
        files.append((ws.folder / "split.onnx").read_bytes())
    assert files[0] == files[1]
    written = onnx.load_from_string(files[0])
    onnx.checker.check_model(written, full_check=True)
    for each in (model, written):
        each.graph.ClearField("node")
        each.graph.ClearField("value_info")
    assert written == model


@pytest.mark.parametrize("sizes", [(1, 513), (2, 8), (1, 3)])
def test_sizes_outside_the_ranges_fail_by_name(ws, sizes):
    split(ws, mlp(), "--dim n=1 --dim t=4..512 --allow all")
    opened = session(ws.folder / "split.onnx", optimizes=True)
    with pytest.raises(Exception, match=r"split for n=1, t=4\.\.512"):
        opened.run(None, {"x": floats(*sizes, 16)})


def test_limits_are_guarded_too(ws):
    assert split(ws, mlp(), "--dim n=1..8 --dim t=1..512 --limit n*t<=512 --allow all")["regions"]
    assert_equivalent(ws, [{"n": 8, "t": 64}, {"n": 1, "t": 512}, {"n": 1, "t": 1}])
    opened = session(ws.folder / "split.onnx")
    with pytest.raises(Exception, match=r"n\*t<=512"):
        opened.run(None, feeds_for(opened, {"n": 2, "t": 257}))


def test_every_profile_fits_the_budget(ws):
    flags = "--profile n=1,t=1..512 --profile n=1..256,t=2 --allow all --budget 400KiB"
    assert split(ws, mlp(), flags)["arena_bytes"] <= 400 << 10
    assert_equivalent(ws, [{"n": 256, "t": 2}, {"n": 1, "t": 512}, {"n": 1, "t": 1}])


def test_declared_sizes_leave_room_for_onnxs_wrong_idea_of_a_pool(ws):
    text = """(float[1, 2, h, w] x) => (float[1, 2, ?, ?] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)
        p = AveragePool<kernel_shape = [2, 1], strides = [2, 1], pads = [0, 0, 1, 0], ceil_mode = 1>(a)
        q = Conv<pads = [1, 1, 1, 1]>(p, second)
        s = Add(p, q)
        y = Conv(s, third) }"""
    model = parse(
        text, 19, first=floats(32, 2, 3, 3), second=floats(32, 32, 3, 3), third=floats(2, 32, 1, 1)
    )
    assert split(ws, model, "--dim h=8,w=400 --allow all --budget 200KiB")["regions"]
    assert_equivalent(ws, [{"h": 8, "w": 400}])


def test_old_opset_is_split_along_its_fixed_axes(ws):
    result = split(ws, convolutions(7, "n"), "--dim n=1..2 --allow all")
    assert {region["axis"] for region in result["regions"]} <= {1, 2, 3}
    assert result["arena_bytes"] < result["unsplit_arena_bytes"] / 2
    assert_equivalent(ws, [{"n": 1}, {"n": 2}])


@pytest.mark.parametrize("middle", ["CumSum(h, one)", "Softmax<axis = 1>(h)"])
def test_axis_that_an_operator_mixes_is_not_cut_through_it(ws, middle):
    model = mlp(MLP.replace("a = Relu(h)", f"one = Constant<value_int = 1>() a = {middle}"))
    split(ws, model, RANGES)
    assert_equivalent(ws, [{"n": 1, "t": 512}, {"n": 1, "t": 77}])


def test_tensor_that_a_subgraph_or_the_caller_reads_is_still_whole(ws):
    text = MLP.replace(
        "y) {", "y, float[n, t, 16] z, float[n, t, 16] early) { early = Tanh(x)"
    ).replace("MatMul(x,", "MatMul(early,")
    branch = "g () => (float[n, t, 16] r) { r = Add(early, y) }"
    text = (
        text[:-1]
        + f"c = Constant<value = bool {{1}}>() z = If<then_branch = {branch}, else_branch = {branch}>(c) }}"
    )
    assert split(ws, mlp(text), RANGES)["regions"]
    assert_equivalent(ws, [{"n": 1, "t": 512}, {"n": 1, "t": 3}])


def test_split_model_can_be_split_again(ws):
    first = split(ws, mlp(), f"{RANGES} --budget 600KiB")
    second = split(ws, (ws.folder / "split.onnx").read_bytes(), f"{RANGES} --budget 200KiB")
    assert second["unsplit_arena_bytes"] == first["arena_bytes"]
    assert_equivalent(ws, [{"n": 1, "t": 512}, {"n": 1, "t": 1}])


def test_external_weights_are_shared_within_a_folder_and_copied_out_of_it(ws):
    model, feeds = mlp(), {"x": floats(1, 99, 16)}
    expected = stock(model).run(None, feeds)
    save_with_external_data(model, ws.folder / "in/model.onnx")
    (ws.folder / "out").mkdir()
    for output in ("in/split.onnx", "split.onnx", "out/split.onnx", "out/again.onnx"):
        done = ws.cli("split", "in/model.onnx", "-o", output, *RANGES.split())
        assert ("copied the weights" in done.stderr) == (output == "out/split.onnx")
        onnx.checker.check_model(ws.folder / output)
        assert_same(stock(ws.folder / output).run(None, feeds), expected)
    assert len(list(ws.folder.rglob("*.bin"))) == 2


def test_absent_weights_are_no_obstacle(ws):
    save_with_external_data(mlp(), ws.model)
    (ws.folder / "weights.bin").unlink()
    done = ws.cli("split", ws.model, "-o", "split.onnx", *RANGES.split(), "--run")
    assert "pieces along axis 1" in done.stdout
    assert done.stdout.count("the outputs are") == 2


@pytest.mark.parametrize(
    "output", ["in/model.onnx", "in/weights.bin", "split.onnx/..", "out/split.onnx"]
)
def test_no_file_of_the_users_is_overwritten(ws, output):
    save_with_external_data(mlp(), ws.folder / "in/model.onnx")
    (ws.folder / "out").mkdir()
    (ws.folder / "out/weights.bin").write_text("of another model")
    files = {path: path.read_bytes() for path in ws.folder.glob("*/*")}
    ws.cli("split", "in/model.onnx", "-o", output, *RANGES.split(), status=1)
    assert {path: path.read_bytes() for path in ws.folder.glob("*/*")} == files


def test_nodes_that_the_engine_file_names_stay(ws):
    model = mlp()
    model.graph.node[2].name = "last"
    (ws.folder / "engine.json").write_text(json.dumps({"nodes": {"last": {"workspace_bytes": 64}}}))
    split(ws, model, f"{RANGES} --engine engine.json")
    assert "last" in [node.name for node in onnx.load(ws.folder / "split.onnx").graph.node]
    (ws.folder / "engine.json").write_text(json.dumps({"nodes": {"#2": {"workspace_bytes": 64}}}))
    assert (
        "by its name"
        in ws.cli("split", ws.model, *RANGES.split(), "--engine=engine.json", status=1).stderr
    )


def test_decoder_keeps_its_state_and_its_answers(ws):
    model, output = ROOT / "models/cached_decoder.onnx", ws.folder / "split.onnx"
    options = {
        "dims": {"batch": 1, "seq": (1, 32), "past": (0, 32)},
        "allow": "all",
        "state": {"past_*": "*"},
    }
    whole = memplan.plan(model, **options)
    result = memplan.split(model, output, budget=whole.arena_bytes * 4 // 5, run=True, **options)
    parts = memplan.plan(output, **options)
    assert result.regions
    assert (result.unsplit_arena_bytes, result.arena_bytes) == (
        whole.arena_bytes,
        parts.arena_bytes,
    )
    assert parts.profiles[0].proved
    assert parts.profiles[0].state_bytes == whole.profiles[0].state_bytes
    answers = []
    for served in (memplan.Session(model, whole, 1), memplan.Session(output, parts, 1)):
        state = served.new_state()
        answers.append(
            [served.run(None, {"tokens": np.arange(n)[None]}, state=state)[0] for n in (20, 1, 2)]
        )
    assert_same(*answers)


def test_python_raises_over_budget(ws):
    with pytest.raises(memplan.BudgetError) as caught:
        memplan.split(mlp(), ws.folder / "split.onnx", dims={"n": 1, "t": 512}, budget=100)
    assert caught.value.needed_bytes > caught.value.budget_bytes == 100


def test_regions_within_pieces_have_the_originals_names_and_one_line(ws):
    model = onnx.load(ROOT / "models/transformer_encoder.onnx")
    flags = "--dim batch=1..2 --dim seq=1..24 --allow all"
    flags += f" --budget={split(ws, model, f'{flags} --budget=1', status=3)['arena_bytes']}"
    regions = split(ws, model, flags)["regions"]
    names = {name for node in model.graph.node for name in node.output}
    assert {region["last_tensor"] for region in regions} <= names
    summary = ws.cli("split", ws.model, *flags.split()).stdout
    assert summary.count("along axis") == len(set(map(json.dumps, regions))) < len(regions)


def test_opset_10_slices_do_not_inherit_the_name_of_the_axis_they_cut(ws):
    """ONNX Runtime shares a buffer between tensors whose dims have the same names."""
    text = """(float[1, 2, h, w] x) => (float[1, 2, ?, ?] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)
        b = MaxPool<kernel_shape = [3, 3], ceil_mode = 1>(a)
        y = Conv(b, second) }"""
    model = parse(text, 10, first=floats(32, 2, 3, 3), second=floats(2, 32, 1, 1))
    assert split(ws, model, "--dim h=61,w=48 --budget 150KiB")["regions"]
    graph = onnx.shape_inference.infer_shapes(onnx.load(ws.folder / "split.onnx")).graph
    slices = {node.output[0] for node in graph.node if node.op_type == "Slice"}
    shapes = [info.type.tensor_type.shape.dim for info in graph.value_info if info.name in slices]
    assert shapes
    assert all([dim.dim_param for dim in dims[2:]] != ["h", "w"] for dims in shapes)
    assert_equivalent(ws, [{"h": 61, "w": 48}])
