"""Weights on CUDA: shared, asleep, under a budget and streamed.

The stand-in runs a stream's work as late as it may, and a result there is a hash of the first bytes of
all that its kernels read. So it is stock's only if each kernel has found its own weight.
"""

from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import pytest
from support.cuda.sessions import EXACT, ON_CUDA, assert_same, stock
from support.serving import RANDOM
from support.weighty import MIB, ROWS, embedded, features, ids, layers, looped

pytestmark = [pytest.mark.in_process, *ON_CUDA]


def compiled(folder, model, **options):
    return memplan.compile(
        model, folder, dims={"n": (1, 8)}, device="cuda", cuda_options=EXACT, **options
    )


def open_folder(folder, **options):
    return memplan.Session(folder, cuda_options=EXACT, **options)


def planned(ws, model, memory=None, **options):
    plan = memplan.plan(ws.write(model), dims={"n": (1, 8)}, allow="views,inplace", memory=memory)
    return memplan.Session(ws.model, plan, device="cuda", cuda_options=EXACT, **options)


def fetched_by(session, reference, feeds):
    before = session.stats().fetched_weight_bytes
    assert_same(session.run(None, feeds), reference.run(None, feeds))
    return (session.stats().fetched_weight_bytes - before) / MIB


# There are more weights than pinned buffers, so the uploads' stream is also waited for first.
@pytest.mark.parametrize(
    ("order", "memory", "streamed"),
    [
        (range(24), 1.5, 24),
        (range(24), 2.5, 24),
        (range(24), 12.5, 14),
        ([*range(20), 3, 19, 0], 6.5, 16),
    ],
)
def test_each_kernel_reads_its_own_weight(ws, order, memory, streamed):
    model = layers(order)
    session, reference = planned(ws, model, f"{memory}MiB", cuda_graphs=True), stock(model)
    for rows in (1, 8, 8, 8, 3):
        assert fetched_by(session, reference, features(rows)) == streamed


def test_compiled_folder_streams_and_gathers(ws):
    model = embedded(16)
    bill = compiled(ws.folder / "out", model, memory="14MiB")
    assert bill.total_bytes <= 14 * MIB
    assert bill.gathered_bytes == 8 * MIB
    session, reference = open_folder(ws.folder / "out"), stock(model)
    # The stand-in's Gather reads the first row and the first index, which are then the model's too.
    for rows in ([(0, 5, -1)], [(0, ROWS - 1, 9), *RANDOM.integers(ROWS, size=(7, 3))]):
        assert 0 < fetched_by(session, reference, ids(*rows)) - bill.streamed_bytes / MIB < 0.1


def test_loop_streams_in_each_turn(ws):
    model = looped()
    session, reference = planned(ws, model, "2.5MiB"), stock(model)
    for turns in (0, 1, 3):
        feeds = features(2) | {"turns": np.array(turns)}
        assert fetched_by(session, reference, feeds) == 6 + 2 * turns


def test_graphs_are_captured_again_after_sleep(ws):
    model = layers(range(20))
    session, reference = planned(ws, model, cuda_graphs=True), stock(model)
    for woken in (0, 20, 20):
        replays = session.stats().graph_replays
        assert [fetched_by(session, reference, features(2)) for _ in range(4)] == [woken, 0, 0, 0]
        assert session.stats().graph_replays > replays
        session.sleep()
        planned(ws, layers(range(20))).run(None, features(2))  # It takes the addresses.


def test_session_finds_the_weights_that_another_has_woken(ws):
    model = layers(range(6))
    compiled(ws.folder / "out", model)
    first, second, reference = (
        open_folder(ws.folder / "out"),
        open_folder(ws.folder / "out"),
        stock(model),
    )
    first.sleep()
    assert fetched_by(second, reference, features(1)) == 0
    second.sleep()
    assert [fetched_by(own, reference, features(1)) for own in (second, first)] == [6, 0]
    del second
    assert fetched_by(first, reference, features(1)) == 0


def test_threads_serve_four_models_in_the_room_of_two(ws):
    budget, feeds = memplan.MemoryBudget(56 * MIB, covers_weights=True), features(2)
    models = [layers(range(20)) for _ in range(4)]
    expected = [stock(model).run(None, feeds) for model in models]
    for index, model in enumerate(models):
        compiled(ws.folder / str(index), model)
    sessions = [
        open_folder(ws.folder / str(i), budget=budget, cuda_graphs=i % 2 == 0) for i in range(4)
    ]

    def serve(index):
        assert_same(sessions[index].run(None, feeds), expected[index])
        assert budget.held_bytes <= 56 * MIB

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(serve, RANDOM.integers(4, size=80)))
