"""Models that need stages."""

import numpy as np
from support.serving import floats
from support.workspace import parse

ZERO, ONE = np.float32(0), np.float32(1)


def timed(width=256):
    """The sum of its durations is a number of frames, as in a speech model."""
    graph = """(float[n] durations) => (float[?, 8] y) {
      sum = ReduceSum<keepdims = 0>(durations)  frames = Floor(sum)
      times = Range(zero, frames, one)  column = Unsqueeze(times, second)
      wide = MatMul(column, up)  wave = Sin(wide)  y = MatMul(wave, down)
    }"""
    weights = {"up": floats(1, width) / 1000, "down": floats(width, 8) / width}
    return parse(graph, zero=ZERO, one=ONE, second=[1], **weights)


def durations(frames):
    return {"durations": np.float32([frames / 2] * 2)}


def merged(width=4):
    """A decoder as Optimum merges one. Later steps leave the encoder's cache empty."""
    graph = f"""(float[1, t, {width}] x, float[1, s, {width}] audio, float[1, p, {width}] past,
                 float[1, s, {width}] heard, bool[1] cached)
        => (float[1, t, {width}] y, float[1, ?, {width}] present, float[?, ?, {width}] keys) {{
      y, present, keys = If(cached) <
        then_branch = later () => (float[] out, float[] grown, float[] none) {{
          new = MatMul(x, w)  grown = Concat<axis = 1>(past, new)
          none = Constant<value = float[0, 1, {width}] {{}}>()
          all = Concat<axis = 1>(grown, heard)  mean = ReduceMean(all, time)  out = Add(new, mean)
        }},
        else_branch = first () => (float[] out, float[] fresh, float[] own) {{
          fresh = MatMul(x, w)  own = MatMul(audio, w)
          all = Concat<axis = 1>(fresh, own)  mean = ReduceMean(all, time)  out = Add(fresh, mean)
        }}>
    }}"""
    return parse(graph, w=floats(width, width) / width, time=[1])


MERGED_DIMS = {"t": (1, 4), "s": (1, 9), "p": (0, 40)}
MERGED_STATE = {"past": "present", "heard": "keys"}

GROWING = parse(
    """(float[n, 4] x, int64 trips) => (float[?, 4] a, float[?, 4] b, float[?, 1, 4] sums) {
      a, b, sums = Loop(trips, "", x, x) <body = step (int64 i, bool go, float[] u, float[] v)
          => (bool again, float[] longer, float[] swapped, float[1, 4] sum) {
        again = Identity(go)  sum = ReduceMean(u, first)  bent = Tanh(x)
        longer = Concat<axis = 0>(v, bent)  swapped = Neg(u)
      }>
    }""",
    first=[0],
)


def half_around_a_cache(later="a = Constant<value = float[1, 0] {}>()"):
    """Its product of float16 is made before an If and read after it, and overflows if rounded."""
    return parse(
        f"""(float16[4] x, bool cached, float[1, n] new, float[1, p] past)
            => (float16[4] y, float[1, ?] present) {{
          large = Mul(x, x)
          present = If(cached) <then_branch = t () => (float[] a) {{ {later} }},
                                else_branch = f () => (float[] b) {{ s = Sin(new)  b = Neg(s) }}>
          sum = ReduceSum<keepdims = 0>(present)  half = Cast<to = 10>(sum)
          total = Add(large, half)  y = Div(total, x)
        }}"""
    )


HALF_DIMS = {"n": (1, 4), "p": (0, 9)}
HALF_STEPS = [
    {"x": np.full(4, 300, "f2"), "cached": np.array(cached), "new": np.ones((1, 2), "f")}
    for cached in (False, True)
]


def converse(session, reference, width=4, steps=(3, 1, 2, 1)):
    """Yields each step's outputs from a State, and from stock with plain arrays."""
    state, audio = session.new_state(), floats(1, 7, width)
    caches = dict.fromkeys(MERGED_STATE, floats(1, 0, width))
    for step, length in enumerate(steps):
        feeds = {"x": floats(1, length, width), "audio": audio, "cached": np.array([step > 0])}
        y, *made = reference.run(None, feeds | caches)
        caches |= {name: value for name, value in zip(caches, made, strict=True) if value.size}
        yield (
            [*session.run(["y"], feeds, state=state), *state.arrays().values()],
            [y, *caches.values()],
        )
