"""Models whose weights are most of their memory."""

import re
from pathlib import Path

import numpy as np
from support.serving import floats
from support.workspace import parse

MIB = 1 << 20
WIDTH = 512  # So that a layer has 1 MiB.
ROWS = 4096


def weights_for(count, width=WIDTH):
    return {f"w{i}": floats(width, width) / width**0.5 for i in range(count)}


def _chain(order):
    return "  ".join(
        f"m{i} = MatMul(h{i}, w{w})  h{i + 1} = Tanh(m{i})" for i, w in enumerate(order)
    )


def layers(order, width=WIDTH):
    """Each layer reads the weight that `order` names for it."""
    return parse(
        f"(float[n, {width}] h0) => (float[n, {width}] h{len(order)}) {{ {_chain(order)} }}",
        **weights_for(max(order) + 1, width),
    )


def embedded(count=6, index_type="int64"):
    """A table of 8 MiB before the layers."""
    return parse(
        f"""({index_type}[n, 3] ids) => (float[n, 3, {WIDTH}] h{count}) {{
        h0 = Gather(table, ids)  {_chain(range(count))} }}""",
        table=floats(ROWS, WIDTH),
        **weights_for(count),
    )


def looped():
    """Weights before, in and after a Loop."""
    return parse(
        f"""(float[n, {WIDTH}] h0, int64 turns) => (float[n, {WIDTH}] y) {{ {_chain(range(4))}
        z = Loop(turns, "", h4) <body = b (int64 i, bool go, float[n, {WIDTH}] a) => (bool on, float[n, {WIDTH}] d) {{
            on = Identity(go)  b = MatMul(a, w4)  c = MatMul(b, w5)  d = Tanh(c) }}>
        e = MatMul(z, w6)  y = MatMul(e, w7) }}""",
        **weights_for(8),
    )


def features(rows, width=WIDTH):
    return {"h0": floats(rows, width)}


def ids(*rows, dtype=np.int64):
    return {"ids": np.array(rows, dtype)}


def mapped_bytes(path, process="self"):
    """The pages of the files under `path` that the process has in its page tables."""
    entries = re.findall(
        r"^\S+-\S+ (.*)\n(?:.*\n)*?Rss: +(\d+)", Path(f"/proc/{process}/smaps").read_text(), re.M
    )
    return sum(int(size) << 10 for line, size in entries if str(path) in line)
