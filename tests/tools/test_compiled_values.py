"""What `memplan compile` leaves as it was given, because a rewriting could change its results."""

from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import pytest
from support import decoders
from support.compiling import compile_and_compare
from support.drop_in import options
from support.serving import assert_same, floats, stock
from support.workspace import parse

pytestmark = [pytest.mark.in_process, pytest.mark.unsanitized]

DIMS = {"batch": (1, 4), "seq": (1, 2048)}
QUANTIZE = "u = QuantizeLinear(a, scale, middle)  b = DequantizeLinear(u, scale, middle)"


def attention(between, last="y = MatMul(b, w)", outputs="float[batch, seq, 8] y"):
    """Its scores are large enough to be split. `between` makes b of a."""
    return parse(
        f"""(float[batch, seq, 8] x) => ({outputs}) {{
        q = MatMul(x, w)  t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(q, t)  p = Softmax(s)  a = MatMul(p, x)
        {between}  {last} }}""",
        w=floats(8, 8) / 3,
        scale=np.float32(0.01),
        middle=np.uint8(128),
    )


def compiled(ws, model):
    return memplan.compile(ws.write(model), ws.folder / "out", dims=DIMS, threads=1)


@pytest.mark.parametrize(
    ("between", "node"),
    [
        (QUANTIZE, "QuantizeLinear"),
        ("u, step, zero = DynamicQuantizeLinear(a)  b = DequantizeLinear(u, step, zero)", "DynamicQuantizeLinear"),
        ("m = Div(a, scale)  b = Round(m)", "Round"),
        ("m = Div(a, scale)  i = Cast<to = 6>(m)  b = Cast<to = 1>(i)", "Cast"),
        ("g = Greater(a, scale)  b = Where(g, x, a)", "Greater"),
    ],
)  # fmt: skip
def test_step_that_feeds_a_sum_keeps_the_model_whole_and_its_results_exact(ws, between, node):
    bill = compiled(ws, attention(between, "r = Erf(b)  y = MatMul(r, w)"))
    assert (bill.is_split, bill.row_dim) == (False, None)
    assert f"({node}" in bill.findings[-1]
    feeds = {"x": floats(2, 1500, 8)}
    found = memplan.Session(ws.folder / "out").run(None, feeds)
    np.testing.assert_equal(found, stock(ws.model).run(None, feeds))


@pytest.mark.parametrize(
    "model",
    [
        attention("b = MatMul(a, w)", "y = ArgMax<axis = 2>(b)", "int64[batch, seq, 1] y"),
        attention("r = Round(x)  b = Add(a, r)"),
        attention("n = Shape<start = 2>(x)  f = Cast<to = 1>(n)  l = Log(f)  r = Floor(l)  b = Add(a, r)"),
    ],
    ids=["at the end", "of an input", "of a shape"],
)  # fmt: skip
def test_step_that_amplifies_nothing_costs_no_memory(ws, model):
    bill = compiled(ws, model)
    assert (bill.is_split, bill.findings) == (True, [])


def test_convolutions_that_are_fused_to_integers_still_run_by_rows(ws):
    layer = "f{0} = DequantizeLinear(q{0}, scale, middle)  w{0} = DequantizeLinear(w, small, middle)  c{0} = Conv(f{0}, w{0})  q{1} = QuantizeLinear(c{0}, scale, middle)"
    model = parse(
        f"""(float[batch, 8, 9, 9] x) => (float[batch, 8, 5, 5] y) {{ q0 = QuantizeLinear(x, scale, middle)
        {layer.format(0, 1)}  {layer.format(1, 2)}  y = DequantizeLinear(q2, scale, middle) }}""",
        w=np.random.default_rng(0).integers(256, size=(8, 8, 3, 3), dtype=np.uint8),
        scale=np.float32(0.03),
        small=np.float32(0.002),
        middle=np.uint8(128),
    )
    bill, _ = compile_and_compare(ws, model, [{"x": floats(3, 8, 9, 9)}], dims={"batch": (1, 4)})
    assert bill.row_dim == "batch"


@pytest.mark.parametrize(("between", "is_split"), [("b = Round(a)", False), ("b = Neg(a)", True)])
def test_warming_up_with_zeros_gives_the_folder_that_a_real_request_does(
    ws, cache, monkeypatch, between, is_split
):
    ws.write(attention(between))
    folders = []
    for number, first in enumerate((np.zeros((1, 2048, 8), "f"), floats(1, 2048, 8))):
        monkeypatch.setenv("MEMPLAN_CACHE", str(cache / str(number)))
        memplan.InferenceSession(ws.model, options()).run(None, {"x": first})
        folders.append({path.name for path in cache.glob(f"{number}/*/plan-*/graph-*.onnx")})
    assert folders[0] == folders[1]
    assert len(folders[0]) == 1 + is_split


NOISE = "n = RandomNormalLike{}(a)  b = Add(a, n)"


def test_random_model_is_compared_with_fixed_noise_and_served_with_fresh(ws):
    printed = ws.cli(
        "compile", ws.write(attention(NOISE.format(""))), "-o", "out", "--dim=batch=1,seq=1..2048"
    )
    assert "3 request(s) gave the original's outputs" in printed.stdout
    assert "runs in pieces" in printed.stdout
    assert printed.stderr == ""
    session, feeds = memplan.Session(ws.folder / "out"), {"x": floats(1, 5, 8)}
    assert not np.allclose(session.run(None, feeds), session.run(None, feeds))


def test_seeded_draws_are_those_of_stock_at_every_size(ws):
    requests = [{"x": floats(1, seq, 8)} for seq in (3, 2048, 7, 2000)]
    compile_and_compare(ws, attention(NOISE.format("<seed = 5.0>")), requests, dims=DIMS)


def test_model_that_cannot_be_compared_is_not_rewritten(ws):
    # Made-up inputs are below 1, so they give only zeros.
    model = attention(
        "one = Constant<value = float {1}>()  less = Sub(x, one)  gate = Relu(less)  b = Mul(a, gate)"
    )
    with pytest.warns(UserWarning, match="the outputs were not compared"):
        bill = compiled(ws, model)
    assert not bill.is_split


def test_prompt_of_a_model_that_quantizes_its_activations_runs_whole(ws, monkeypatch):
    monkeypatch.delenv("MEMPLAN_ONNXRUNTIME", raising=False)  # The same kernels, to the bit.
    head = "u, step, zero = DynamicQuantizeLinear(a)  b = DequantizeLinear(u, step, zero)  logits = MatMul(b, out)"
    quantized = "logits = com.microsoft.MatMulNBits<K = 64, N = 40, bits = 4, block_size = 32, accuracy_level = 4>(a, packed, scales)"
    for text in (head, quantized):
        model = decoders.grouped(2048, text)
        packed = np.random.default_rng(0).integers(256, size=(40, 2, 16), dtype=np.uint8)
        model.graph.initializer.extend(
            parse("() => () {}", packed=packed, scales=abs(floats(80))).graph.initializer
        )
        dims = {"batch": 1, "seq": (1, 300), "past": (0, 300)}
        bill = memplan.compile(ws.write(model), ws.folder / "out", dims=dims, threads=1)
        assert bill.prompt_tokens_at_once == 0
        chat = decoders.Conversation(
            model, memplan.Session(ws.folder / "out"), compare=np.testing.assert_equal
        )
        chat.step(np.arange(257)[None] % decoders.VOCABULARY)


# While at < 100: at += stride. The made-up stride is 0.
ENDLESS = """(float[n, 4] x, int64 stride) => (int64 end, float[n, 4] y, float[?, n, 4] all) {
    end, y, all = Loop("", yes, zero, x) <body = step (int64 i, bool go, int64 at, float[n, 4] h) => (bool more, int64 next, float[n, 4] z, float[n, 4] kept) {
        z = Tanh(h)  kept = Neg(z)  next = Add(at, stride)  more = Less(next, last) }> }"""


def test_loop_that_made_up_inputs_never_end_is_given_up(ws):
    model = ws.write(parse(ENDLESS, yes=True, zero=0, last=100))
    memplan.plan(model, dims={"n": (1, 2)}).save(ws.output)
    commands = [
        ("compile", model, "-o", "out", "--dim=n=1..2"),
        ("run", model, ws.output),
        ("verify", model, ws.output, "--run"),
    ]
    with ThreadPoolExecutor() as threads:
        ends = list(threads.map(lambda words: ws.cli(*words, status=None), commands))
    assert [end.returncode for end in ends] == [0, 1, 1]
    assert all("a Loop does not end on made-up inputs" in end.stderr for end in ends)
    feeds = {"x": floats(2, 4), "stride": np.array(25)}
    assert_same(memplan.Session(ws.folder / "out").run(None, feeds), stock(model).run(None, feeds))
