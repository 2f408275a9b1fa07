"""Needs a GPU and onnxruntime-gpu. The reference is a stock session with the same provider."""

from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import onnxruntime
import pytest
from support.cuda.sessions import CNN, ENCODER, ON_CUDA, RANGES, has_gpu

# The default search picks a convolution by timing, and so differs between sessions.
OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}
CUDA = [("CUDAExecutionProvider", OPTIONS)]
pytestmark = [pytest.mark.in_process, *ON_CUDA]


def stock(model):
    session = onnxruntime.InferenceSession(model, providers=CUDA)
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    return session


def recorded(model):
    return memplan.record(model, dims=RANGES[model], providers=CUDA)


def request(session, seed):
    random = np.random.default_rng(seed)
    (given,) = session.get_inputs()
    sizes = {name: random.integers(low, high + 1) for name, (low, high) in RANGES[ENCODER].items()}
    shape = [sizes.get(size, size) for size in given.shape]
    if given.name == "tokens":
        return {given.name: random.integers(50, size=shape)}
    return {given.name: random.standard_normal(shape, np.float32)}


def assert_identical(actual, expected):
    computed = slice(None) if has_gpu() else slice(1)
    for own, other in zip(actual, expected, strict=True):
        assert own.shape == other.shape
        np.testing.assert_equal(own.flat[computed], other.flat[computed])


def assert_same(session, reference, seed):
    feeds = request(reference, seed)
    assert_identical(session.run(None, feeds), reference.run(None, feeds))


@pytest.mark.parametrize("model", RANGES, ids=lambda model: model.stem)
def test_every_size_replays_from_the_first_request(model):
    arena = memplan.OrtArena(recorded(model), device="cuda")
    session, reference = arena.session(model, providers=CUDA), stock(model)
    for seed in range(100):
        assert_same(session, reference, seed)
    stats = arena.stats()
    assert stats.replayed_runs == 100
    assert stats.replayed_allocations > 50 * stats.unexpected_allocations


def test_without_a_recording_it_converges():
    arena = memplan.OrtArena(device="cuda")
    session, reference = arena.session(ENCODER, providers=CUDA), stock(ENCODER)
    for _ in range(2):
        before = arena.stats()
        for seed in range(100):
            assert_same(session, reference, seed)
    assert arena.stats().replayed_runs == before.replayed_runs + 100
    assert arena.stats().rerecordings == before.rerecordings


def test_eight_threads_and_two_models_share_two_arenas():
    arena = memplan.OrtArena(*map(recorded, RANGES), device="cuda", arenas=2)
    pairs = [(arena.session(model, providers=CUDA), stock(model)) for model in RANGES]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda seed: assert_same(*pairs[seed % 2], seed), range(2000)))
    assert arena.stats().replayed_runs == 2000


@pytest.mark.parametrize("has_recording", [True, False])
def test_captured_graph_keeps_its_memory_while_another_session_runs(has_recording):
    recordings = [recorded(CNN), recorded(ENCODER)] if has_recording else []
    arena = memplan.OrtArena(*recordings, device="cuda")
    captured = arena.session(CNN, providers=[(CUDA[0][0], OPTIONS | {"enable_cuda_graph": "1"})])
    other, references = arena.session(ENCODER, providers=CUDA), (stock(CNN), stock(ENCODER))
    ((name, image),) = request(captured, 0).items()
    (expected,) = references[0].run(None, {name: image})
    fed, result = (onnxruntime.OrtValue.ortvalue_from_numpy(a, "cuda") for a in (image, expected))
    binding = captured.io_binding()
    binding.bind_ortvalue_input(name, fed)
    binding.bind_ortvalue_output(captured.get_outputs()[0].name, result)
    for seed in range(20):
        image += 0.125
        fed.update_inplace(image)
        captured.run_with_iobinding(binding)
        assert_identical([result.numpy()], references[0].run(None, {name: image}))
        assert_same(other, references[1], seed)


def test_outputs_held_on_the_device_stay_right():
    arena = memplan.OrtArena(recorded(ENCODER), device="cuda")
    session, reference = arena.session(ENCODER, providers=CUDA), stock(ENCODER)
    held = []
    for seed in range(20):
        binding = session.io_binding()
        binding.bind_cpu_input("tokens", request(session, seed)["tokens"])
        binding.bind_output("hidden", "cuda")
        session.run_with_iobinding(binding)
        held.append(binding)
    for seed, binding in enumerate(held):
        expected = reference.run(None, request(session, seed))
        assert_identical(binding.copy_outputs_to_cpu(), expected)
    assert arena.stats().runs_without_arena == 0
    del binding, held  # Before the session, whose streams they name.
