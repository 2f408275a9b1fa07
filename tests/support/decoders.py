"""Small decoders with each way of keeping a cache, and a conversation that holds a State to plain arrays."""

import copy

import numpy as np
from support.serving import RANDOM, assert_same, floats, stock
from support.workspace import parse

HEADS, SIZE, VOCABULARY = 2, 16, 40
CACHES = {"past_key_values.0.key": "present.0.key", "past_key_values.0.value": "present.0.value"}


def _named_as_exporters_do(model):
    names = {
        "pk": "past_key_values.0.key",
        "pv": "past_key_values.0.value",
        "k": "present.0.key",
        "v": "present.0.value",
    }
    for value in [*model.graph.input, *model.graph.output]:
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return model


def grouped(positions=512, head="logits = MatMul(a, out)", embedding="Gather(table, ids)"):
    """As ONNX Runtime GenAI's builder writes one."""
    angles = np.outer(np.arange(positions), 0.5 ** np.arange(SIZE // 2)).astype("f")
    return _named_as_exporters_do(
        parse(
            f"""(int64[batch, seq] ids, int64[batch, total] mask, float[batch, 2, past, 16] pk, float[batch, 2, past, 16] pv)
            => (float[batch, seq, 40] logits, float[batch, 2, total, 16] k, float[batch, 2, total, 16] v) {{
            sum = ReduceSum<keepdims = 0>(mask, one)  less = Sub(sum, one)  last = Cast<to = 6>(less)
            shape = Shape(mask)  length = Gather(shape, second)  whole = Cast<to = 6>(length)  qkv = {embedding}
            a, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>(qkv, "", "", pk, pv, last, whole, cos, sin)
            {head} }}""",
            one=[1],
            second=1,
            table=floats(VOCABULARY, 8 * SIZE),
            table_in_4_bits=RANDOM.integers(256, size=(VOCABULARY, 4 * SIZE), dtype=np.uint8),
            table_scales=floats(VOCABULARY, 4) / 8,
            out=floats(4 * SIZE, VOCABULARY) / 8,
            cos=np.cos(angles),
            sin=np.sin(angles),
        )
    )


def concatenated():
    return _named_as_exporters_do(
        parse(
            """(int64[batch, seq] ids, int64[batch, total] mask, float[batch, 2, past, 16] pk, float[batch, 2, past, 16] pv)
            => (float[batch, 2, 1, 16] logits, float[batch, 2, total, 16] k, float[batch, 2, total, 16] v) {
            e = Gather(table, ids)  x = Transpose<perm = [0, 2, 1, 3]>(e)  k = Concat<axis = 2>(pk, x)  t = Tanh(x)  v = Concat<axis = 2>(pv, t)
            f = Cast<to = 1>(mask)  m = Unsqueeze(f, around)  p = Mul(k, v)  w = Mul(p, m)  logits = ReduceMean(w, time) }""",
            table=floats(VOCABULARY, HEADS, SIZE),
            around=[1, 3],
            time=[2],
        )
    )


CAUSAL = "seen = LessOrEqual(keys, queries)  both = And(seen, kept)  bias = Where(both, nothing, never)  masked = Add(scores, bias)"


def written_out(
    masking=CAUSAL, positions="Range(before, length, second)", head="logits = MatMul(a, out)"
):
    """As Optimum and torch.export write one. `keys` and `queries` are positions."""
    return _named_as_exporters_do(
        parse(
            f"""(int64[batch, seq] ids, int64[batch, total] mask, float[batch, 2, past, 16] pk, float[batch, 2, past, 16] pv)
            => (float[batch, seq, 40] logits, float[batch, 2, total, 16] k, float[batch, 2, total, 16] v) {{
            shape = Shape(mask)  length = Gather(shape, second)  held = Shape(pk)  before = Gather(held, third)
            given = Shape(ids)  count = Gather(given, second)
            keys = Range(zero, length, second)  own = Range(before, length, second)  queries = Unsqueeze(own, one)
            flags = Cast<to = 9>(mask)  kept = Unsqueeze(flags, middle)
            places = {positions}  angles = Cast<to = 1>(places)  waves = Sin(angles)  turn = Unsqueeze(waves, one)
            e = Gather(table, ids)  x = Transpose<perm = [0, 2, 1, 3]>(e)  q = Add(x, turn)
            k = Concat<axis = 2>(pk, q)  t = Tanh(x)  v = Concat<axis = 2>(pv, t)
            kt = Transpose<perm = [0, 1, 3, 2]>(k)  raw = MatMul(q, kt)  scores = Mul(raw, scale)
            {masking}
            p = Softmax(masked)  mixed = MatMul(p, v)  back = Transpose<perm = [0, 2, 1, 3]>(mixed)  a = Reshape(back, flat)
            {head} }}""",
            zero=0,
            second=1,
            third=2,
            window=50,
            one=[1],
            middle=[1, 2],
            flat=[0, 0, HEADS * SIZE],
            scale=np.float32(0.1),
            nothing=np.float32(0),
            never=np.float32("-inf"),
            lowest=np.finfo("f").min,
            far=np.float32(-1e9),
            slightly=np.float32(-5),
            table=floats(VOCABULARY, HEADS, SIZE),
            out=floats(HEADS * SIZE, VOCABULARY) / 8,
        )
    )


def request(ids, past):
    return {"ids": ids, "mask": np.ones((len(ids), past + ids.shape[1]), np.int64)}


class Conversation:
    """Does each thing to a State, and to the arrays that stock ONNX Runtime is fed."""

    def __init__(self, model, session, reference=None, compare=assert_same):
        self.session, self.reference, self.compare = session, reference or stock(model), compare
        self.state, self.caches = session.new_state(), None

    @property
    def shape(self):
        return self.caches["past_key_values.0.key"].shape if self.caches else (1, HEADS, 0, SIZE)

    def step(self, ids, last_tokens=None):
        feeds = request(ids, self.shape[2])
        caches = self.caches or dict.fromkeys(CACHES, np.zeros((len(ids), HEADS, 0, SIZE), "f"))
        logits, *present = self.reference.run(None, feeds | caches)
        actual = self.session.run(None, feeds, state=self.state, last_tokens=last_tokens)
        self.compare(actual, [logits[:, -(last_tokens or 0) :]])
        self.caches = dict(zip(CACHES, present, strict=True))

    def check(self):
        arrays = self.state.arrays()
        assert list(arrays) == list(self.caches or ())
        self.compare(list(arrays.values()), list((self.caches or {}).values()))

    def copy(self):
        other = copy.copy(self)
        other.state = copy.copy(self.state)
        return other

    def move(self):
        self.state = self.session.new_state(self.state.arrays())

    def truncate(self, tokens):
        self.state.truncate(tokens)
        self.caches = {name: cache[:, :, :tokens].copy() for name, cache in self.caches.items()}

    def reorder(self, rows):
        self.state.reorder(rows)
        self.caches = {name: cache[rows] for name, cache in self.caches.items()}
