import pytest
from support.workspace import parse

PAIR = "(float[batch, seq] x, float[total] m) => (float[?] y, float[?] z) { y = Neg(x) z = Exp(m) }"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "",
            "unbound dims: batch, seq, total\n  give each a size or a range, for example --dim batch=1",
        ),
        ("--dim bacth=1", '(the model\'s dims are: batch, seq, total); did you mean "batch"?'),
        ("--dim batch=3..1", "empty range"),
        ("--dim batch=1 --dim batch=2", "given twice"),
        ("--dim batch=seq,seq=batch,total=1", "in terms of itself"),
        ("--dim batch=1,seq=1,total=seq-2", "is negative"),
        ("--dim batch=4294967296,seq=4294967296,total=1", "overflows"),
        ("--shape x=1x2x3", "has 2 dims, not 3"),
    ],
)
def test_bad_dims_name_the_cause(ws, flags, message):
    assert message in ws.error(PAIR, flags)


def test_expressions_and_several_profiles(ws):
    plan = ws.plan(
        PAIR,
        "--dim total=past+seq --dim past=0..9 --profile batch=1,seq=1..100 --profile batch=8,seq=2",
    )
    assert plan["z"]["shape"] == [109]
    assert [p["arena_bytes"] for p in plan.json["profiles"]] == [1024, 512]
    dims = ["--dim", "batch=8,seq=2,past=3"]
    assert "out of a 512 B arena" in ws.cli("verify", ws.model, ws.output, "--run", *dims).stdout


def test_dim_name_that_is_an_expression(ws):
    model = parse(PAIR)
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "past + 2*seq"
    assert ws.plan(model, "--dim batch=1,seq=4,past=1")["z"]["shape"] == [9]


@pytest.mark.parametrize("name", ["None", "?"])
def test_unrelated_dims_that_share_a_name(ws, name):
    model = f"(float[{name}] a, float[{name}] b) => (float[?] y) {{ y = Concat <axis = 0> (a, b) }}"
    assert ws.plan(model, "--shape a=3 --shape b=1..5")["y"]["shape"] == [8]
    assert ("--shape a=1" if name == "?" else "--dim None=1") in ws.error(model)


@pytest.mark.parametrize("top", [20, 1_000_000])
def test_largest_tensor_need_not_come_from_the_largest_input(ws, top):
    model = parse(
        "(float[n] x) => (float[?] y, float[?] z) { y = Slice(x, a, b) z = Neg(x) }", a=[-2], b=[3]
    )
    assert ws.plan(model, f"--dim n=1..{top}")["y"]["shape"] == [2]


def test_invalid_points_are_skipped_but_not_the_top_corner(ws):
    model = parse("(float[n] x) => (float[?] y) { y = Reshape(x, pairs) }", pairs=[-1, 2])
    assert ws.plan(model, "--dim n=1..10")["y"]["shape"] == [5, 2]
    assert "invalid at n=9: node 0 (Reshape): cannot reshape [9]" in ws.error(model, "--dim n=1..9")
