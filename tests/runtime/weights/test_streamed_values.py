"""Results and pages of sessions that stream their weights.

A plan's session copies each weight into its window, as on CUDA, so its values vouch for the schedule.
A compiled folder's maps pages in the same order.
"""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import onnx
import pytest
from support import decoders
from support.serving import RANDOM, assert_same, floats, stock
from support.weighty import MIB, ROWS, WIDTH, embedded, features, ids, layers, looped, mapped_bytes
from support.workspace import parse

pytestmark = pytest.mark.in_process


@pytest.fixture(params=["plan", "folder"])
def streaming(request, ws):
    def open_session(model, memory, dims=None, **options):
        ws.write(model)
        dims = {"n": (1, 8)} if dims is None else dims
        if request.param == "folder":
            bill = memplan.compile(ws.model, ws.folder / "out", dims=dims, threads=1, memory=memory)
            assert bill.held_weight_bytes < bill.weight_bytes
            return memplan.Session(ws.folder / "out", **options)
        plan = memplan.plan(ws.model, dims=dims, allow="all", memory=memory)
        return memplan.Session(ws.model, plan, threads=1, **options)

    return open_session


def check(session, model, *requests):
    reference = stock(model)
    for feeds in requests:
        assert_same(session.run(None, feeds), reference.run(None, feeds))


@pytest.mark.parametrize("seed", range(6))
def test_layers_that_read_their_weights_in_any_order(streaming, seed):
    order = [*range(10)]
    for place in random.Random(seed).sample(range(10), seed % 3):
        order.insert(place, random.Random(place).randrange(10))
    model = layers(order)
    session = streaming(model, "4.5MiB")
    check(session, model, *map(features, (1, 8, 3)))
    assert session.stats().fetched_weight_bytes >= 3 * 6 * MIB


@pytest.mark.parametrize("dtype", ["int64", "int32"])
def test_rows_of_a_table(streaming, dtype):
    model = embedded(6, dtype)
    session = streaming(model, "3.5MiB")
    requests = [
        [(0, 0, 0)],
        [(ROWS - 1, -1, -ROWS), (7, -7, 7)],
        RANDOM.integers(ROWS, size=(8, 3)),
    ]
    check(session, model, *(ids(*rows, dtype=dtype) for rows in requests))
    for outside in (ROWS, -ROWS - 1):
        with pytest.raises(memplan.MemplanError, match=f"out of data bounds, idx={outside}"):
            session.run(None, ids((1, outside, 2), dtype=dtype))
    check(session, model, ids((3, 2, 1), dtype=dtype))


def test_quantized_table_and_matrices(streaming):
    def codes(*shape):
        return RANDOM.integers(256, size=shape, dtype=np.uint8)

    product = "com.microsoft.MatMulNBits<K = 512, N = 512, bits = 4, block_size = 32>"
    chain = "  ".join(f"h{i + 1} = {product}(h{i}, w{i}, s{i})" for i in range(12))
    model = parse(
        f"""(int64[n, 3] ids) => (float[n, 3, 512] h12) {{
        h0 = com.microsoft.GatherBlockQuantized<bits = 8, block_size = 32>(table, ids, scales)  {chain} }}""",
        table=codes(ROWS, 512),
        scales=floats(ROWS, 16) / 64,
        **{f"w{i}": codes(512, 16, 16) for i in range(12)},
        **{f"s{i}": floats(512, 16) / 100 for i in range(12)},
    )
    check(streaming(model, "1.5MiB"), model, ids((0, 9, ROWS - 1)), ids((5, 5, 1), (2, 0, 77)))


def test_stages_and_a_loop_that_streams_in_each_turn(streaming):
    model = looped()
    requests = (features(2) | {"turns": np.array(turns)} for turns in (0, 1, 3))
    check(streaming(model, "2.5MiB"), model, *requests)


def test_default_that_a_request_replaces(ws):
    model = embedded(3)
    for name, shape in ("w1", [WIDTH, WIDTH]), ("table", [ROWS, WIDTH]):
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, shape))
    session = memplan.Session(
        ws.write(model), memplan.plan(ws.model, dims={"n": 1}, memory="1.5MiB"), 1
    )
    feeds = ids((5, -2, 900))
    others = {"w1": floats(WIDTH, WIDTH) / 20}, {"table": floats(ROWS, WIDTH)}, {}
    check(session, model, *(feeds | own for own in others))


def test_decoder_with_a_state(ws):
    model = decoders.grouped(
        head="up = MatMul(a, w0)  b = MatMul(up, w1)  c = MatMul(b, w2)  d = MatMul(c, w3)  logits = MatMul(d, w4)"
    )
    for i, shape in enumerate([(64, 512), *[(512, 512)] * 3, (512, decoders.VOCABULARY)]):
        model.graph.initializer.append(onnx.numpy_helper.from_array(floats(*shape) / 23, f"w{i}"))
    dims = {"batch": 1, "seq": (1, 200), "past": (0, 255)}
    bill = memplan.compile(
        ws.write(model), ws.folder / "out", dims=dims, threads=1, memory="2.5MiB"
    )
    assert bill.streamed_bytes > 0
    chat = decoders.Conversation(model, memplan.Session(ws.folder / "out"))
    for count in (150, 1, 1, 30):
        chat.step(RANDOM.integers(decoders.VOCABULARY, size=(1, count)))
    chat.check()


def test_threads_each_have_a_window(streaming):
    model = embedded(8)
    session, reference = streaming(model, "3.5MiB", arena_count=3), stock(model)
    requests = [ids(*RANDOM.integers(ROWS, size=(1 + i % 8, 3))) for i in range(60)]
    with ThreadPoolExecutor(4) as threads:
        for feeds, found in zip(
            requests, threads.map(lambda feeds: session.run(None, feeds), requests), strict=True
        ):
            assert_same(found, reference.run(None, feeds))


def test_streamed_pages_are_let_go(streaming, ws):
    session = streaming(embedded(24), "6.5MiB")
    assert mapped_bytes(ws.folder) < 7 * MIB
    for _ in range(30):
        session.run(None, ids(*RANDOM.integers(ROWS, size=(8, 3))))
    assert mapped_bytes(ws.folder) < 7 * MIB


def test_file_that_is_overwritten_changes_no_result(streaming, ws):
    model = embedded(8)
    session = streaming(model, "3.5MiB")
    check(session, model, ids((1, 2, 3)))
    for file in (ws.model, *ws.folder.glob("out/weights-*")):
        file.write_bytes(bytes(file.stat().st_size))
    for _ in range(2):
        check(session, model, ids((4, 2, 999)))
        session.sleep()


def test_rows_are_weighed_against_passes(ws):
    """A row has 1 MiB of tensors, and the weights 24."""
    chain = layers(range(24)).graph
    model = parse(
        "(float[n, 256, 512] h0) => (float[n] y) { y = ReduceMax<keepdims = 0>(h24, axes) }",
        axes=[1, 2],
    )
    model.graph.node.insert(0, chain.node[0])
    for node in chain.node[1:]:
        model.graph.node.insert(len(model.graph.node) - 1, node)
    model.graph.initializer.extend(chain.initializer)

    def fetched(memory):
        memplan.compile(
            ws.write(model), ws.folder / "out", dims={"n": (1, 8)}, threads=1, memory=memory
        )
        session = memplan.Session(ws.folder / "out")
        check(session, model, {"h0": floats(8, 256, 512)})
        return session.stats().fetched_weight_bytes / MIB

    assert fetched("14MiB") <= 24  # One row at a time would read 8 times 13.
    assert 24 < fetched("7MiB") <= 48


def test_limit_that_the_summary_names_can_be_kept(ws):
    model, options = embedded(8), {"dims": {"n": (1, 8)}, "threads": 1}
    lowest = memplan.compile(ws.write(model), ws.folder / "out", **options).lowest_memory_bytes
    assert lowest < 2 * MIB
    assert (
        memplan.compile(ws.model, ws.folder / "out", memory=lowest, **options).total_bytes <= lowest
    )
    check(memplan.Session(ws.folder / "out"), model, ids(*RANDOM.integers(ROWS, size=(8, 3))))
    with pytest.raises(memplan.BudgetError, match="with the rest streamed"):
        memplan.compile(ws.model, ws.folder / "out", memory=lowest // 2, **options)


@pytest.mark.parametrize("rows", [7, 100, 256])
def test_limit_that_the_summary_prints_can_be_given(ws, rows):
    command = "compile", ws.write(layers(range(4))), "-o", "out", "--dim", f"n=1..{rows}"
    limit = re.search(r"can go down to about (.*)", ws.cli(*command, "--threads", "1").stdout)[1]
    ws.cli(*command, "--threads", "1", "--memory", limit.replace(" ", ""))
