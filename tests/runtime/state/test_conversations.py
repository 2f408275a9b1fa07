"""States that grow, and are copied, rewound, reordered and moved."""

import copy
import itertools

import memplan
import numpy as np
import pytest
from support import decoders
from support.decoders import CACHES, Conversation, request
from support.serving import assert_same, floats, stock
from support.workspace import parse

pytestmark = pytest.mark.in_process

DIMS = {"batch": (1, 4), "seq": (1, 40), "past": (0, 400), "total": "past+seq"}
PAGE, MIB = 4096, 1 << 20


def session_of(model, dims=DIMS, state=CACHES, **options):
    return memplan.Session(
        model, memplan.plan(model, dims=dims, allow="all", state=state), 1, **options
    )


def ids(batch, count):
    return np.random.default_rng(count).integers(decoders.VOCABULARY, size=(batch, count))


@pytest.mark.parametrize("make", [decoders.grouped, decoders.concatenated])
@pytest.mark.parametrize("seed", range(4))
def test_random_copies_rewinds_and_steps_agree_with_plain_arrays(make, seed):
    model, random, budget = make(), np.random.default_rng(seed), memplan.MemoryBudget(64 * MIB)
    session = session_of(model, budget=budget)
    chats, views = [Conversation(model, session)], []
    for _ in range(150):
        chat = chats[random.integers(len(chats))]
        batch, _, length, _ = chat.shape
        action = random.choice(
            ["step"] * 6 + ["copy", "move", "truncate", "reorder", "view", "check"]
        )
        if length > 400:
            action = "truncate"
        if action == "step" or chat.caches is None:
            # The kernel continues only a batch of one with several tokens.
            count = random.integers(1, 41) if batch == 1 and random.random() < 0.5 else 1
            chat.step(random.integers(decoders.VOCABULARY, size=(batch, count)))
        elif action == "copy":
            chats = [*chats[-3:], chat.copy()]
        elif action == "truncate":
            chat.truncate(int(random.integers(length + 1)))
        elif action == "reorder":
            chat.reorder(random.integers(batch, size=random.choice([1, 1, 2, 4])))
        elif action == "view":
            views = [np.from_dlpack(chat.state.tensor(name)) for name in CACHES]
            assert_same(views, chat.caches.values())
        else:
            getattr(chat, action)()
    for chat in chats:
        chat.check()
    del chats, chat, views
    session.trim()
    assert budget.held_bytes <= session.arenas.stats().arena_bytes


@pytest.mark.parametrize(("make", "slots"), [(decoders.grouped, 2), (decoders.concatenated, 3)])
def test_state_holds_little_more_than_its_tokens_and_gives_that_back(make, slots):
    model = make()
    chat = Conversation(model, session_of(model))
    assert chat.state.nbytes == 0
    for _ in range(10):
        chat.step(ids(1, 40))
        assert (
            2 * 128 * chat.shape[2]
            <= chat.state.nbytes
            <= slots * 128 * (chat.shape[2] + 13) + 2 * PAGE
        )
    chat.truncate(20)
    assert chat.state.nbytes <= 2 * PAGE
    chat.step(ids(1, 1))
    chat.state.reset()
    assert chat.state.nbytes == 0


def test_cache_that_another_node_reads_is_not_given_room_to_grow():
    model = decoders.grouped(head="m = ReduceMean(k)  p = MatMul(a, out)  logits = Add(p, m)")
    chat = Conversation(model, session_of(model))
    for count in (9, 1, 1):
        chat.step(ids(1, count))


def test_appended_cache_can_be_asked_for_by_name():
    model = decoders.grouped()
    chat = Conversation(model, session_of(model))
    chat.step(ids(2, 5))
    other, feeds = chat.copy(), request(ids(2, 1), 5)
    chat.step(feeds["ids"])
    assert_same(
        other.session.run(list(CACHES.values()), feeds, state=other.state), chat.caches.values()
    )


def test_total_length_that_leaves_a_gap_is_refused():
    model = decoders.grouped()
    session = session_of(model, {**DIMS, "total": (1, 440)})
    with pytest.raises(memplan.MemplanError, match="leaves a gap"):
        session.run(None, request(ids(1, 1), 3), state=session.new_state())


def test_state_that_cannot_grow_refuses_the_run_and_stays_as_it_was():
    model, budget = decoders.grouped(), memplan.MemoryBudget(4 * MIB)
    chat = Conversation(model, session_of(model, budget=budget))
    chat.step(ids(1, 40))
    chat.session.trim()
    chat.step(ids(1, 1))
    others = []
    with pytest.raises(MemoryError):
        while True:
            others.append(chat.state.copy())
    with pytest.raises(MemoryError):
        for _ in range(9):
            chat.step(ids(1, 40))
    chat.check()
    del others
    chat.step(ids(1, 40))


SCATTERED = parse(
    """(float[1, 4, 4096, 64] past, float[1, 4, n, 64] x, int64[1] at) => (float y, float[1, 4, 4096, 64] present) {
    present = TensorScatter(past, x, at)  y = ReduceSum<keepdims = 0>(present) }""",
    opset=24,
)


def test_full_length_cache_costs_only_what_has_been_written(monkeypatch):
    monkeypatch.delenv("MEMPLAN_ONNXRUNTIME", raising=False)  # Only the newer one has the kernel.
    session = session_of(
        SCATTERED, {"n": (1, 16)}, {"past": "present"}, budget=memplan.MemoryBudget(3 * MIB)
    )
    state, first, second = session.new_state(), abs(floats(1, 4, 16, 64)), abs(floats(1, 4, 3, 64))

    def add(state, x, at, *earlier):
        (total,) = session.run(None, {"x": x, "at": np.array([at])}, state=state)
        np.testing.assert_allclose(total, sum(part.sum() for part in (x, *earlier)), rtol=1e-4)

    add(state, first, 0)
    states = [state, *(state.copy() for _ in range(20)), session.new_state(state.arrays())]
    for each in states:
        add(each, second, 16, first)
        each.truncate(5)
        add(each, second, 5, first[:, :, :5])
    with pytest.raises(MemoryError):
        add(state, first, 4000)
    with pytest.raises(memplan.MemplanError, match="the state is full"):
        add(state, first, 4090)
    add(state, second, 5, first[:, :, :5])


ATTENTION = """(float[1, s, 32] q, float[1, s, 16] k, float[1, 1, p, 16] past_k, float[1, 1, p, 16] past_v, int32[1] last, int32 total)
    => (float[1, s, 32] y, float[1, 1, ?, 16] present_k, float[1, 1, ?, 16] present_v) {
    y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(q, k, k, past_k, past_v, last, total) }"""


@pytest.mark.parametrize("past", [8, (0, 7)])
def test_total_length_may_be_an_input(past):
    model = parse(ATTENTION)
    session, reference = (
        session_of(model, {"s": (1, 4), "p": past}, {"past_*": "present_*"}),
        stock(model),
    )
    state, total = session.new_state(), 0
    caches = dict.fromkeys(("past_k", "past_v"), np.zeros((1, 1, 8 if past == 8 else 0, 16), "f"))
    for count in (4, 1, 2, 1, 1):
        total += count
        feeds = {
            "q": floats(1, count, 32),
            "k": floats(1, count, 16),
            "last": np.int32([total - 1]),
            "total": np.array(total, "i"),
        }
        if total > 8:
            with pytest.raises(memplan.MemplanError, match="the state is full"):
                session.run(None, feeds, state=state)
            break
        y, *present = reference.run(None, feeds | caches)
        caches = dict(zip(caches, present, strict=True))
        assert_same(session.run(None, feeds, state=state), [y])
    assert_same(state.arrays().values(), caches.values())


def test_windows_may_be_trimmed_to_a_length_that_is_an_input():
    model = parse(
        """(float[1, t, 4] x, float[1, p, 4] a, float[1, p, 4] b, int64[1] keep) => (float[1, 1, 4] y, float[1, ?, 4] a2, float[1, ?, 4] b2) {
        s = Neg(keep)  n = Neg(x)  all = Concat<axis = 1>(a, x)  more = Concat<axis = 1>(b, n)  p2 = Mul(all, more)  y = ReduceSum(p2, time)
        a2 = Slice(all, s, end, time)  b2 = Slice(more, s, end, time) }""",
        time=[1],
        end=[1000],
    )
    session, reference = (
        session_of(model, {"t": (1, 3), "p": (0, 8)}, {"a": "a2", "b": "b2"}),
        stock(model),
    )
    state, caches = session.new_state(), dict.fromkeys("ab", floats(1, 0, 4))
    for count, keep in ((3, 5), (3, 5), (2, 2), (1, 8), (3, 8)):
        feeds = {"x": floats(1, count, 4), "keep": np.array([keep])}
        y, caches["a"], caches["b"] = reference.run(None, feeds | caches)
        assert_same(session.run(None, feeds, state=state), [y])
        assert_same(state.arrays().values(), caches.values())


def test_recurrent_state_is_copied_and_reordered_along_its_batch_but_not_truncated():
    model = parse(
        "(float[n, 4] x, float[2, n, 4] h) => (float[n, 4] y, float[2, n, 4] next) { next = Add(h, x)  y = ReduceSum<keepdims = 0>(next, zero) }",
        zero=[0],
    )
    session, x = session_of(model, {"n": (1, 3)}, {"h": "next"}), floats(2, 4)
    state = session.new_state()
    session.run(None, {"x": x}, state=state)
    other = copy.deepcopy(state)
    other.reorder([1, 1, 0])
    assert_same(
        [other.arrays()["h"], state.arrays()["h"]],
        [np.stack([x[[1, 1, 0]]] * 2), np.stack([x] * 2)],
    )
    with pytest.raises(memplan.MemplanError, match="not kept token by token"):
        state.truncate(1)


def test_wrong_edits_are_refused_and_change_nothing():
    model = decoders.grouped()
    chat = Conversation(model, session_of(model))
    chat.step(ids(2, 5))
    key, value = CACHES
    arrays = chat.state.arrays()
    for edit, argument, text in [
        ("truncate", 6, "holds 5"),
        ("truncate", -1, "cannot keep -1"),
        ("reorder", [0, 2], "no row 2"),
        ("reorder", [0] * 5, "up to"),
        ("reorder", [], "at least one row"),
        ("load", {key: arrays[key]}, "must have"),
        ("load", {**arrays, "other": floats(1)}, 'no input "other"'),
        ("load", {**arrays, key: arrays[key].astype("d")}, "is float64"),
        ("load", {**arrays, key: arrays[key][..., :8]}, "the plan has it as"),
        ("load", {**arrays, value: arrays[value][:, :, :4]}, "another array has past=5"),
    ]:
        with pytest.raises(memplan.MemplanError, match=text):
            getattr(chat.state, edit)(argument)
    chat.step(ids(2, 1))


def test_truncating_to_nothing_does_not_bring_the_default_back():
    model = parse(
        "(float[s] x, float[p] past) => (float[?] present) { present = Concat<axis = 0>(past, x) }",
        past=np.float32([7, 8, 9]),
    )
    session = session_of(model, {"s": 1, "p": (0, 9)}, {"past": "present"})
    state, feeds = session.new_state(), {"x": np.float32([1])}
    with pytest.raises(memplan.MemplanError, match="has its defaults"):
        state.truncate(0)
    for tokens, expected in ((2, [7, 8, 9, 1]), (0, [7, 8, 1]), (1, [1])):
        assert session.run(["present"], feeds, state=state)[0].tolist() == expected
        state.truncate(tokens)
    state.load({"past": state.tensor("past")})
    assert state.arrays()["past"].tolist() == [1]


def test_run_that_fails_leaves_appended_caches_as_they_were():
    model = decoders.grouped()
    chat = Conversation(model, session_of(model))
    for past, wrong in ((0, np.full((3, 1), 999)), (5, np.full((2, 1), 999)), (6, ids(2, 2))):
        with pytest.raises(memplan.MemplanError, match="node"):
            chat.session.run(None, request(wrong, past), state=chat.state)
        chat.check()
        chat.step(ids(2, 1 if past else 5))


def test_looking_at_one_cache_leaves_the_next_run_alone():
    model = decoders.grouped()
    chat = Conversation(model, session_of(model))
    for count, name in zip((5, 1, 1, 9, 1), itertools.cycle(CACHES)):
        chat.step(ids(1, count))
        assert_same([np.from_dlpack(chat.state.tensor(name))], [chat.caches[name]])
    chat.check()


def state_after_one_run(inputs, state, dims):
    """The state is filled with numbers of its own. The input `x` is only read."""
    model = parse(
        f"(float{inputs} x, float{state} h) => (float y, float{state} next) {{ y = ReduceSum<keepdims = 0>(x)  next = Add(h, y) }}"
    )
    session = session_of(model, dims, {"h": "next"})
    sizes = {name: size if isinstance(size, int) else 3 for name, size in dims.items()}
    shape = [sizes.get(size, size) for size in stock(model).get_inputs()[1].shape]
    return session.new_state({"h": (before := floats(*shape))}), before


@pytest.mark.parametrize(
    ("inputs", "state", "dims", "axis"),
    [
        ("[s, b, 8]", "[2, b, 4]", {"s": (1, 5), "b": 3}, 1),
        ("[1, 3, 8]", "[1, 3, 4]", {}, 1),
        ("[2, 3, 8]", "[2, 3, 4]", {}, 1),
        ("[3, s]", "[3, 2, frames, 4]", {"s": (1, 5), "frames": 7}, 0),
        ("[b, 4, h]", "[4, b, h]", {"b": (1, 4), "h": (1, 9)}, 1),
        ("[b, h, w]", "[h, b, w]", {"b": (1, 4), "h": (1, 9), "w": (1, 9)}, 1),
        ("[b, 4]", "[2, own, 4]", {"b": (1, 4), "own": (1, 4)}, 1),
    ],
)
def test_reorder_finds_the_batch(inputs, state, dims, axis):
    state, before = state_after_one_run(inputs, state, dims)
    state.reorder([2, 0, 0])
    np.testing.assert_equal(state.arrays()["h"], before.take([2, 0, 0], axis))


@pytest.mark.parametrize(
    ("inputs", "state", "dims"),
    [
        ("[s, b, 8]", "[3, b, 4]", {"s": (1, 5), "b": 3}),
        ("[3, n, 8]", "[3, n, 8]", {"n": (1, 9)}),
        ("[8]", "[3, 3]", {}),
    ],
)
def test_reorder_refuses_to_guess_and_takes_an_axis(inputs, state, dims):
    state, before = state_after_one_run(inputs, state, dims)
    with pytest.raises(memplan.MemplanError, match="give reorder its axis"):
        state.reorder([2, 0, 0])
    state.reorder([2, 0, 0], axis=1)
    np.testing.assert_equal(state.arrays()["h"], before.take([2, 0, 0], 1))


@pytest.mark.parametrize("rows", [[1, 0], [0, 0]])
def test_fewer_rows_are_not_taken_for_the_two_directions(rows):
    state, before = state_after_one_run("[2, b, 8]", "[2, b, 4]", {"b": (1, 4)})
    with pytest.raises(memplan.MemplanError, match="give reorder its axis"):
        state.reorder(rows)
    state.reorder([2, 0])  # There is no third direction.
    np.testing.assert_equal(state.arrays()["h"], before[:, [2, 0]])


def test_attention_has_its_batch_first_also_with_as_many_heads():
    model = decoders.grouped()
    chat = Conversation(model, session_of(model, {**DIMS, "batch": decoders.HEADS}))
    chat.step(ids(2, 5))
    chat.reorder([1, 0])
    chat.check()
