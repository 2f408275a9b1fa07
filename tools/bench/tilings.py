"""Packing instances with a known optimum: rectangles cut up with no gap."""

import random

Rectangle = tuple[int, int, int, int]  # left, right, bottom, top
WIDTH = 1024
HEIGHT = 1 << 20


def _straight(piece: Rectangle, rng: random.Random) -> list[Rectangle]:
    left, right, bottom, top = piece
    if rng.random() < 0.5:
        x = rng.randrange(left + 1, right)
        return [(left, x, bottom, top), (x, right, bottom, top)]
    y = rng.randrange(bottom + 1, top)
    return [(left, right, bottom, y), (left, right, y, top)]


def _pinwheel(piece: Rectangle, rng: random.Random) -> list[Rectangle]:
    left, right, bottom, top = piece
    x1, x2 = sorted(rng.sample(range(left + 1, right), 2))
    y1, y2 = sorted(rng.sample(range(bottom + 1, top), 2))
    return [
        (left, x2, bottom, y1),
        (x2, right, bottom, y2),
        (x1, right, y2, top),
        (left, x1, y1, top),
        (x1, x2, y1, y2),
    ]


def tiling_csv(seed: int, count: int, pinwheels: bool) -> str:
    """About `count` buffers that pack into exactly HEIGHT bytes."""
    rng = random.Random(seed)
    pieces: list[Rectangle] = [(0, WIDTH, 0, HEIGHT)]
    while len(pieces) < count:
        areas = [(r - x) * (t - y) * (min(r - x, t - y) > 3) for x, r, y, t in pieces]
        piece = pieces.pop(rng.choices(range(len(pieces)), areas)[0])
        pieces += (_pinwheel if pinwheels and rng.random() < 0.5 else _straight)(piece, rng)
    rng.shuffle(pieces)
    rows = [f"{i},{x},{r},{t - y}\n" for i, (x, r, y, t) in enumerate(pieces)]
    return "id,lower,upper,size\n" + "".join(rows)
