import memplan
import onnx
import pytest
from support.workspace import ROOT, parse

DECODER = ROOT / "models/cached_decoder.onnx"


def test_plan_from_a_proto_saves_loads_verifies_and_draws(tmp_path):
    profiles = [{"seq": 1, "past": (0, 15)}, {"seq": range(1, 9), "past": 0}]
    plan = memplan.plan(
        onnx.load(DECODER),
        dims={"batch": 1},
        profiles=profiles,
        allow=["views"],
        engine={"features": ["fold"]},
    )
    assert plan.features == ["views", "fold"]
    assert plan.profiles[0].tensors["keys"].shape == [1, 4, 16, 8]
    assert plan.profiles[1].dims["seq"].max == 8
    plan.verify(run=True, dims={"seq": 3, "past": 0})
    plan.save(tmp_path / "p.memplan")
    loaded = memplan.load(tmp_path / "p.memplan")
    assert loaded.profiles == plan.profiles
    loaded.verify(DECODER)
    loaded.report(tmp_path / "p.html")
    assert "<canvas" in (tmp_path / "p.html").read_text()
    assert plan._repr_svg_().startswith("<svg")
    assert "At the peak" in plan._repr_svg_()
    assert "live at the peak" in str(plan)


def test_errors_and_warnings_carry_the_command_lines_messages():
    with pytest.raises(memplan.MemplanError, match="unbound dims: batch, seq, past"):
        memplan.plan(DECODER)
    model = parse("(float[4] x) => (float[4] y) { y = Neg(x) }")
    with pytest.raises(memplan.BudgetError, match="over the budget"):
        memplan.plan(model, budget=1)
    with pytest.warns(UserWarning, match="is declared as"):
        assert memplan.plan(model, shapes={"x": [(1, 100)]}).arena_bytes == 512


def test_pack():
    packing = memplan.pack([(0, 2, 8), memplan.Buffer(1, 3, 4, offset=0), (2, 3, 8)])
    assert (packing.offsets, packing.arena_bytes, packing.optimal) == ([4, 0, 4], 12, True)
    with pytest.raises(memplan.BudgetError, match="proved impossible"):
        memplan.pack([(0, 1, 8)], capacity=7)


def test_resolve_limits_and_the_numbers_of_a_budget_error():
    model = ROOT / "models/transformer_encoder.onnx"
    dims = {"batch": (1, 8), "seq": (1, 64)}
    ranged = memplan.plan(model, dims=dims, limits="batch*seq<=128")
    assert (ranged.profiles[0].proved, ranged.profiles[0].limits) == (True, ["batch*seq<=128"])
    exact = ranged.resolve({"batch": 2, "seq": 7})
    assert exact.profiles[0].tensors["hidden"].shape == [2, 7, 32]
    exact.verify()
    with pytest.raises(memplan.BudgetError) as raised:
        memplan.plan(model, dims=dims, budget="256KiB")
    error = raised.value
    assert error.needed_bytes == memplan.plan(model, dims=dims).arena_bytes
    assert error.budget_bytes == 256 << 10
    fitted = memplan.plan(model, dims=dims, budget="256KiB", maximize="batch")
    assert error.would_fit["batch"] == (1, fitted.profiles[0].dims["batch"].max)
    with pytest.raises(memplan.BudgetError) as raised:
        memplan.pack([(0, 2, 100), (1, 3, 50)], capacity=120)
    assert (raised.value.needed_bytes, raised.value.budget_bytes) == (150, 120)


def test_text_is_one_value_and_a_size_has_at_most_two_ends():
    model = ROOT / "models/transformer_encoder.onnx"
    plan = memplan.plan(model, shapes={"tokens": "2x8"})
    assert plan.profiles[0].tensors["tokens"].shape == [2, 8]
    with pytest.raises(memplan.MemplanError, match="is no size"):
        memplan.plan(model, dims={"batch": 1, "seq": [1, 8, 64]})
    with pytest.raises(TypeError, match="no option 'dim'"):
        memplan.plan(model, dim={"batch": 1})
