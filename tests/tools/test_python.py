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
