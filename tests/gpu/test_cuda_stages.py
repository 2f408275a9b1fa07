"""Stages on the CUDA provider. Over the stand-in, no kernel can decide a size or a condition."""

import gc

import numpy as np
import pytest
from support import nested_graphs, staged
from support.cuda.sessions import ON_CUDA, assert_same, cudart, has_gpu, on_cuda, stock
from support.serving import floats

pytestmark = [pytest.mark.in_process, *ON_CUDA]


@pytest.fixture
def gpu():
    if not has_gpu():
        pytest.skip("needs kernels that compute")


@pytest.fixture
def stand_in():
    if has_gpu():
        pytest.skip("counts the stand-in's calls")
    return cudart()


def later_step(width):
    cache = floats(1, 7, width)
    feeds = {"x": floats(1, 1, width), "audio": cache, "past": cache, "heard": cache}
    return feeds | {"cached": np.array([True])}


def test_a_state_goes_through_both_branches():
    model = staged.merged(width=64)
    session = on_cuda(model, staged.MERGED_DIMS, state=staged.MERGED_STATE)
    for actual, expected in staged.converse(session, stock(model), width=64):
        assert_same(actual, expected)


def test_both_branches_read_one_copy_of_a_weight(stand_in):
    width = 2048
    stand_in.stand_in_live_bytes.restype = np.ctypeslib.as_ctypes_type(np.int64)
    gc.collect()
    before = stand_in.stand_in_live_bytes()
    session = on_cuda(staged.merged(width), staged.MERGED_DIMS)
    session.run(None, later_step(width))
    assert 1 <= (stand_in.stand_in_live_bytes() - before) / (4 * width * width) < 1.5


def test_a_condition_on_the_host_is_no_reason_to_wait(stand_in):
    model = staged.merged(width=64)
    session = on_cuda(model, staged.MERGED_DIMS)
    feeds = later_step(64) | {"cached": np.array([False])}
    on_gpu = session.run(None, feeds, outputs_on_device=True)
    feeds |= {"x": on_gpu[0], "audio": on_gpu[2]}
    waits = stand_in.stand_in_calls(b"cudaStreamSynchronize")
    session.run(None, feeds, stream=0)
    assert stand_in.stand_in_calls(b"cudaStreamSynchronize") == waits


@pytest.mark.usefixtures("gpu")
def test_sizes_that_the_gpu_decides():
    model = staged.timed()
    session = on_cuda(model, {"n": (1, 4)})
    for feeds in map(staged.durations, (3, 9000, 0, 500)):
        assert_same(session.run(None, feeds), stock(model).run(None, feeds))


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("seed", range(30))
def test_random_nested_models(seed):
    random = np.random.default_rng(seed)
    model = nested_graphs.draw(random)
    session, reference = on_cuda(model, {"n": (1, 6)}), stock(model)
    for rows in (3, 6, 1):
        feeds = {"x": random.standard_normal((rows, nested_graphs.WIDTH), np.float32)}
        assert_same(session.run(None, feeds), reference.run(None, feeds))
