"""States that stay on the device, and caches that grow there."""

import memplan
import numpy as np
import onnx
import pytest
from support import decoders
from support.cuda.sessions import (
    ENCODER,
    EXACT,
    MODELS,
    ON_CUDA,
    assert_same,
    download,
    has_gpu,
    on_cuda,
    request,
    stock,
)
from support.serving import RANDOM, floats
from support.workspace import parse

pytestmark = [pytest.mark.in_process, *ON_CUDA]


RECURRENT = """(float[n,4] x, float[n,4] h) => (float[n,4] y, float[n,4] next) {
    sum = Add(x, h)  next = Tanh(sum)  y = Mul(next, x) }"""


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_state_stays_on_the_device_from_run_to_run(cuda_graphs):
    model = parse(RECURRENT)
    session = on_cuda(model, {"n": (1, 3)}, cuda_graphs, state={"h": "next"})
    reference, state, h = stock(model), session.new_state(), np.zeros((2, 4), "f")
    for _ in range(8):
        x = floats(2, 4)
        y, h = reference.run(None, {"x": x, "h": h})
        assert_same(session.run(None, {"x": x}, state=state), [y])
    assert_same([download(state.tensor("h"))], [h])
    assert session.stats().graph_replays == (7 if cuda_graphs else 0)
    with pytest.raises(memplan.MemplanError, match="the state is on host"):
        host_plan = memplan.plan(model, dims={"n": (1, 3)}, allow="all", state={"h": "next"})
        session.run(None, {"x": x}, state=memplan.State(host_plan, "cpu"))


def test_growing_cache_serves_a_conversation():
    model, pairs = MODELS / "cached_decoder.onnx", {"past_keys": "keys", "past_values": "values"}
    session = on_cuda(model, {"batch": 1, "seq": (1, 8), "past": (0, 20)}, state=pairs)
    state, caches = session.new_state(), dict.fromkeys(pairs, floats(1, 4, 0, 8))
    for count in (8, 1, 1, 3):
        feeds = request(ENCODER, 1, count)
        logits, *present = stock(model).run(["logits", *pairs.values()], feeds | caches)
        caches = dict(zip(pairs, present, strict=True))
        (found,) = session.run(None, feeds, state=state)
        assert found.shape == logits.shape
        if has_gpu():  # The stand-in does not see the inputs of a Concat.
            assert_same([found], [logits])
    assert state.dims() == {"past": 13}


def test_cache_is_appended_to_and_edited_on_the_device(monkeypatch):
    if not has_gpu():  # That kernel reads its own size from the device.
        monkeypatch.setenv("ORT_ENABLE_XQA", "0")
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float16[b, s, 256] q, float16[b, s, 128] k, int32[b] last, int64[b, t] mask, float16[b, 2, p, 64] past_k, float16[b, 2, p, 64] past_v)
        => (float16[b, s, 256] y, float16[b, 2, t, 64] new_k, float16[b, 2, t, 64] new_v) {
        length = Shape<start = 1>(mask)  total = Cast<to = 6>(length)
        y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(q, k, k, past_k, past_v, last, total) }""")
    dims = {"b": (1, 3), "s": (1, 4), "p": (0, 8000), "t": "p+s"}
    session = on_cuda(model, dims, state={"past_*": "new_*"})
    caches = {name: floats(2, 2, 3000, 64).astype("e") for name in ("past_k", "past_v")}
    state = session.new_state(caches)
    feeds = {"q": floats(2, 1, 256).astype("e"), "k": floats(2, 1, 128).astype("e")}
    feeds |= {"last": np.int32([3000, 3000]), "mask": np.ones((2, 3001), int)}
    (y,) = session.run(None, feeds, state=state)
    assert state.nbytes <= 1.04 * sum(cache.nbytes for cache in caches.values()) + (2 << 20)
    if has_gpu():
        np.testing.assert_allclose(y, stock(model).run(["y"], feeds | caches)[0], atol=1e-2)
    other = state.copy()
    other.reorder([1, 1, 0])
    other.truncate(2000)
    # The stand-in's kernels write the first element of each output.
    for name, found in other.arrays().items():
        np.testing.assert_equal(found[:, :, 1:], caches[name][[1, 1, 0], :, 1:2000])


def assert_same_where_computed(actual, expected):
    assert [own.shape for own in actual] == [other.shape for other in expected]
    if has_gpu():  # The stand-in does not see the inputs of a Concat.
        assert_same(actual, expected)


def test_compiled_decoder_grows_through_several_capacities_and_outlives_a_refusal(ws):
    model = decoders.concatenated()
    dims = {"batch": (1, 2), "seq": (1, 200), "past": (0, 700), "total": "past+seq"}
    memplan.compile(model, ws.folder / "out", dims=dims, device="cuda", cuda_options=EXACT)
    session = memplan.Session(ws.folder / "out", cuda_options=EXACT)
    chat = decoders.Conversation(model, session, stock(model), assert_same_where_computed)
    for count in (120, *[1] * 12, 200, 1, 200, 1):
        chat.step(RANDOM.integers(decoders.VOCABULARY, size=(2, count)))
    with pytest.raises(memplan.MemplanError, match="seq"):
        session.run(None, decoders.request(np.zeros((2, 201), int), 534), state=chat.state)
    chat.reorder([1, 0])
    chat.truncate(300)
    chat.step(np.ones((2, 1), int))
    chat.check()


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_prompt_in_pieces_keeps_its_last_tokens(ws, cuda_graphs):
    model, dims = decoders.written_out(), {"batch": (1, 2), "seq": (1, 1100), "past": (0, 1200)}
    memplan.compile(model, ws.folder / "out", dims=dims, device="cuda", cuda_options=EXACT)
    session = memplan.Session(ws.folder / "out", cuda_options=EXACT, cuda_graphs=cuda_graphs)
    for rows, counts in (1, (1100, 1, 7)), (2, (9, 1)):
        chat = decoders.Conversation(model, session, stock(model), assert_same_where_computed)
        for count in counts:
            chat.step(RANDOM.integers(decoders.VOCABULARY, size=(rows, count)), last_tokens=2)
