"""The runtime as Python objects, on the host."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import pytest
from support.workspace import ROOT

pytestmark = pytest.mark.in_process

ENCODER = ROOT / "models/transformer_encoder.onnx"
FEATURES = ["views", "inplace", "inplace-norm", "reorder"]


@pytest.fixture(scope="module")
def plan():
    return memplan.plan(ENCODER, dims={"batch": (1, 4), "seq": (1, 64)}, allow=FEATURES)


def test_view_is_writable_at_its_planned_place_and_outlives_its_pool(plan):
    budget = memplan.MemoryBudget(1 << 24)
    pool = memplan.DeviceMemoryPool(plan, "cpu", FEATURES, budget=budget)
    view, planned = np.from_dlpack(pool.tensor("scores")), plan.profiles[0].tensors
    assert (view.shape, view.dtype) == ((4, 4, 64, 64), np.float32)
    distance = view.ctypes.data - pool.tensor_for_node(0, shape=[3], dtype=np.int32).address
    assert distance == planned["scores"].offset - planned["x"].offset
    assert [node.id for node in pool.nodes] == plan.profiles[0].order
    del pool
    view[...] = 3
    assert budget.held_bytes == plan.arena_bytes
    del view
    assert budget.held_bytes == 0


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_capsule_keeps_the_memory_until_it_or_its_consumer_goes(version):
    class Holder:
        def __dlpack__(self, **options):
            return pool.allocate(8).__dlpack__(max_version=version)

    pool = memplan.GpuMemoryPool(1024, "cpu")
    held = [Holder().__dlpack__(), np.from_dlpack(Holder())]
    assert ("versioned" in repr(held[0])) == bool(version)
    for count in (2, 1):
        assert pool.get_statistics().active_allocations == count
        held.pop()
    assert pool.get_statistics().active_allocations == 0


def test_errors_name_their_cause(plan, tmp_path):
    pool = memplan.DeviceMemoryPool(plan, "cpu", "all", expected_fingerprint=plan.fingerprint)
    for attempt, text in [
        (lambda: memplan.DeviceMemoryPool(plan, "cpu"), "views"),
        (lambda: memplan.DeviceMemoryPool(plan, "gpu"), '"cpu", "cuda" or'),
        (lambda: memplan.DeviceMemoryPool(tmp_path / "none", "cpu"), "No such file"),
        (lambda: memplan.DeviceMemoryPool(plan, "cpu", "all", expected_fingerprint="1"), "another"),
        (lambda: pool.tensor("nothing"), "no tensor named"),
        (lambda: pool.tensor("tokens"), "external"),
        (lambda: pool.tensor("x", [1 << 20]), "bytes asked"),
        (lambda: pool.tensor("x", dtype=float), "not an element type"),
        (lambda: pool.tensor_for_node(0, 1), "no output 1"),
        (lambda: pool.for_dims({"batch": 5, "seq": 1}), "no profile contains"),
    ]:
        with pytest.raises(memplan.MemplanError, match=text):
            attempt()
    with pytest.raises(BufferError, match="views"):
        np.from_dlpack(pool.tensor("x"), copy=True)
    with pytest.raises(MemoryError, match="limit 8"):
        memplan.DeviceMemoryPool(plan, "cpu", "all", budget=memplan.MemoryBudget(8))


def test_checked_mode_sees_a_step_out_of_order(plan):
    pool = memplan.DeviceMemoryPool(plan, "cpu", "all", checked=True)
    pool.begin_step(pool.nodes[0].id)
    with pytest.raises(memplan.MemplanError, match="order"):
        pool.begin_step(pool.nodes[2].id)


def test_eight_threads_share_leases(plan):
    arenas = memplan.ArenaSet([plan], "cpu", FEATURES)

    def serve(request):
        dims = {"batch": request % 4 + 1, "seq": request % 64 + 1}
        with arenas.acquire_for(0, dims) as lease:
            pool = lease.pool()
            view = np.from_dlpack(pool.tensor("hidden"))
            view[...] = request
            assert pool.values("leading") == [*dims.values()] == [*view.shape[:2]]
            return (view == request).all()

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(serve, range(800)))
    assert (arenas.stats().acquisitions, arenas.stats().leased) == (800, 0)


def test_waiting_releases_the_gil_and_release_closes_the_pools(plan):
    arenas = memplan.ArenaSet([plan], "cpu", FEATURES)
    lease = arenas.acquire()
    pool = lease.pool()
    with pytest.raises(TimeoutError, match="no arena is ready"):
        arenas.acquire(timeout=0)
    threading.Timer(0.05, lease.release).start()
    assert arenas.acquire(timeout=60).address == lease.address
    with pytest.raises(memplan.MemplanError, match="released"):
        pool.tensor("x")


def test_dynamic_pools_share_a_budget_and_zero_what_they_reuse():
    options = {"device": "cpu", "budget": memplan.MemoryBudget(1 << 20)}
    named, typed = memplan.NamedTensorPool(**options), memplan.MemoryPool("int16", 2, **options)
    advanced = memplan.GlobalMemoryOptimizer(**options, max_pool_bytes=4096).get_pool(np.float64)
    np.from_dlpack(named.allocate("keys", [2, 3], np.dtype("f2")))[...] = 1
    assert np.from_dlpack(named.get("keys")).sum() == 6
    assert named.stats() == memplan.NamedPoolStats(1, 12)
    for take in typed.get_tensor, advanced.allocate:
        np.from_dlpack(take([5]))[...] = 9
        assert not np.from_dlpack(take([5])).any()
    assert (typed.get_stats().idle_tensors, advanced.get_stats().cache_hits) == (1, 1)
    assert advanced.defragment() > 0
    with pytest.raises(MemoryError, match="limit 4096"):
        advanced.allocate([513])
    del named, typed, advanced, take
    gc.collect()
    assert options["budget"].held_bytes == 0


def test_example_engine_gives_onnx_runtimes_outputs(plan, tmp_path):
    plan.save(tmp_path / "plan")
    command = [
        sys.executable,
        ROOT / "tools/examples/encoder_engine.py",
        ENCODER,
        tmp_path / "plan",
    ]
    assert "4x64 run on cpu" in subprocess.check_output(command, text=True, cwd=ROOT)
