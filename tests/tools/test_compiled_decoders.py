"""What `memplan compile` finds out about a decoder, and prompts that run in pieces."""

import subprocess

import memplan
import numpy as np
import pytest
from support import decoders
from support.decoders import Conversation, request
from support.serving import stock
from support.workspace import MEMPLAN, ROOT

pytestmark = pytest.mark.in_process

DIMS = {"batch": 1, "seq": (1, 2000), "past": (0, 2047)}


def compiled(ws, model, budget=None, **options):
    bill = memplan.compile(
        ws.write(model), ws.folder / "out", threads=1, **{"dims": DIMS, **options}
    )
    return bill, Conversation(model, memplan.Session(ws.folder / "out", budget=budget))


def ids(count):
    return np.random.default_rng(count).integers(decoders.VOCABULARY, size=(1, count))


@pytest.mark.parametrize("mask_dim", ["total", "past + 1"])
def test_caches_the_masks_length_and_the_end_of_the_table_are_found(ws, mask_dim):
    model = decoders.grouped(positions=64)
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = mask_dim
    printed = ws.cli(
        "compile", ws.write(model), "-o", "out", "--dim", "batch=1,seq=1..40,past=0..63"
    ).stdout
    for finding in ("2 cache(s)", f"{mask_dim} is tied to seq+past", "seq+past<=64"):
        assert finding in printed
    chat = Conversation(model, memplan.Session(ws.folder / "out"))
    for count in (40, 23, 1):
        chat.step(ids(count))


def test_caches_can_be_left_to_the_caller(ws):
    dims = {"batch": (1, 4), "seq": (1, 4), "past": (0, 9), "total": "past+seq"}
    bill = memplan.compile(
        ws.write(decoders.concatenated()), ws.folder / "out", dims=dims, find_state=False
    )
    assert (bill.state_bytes, bill.row_dim) == (0, "batch")


def test_long_prompt_runs_in_pieces_within_the_bill(ws):
    bill, chat = compiled(ws, decoders.grouped(positions=2048))
    assert bill.prompt_tokens_at_once == 128
    for count in (700, 1, 129, 1100):
        before = chat.session.stats().kernel_calls
        chat.step(ids(count))
        calls = chat.session.stats().kernel_calls - before
        assert calls % -(-count // 128) == 0 < calls
        chat.check()
    assert (
        chat.session.arenas.stats().fallback_peak_bytes
        <= bill.scratch_bytes + bill.output_bytes + (64 << 10)
    )


def test_prompt_with_padding_runs_whole(ws):
    model = decoders.grouped(positions=2048)
    _, chat = compiled(ws, model)
    feeds = request(ids(300), 0)
    feeds["mask"][0, 290:] = 0
    (logits,) = chat.session.run(None, feeds, state=chat.state)
    empty = dict.fromkeys(decoders.CACHES, np.zeros((1, 2, 0, 16), "f"))
    np.testing.assert_allclose(
        logits[:, :290], stock(model).run(None, feeds | empty)[0][:, :290], atol=1e-4
    )


def test_prompt_that_outgrows_the_budget_midway_leaves_the_state_as_it_was(ws):
    budget = memplan.MemoryBudget(16 << 20)
    _, chat = compiled(ws, decoders.grouped(positions=2048), budget)
    chat.step(ids(1900))
    chat.truncate(5)
    others = []
    with pytest.raises(MemoryError):
        while True:
            others.append(chat.state.copy())
    del others[-140:]
    with pytest.raises(MemoryError, match="the state cannot grow"):
        chat.step(ids(1900))
    chat.check()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (
            decoders.grouped(
                2048, "m = ReduceMean(a, one)  b = Sub(a, m)  logits = MatMul(b, out)"
            ),
            "may mix tokens",
        ),
        (
            decoders.grouped(
                2048, "f = Cast<to = 1>(length)  b = Div(a, f)  logits = MatMul(b, out)"
            ),
            "may mix tokens",
        ),
        (decoders.concatenated(), "does not have the tokens on axis 1"),
    ],
    ids=["mean", "length", "concat"],
)
def test_prompt_runs_whole_where_tokens_may_meet_elsewhere(ws, model, reason):
    bill, chat = compiled(ws, model, dims={**DIMS, "seq": (1, 300), "past": (0, 9)})
    assert bill.prompt_tokens_at_once == 0
    assert reason in bill.findings[-1]
    chat.step(ids(300))


def test_chat_server_example_gives_the_replies_of_stock(ws):
    model = ROOT / "models/cached_decoder.onnx"
    ws.cli(
        "compile", model, "-o", "out", "--dim", "batch=1,seq=1..8,past=0..31", "--state", "past_*=*"
    )
    printed = subprocess.check_output(
        [MEMPLAN.parent / "example_chat_server", ws.folder / "out"], text=True
    )
    reference = stock(model)

    def reply(message):
        caches, answer = (
            dict.fromkeys(("past_keys", "past_values"), np.zeros((1, 4, 0, 8), "f")),
            [],
        )
        for tokens in ([3, 1, 4, 1, 5, 9], message, *[None] * 4):
            feeds = {"tokens": np.array([tokens or answer[-1:]]), **caches}
            logits, caches["past_keys"], caches["past_values"] = reference.run(
                ["logits", "keys", "values"], feeds
            )
            answer.append(int(logits[0, -1].argmax()))
        return answer[1:]

    assert [list(map(int, line.split())) for line in printed.splitlines()] == [
        reply([user, 7, 9]) + reply([user, 8]) for user in range(4)
    ]


@pytest.mark.parametrize("dims", [{"batch": (1, 4), "seq": (1, 8)}, {"batch": 1, "seq": 1}, None])
def test_decoder_compiles_though_its_kernel_refuses_some_corners(ws, dims):
    model = decoders.grouped()
    if dims is None:
        session = memplan.InferenceSession(ws.write(model), state=decoders.CACHES)
        chat = Conversation(model, session)
    else:
        _, chat = compiled(ws, model, dims={**dims, "past": (0, 63)})
    for _ in range(3):
        chat.step(ids(1))
