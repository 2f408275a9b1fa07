"""Seeded random networks are split as far as they go, and compared at sizes in their ranges."""

import os

import pytest
from support.splittable import Cnn, Transformer
from support.splitting import assert_equivalent, assert_right_or_refused, feeds_for, session, split

pytestmark = [pytest.mark.long, pytest.mark.unsanitized]

SEEDS = range(int(os.environ.get("MEMPLAN_RANDOM_GRAPHS", "120")) // 3)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [Cnn, Transformer])
def test_split_model_gives_the_same_outputs(ws, kind, seed):
    network = kind(seed)
    top, draw = network.top, network.random.randint
    bottom = network.one_of(
        top, dict.fromkeys(top, 1), {name: (size + 1) // 2 for name, size in top.items()}
    )
    flags = " ".join(f"--dim={name}={bottom[name]}..{top[name]}" for name in top)
    flags += f" --allow={network.one_of('all', 'all', 'views,inplace', 'none')} --outputs=external --max-extra-work=2"

    # No split fits one byte, and the refusal tells the least that does.
    lowest = split(ws, network.graph, f"{flags} --budget=1", status=3)
    budget = draw(
        lowest["arena_bytes"], (lowest["arena_bytes"] + lowest["unsplit_arena_bytes"]) // 2
    )
    result = split(ws, network.graph, f"{flags} --budget={budget}")
    assert result["arena_bytes"] <= budget

    between = [{name: draw(bottom[name], top[name]) for name in top} for _ in range(5)]
    small = [{name: min(bottom[name] + more, top[name]) for name in top} for more in range(5)]
    assert_equivalent(ws, [top, *small, *between], optimizes=seed % 2 == 0)
    outside = [{**top, name: size} for name in top for size in (bottom[name] - 1, top[name] + 3)]
    assert_right_or_refused(ws, [feeds_for(session(ws.model), sizes) for sizes in outside])
    planned = ws.plan((ws.folder / "split.onnx").read_bytes(), flags.rpartition(" ")[0], run=False)
    assert planned.arena == result["arena_bytes"]
    assert planned.profile["proved"]
