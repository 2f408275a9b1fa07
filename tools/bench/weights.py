"""Time against the limit, for a model that streams its weights on the host."""

import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import made_up
import memplan
import numpy as np
import onnxruntime
import ways
from harness import DATA, MIB, SCRATCH, measure, table
from server import status_bytes

REQUESTS = (4, 256), (1, 8)
SHARES = 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16
ROUNDS = 9


def _request(batch: int, seq: int) -> dict[str, Any]:
    ids = np.random.default_rng(0).integers(30_000, size=(batch, seq))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}


def _seconds(session: Any, feeds: dict[str, Any]) -> float:
    started = time.perf_counter()
    session.run(None, feeds)
    return time.perf_counter() - started


def _drop_from_page_cache(folder: Path) -> None:
    """Pages that a session has mapped stay, as its resident weights do."""
    for path in folder.glob("weights-*"):
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _added_peak(folder: str, batch: int, seq: int) -> int:
    """Of resident memory, mapped pages included, over an interpreter that has its imports."""
    before = status_bytes("self", "VmRSS")
    session = memplan.Session(folder)
    for _ in range(3):
        session.run(None, _request(batch, seq))
    return status_bytes("self", "VmHWM") - before


def _curve(model: Path, stock: Any, batch: int, seq: int) -> Iterator[list[object]]:
    feeds, folder = _request(batch, seq), SCRATCH / "streamed"
    expected = stock.run(None, feeds)[0]
    for share in (None, *SHARES):
        limit = int(model.stat().st_size * share) if share else None
        try:
            dims = {"batch": batch, "seq": seq}
            bill = memplan.compile(model, folder, dims=dims, threads=1, memory=limit)
        except memplan.BudgetError:
            continue
        peak = measure(sys.executable, __file__, folder, str(batch), str(seq)).json()
        session, warm, cold = memplan.Session(folder), [], []
        np.testing.assert_allclose(session.run(None, feeds)[0], expected, atol=1e-3)
        for _ in range(ROUNDS):
            theirs = _seconds(stock, feeds)
            warm.append(_seconds(session, feeds) / theirs)
            _drop_from_page_cache(folder)
            cold.append(_seconds(session, feeds) / theirs)
        sizes = (round(size / MIB) for size in (peak, bill.streamed_bytes))
        ratios = map(statistics.median, (warm, cold))
        yield [f"{batch} x {seq}", round(limit / MIB) if limit else "None", *sizes, *ratios]
        del session
    shutil.rmtree(folder)


def streamed_weights() -> None:
    model = made_up.with_weights(DATA / "corpus/bert_base.onnx")
    stock = onnxruntime.InferenceSession(model, ways.options(1))
    print(f"BERT-base has {model.stat().st_size / MIB:.0f} MiB of weights.\n")
    table(
        [
            "Request",
            "Limit (MiB)",
            "Peak",
            "Streamed",
            "Time, from the page cache",
            "From the disk",
        ],
        (row for sizes in REQUESTS for row in _curve(model, stock, *sizes)),
    )


if __name__ == "__main__":
    print(json.dumps(_added_peak(sys.argv[1], *map(int, sys.argv[2:]))))
