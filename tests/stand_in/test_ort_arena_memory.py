"""What an OrtArena takes of the device under the CUDA provider, as only the stand-in can tell."""

import ctypes

import memplan
import numpy as np
import pytest
from support.workspace import ROOT

CUDA = ctypes.CDLL("libcudart.so.13")
CUDA.stand_in_calls.restype = CUDA.stand_in_live_bytes.restype = ctypes.c_int64
PROVIDER = "CUDAExecutionProvider"
CNN = ROOT / "models/residual_cnn.onnx"


@pytest.fixture(scope="module")
def recording():
    return memplan.record(CNN, dims={"batch": (1, 4)}, providers=[PROVIDER])


def bind(session, batch):
    (image,), binding = session.get_inputs(), session.io_binding()
    binding.bind_cpu_input(image.name, np.ones([batch, *image.shape[1:]], "f"))
    binding.bind_output(session.get_outputs()[0].name, "cuda")
    return binding


def test_bound_runs_replay_from_the_first_and_call_no_cuda_malloc_when_warm(recording):
    arena = memplan.OrtArena(recording)
    session = arena.session(CNN, providers=[PROVIDER])
    for _ in range(2):
        mallocs = CUDA.stand_in_calls(b"cudaMalloc")
        for batch in (1, 4, 2, 3):
            session.run_with_iobinding(bind(session, batch))
    assert CUDA.stand_in_calls(b"cudaMalloc") == mallocs
    stats = arena.stats()
    assert (arena.device, stats.replayed_runs, stats.unexpected_allocations) == ("cuda", 8, 0)


def test_replay_of_a_graph_takes_no_arena(recording):
    session = memplan.OrtArena(recording).session(
        CNN, providers=[(PROVIDER, {"enable_cuda_graph": "1"})]
    )
    binding = bind(session, 4)
    session.run_with_iobinding(binding)
    held = CUDA.stand_in_live_bytes()
    session.run_with_iobinding(binding)
    assert CUDA.stand_in_live_bytes() == held


def test_arena_and_session_on_different_devices_are_refused(recording):
    with pytest.raises(
        memplan.MemplanError, match="recorded on CUDA, and the arena is on the host"
    ):
        memplan.OrtArena(recording, device="cpu")
    with pytest.raises(memplan.MemplanError, match="the session runs on CPUExecutionProvider"):
        memplan.OrtArena(device="cuda").session(CNN, providers=["CPUExecutionProvider"])
    with pytest.raises(memplan.MemplanError, match='make the arena with device="cuda"'):
        memplan.OrtArena().session(CNN, providers=[PROVIDER])
