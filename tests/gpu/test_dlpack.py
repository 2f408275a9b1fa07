"""Needs a GPU, CuPy and PyTorch."""

import subprocess
import sys

import memplan
import pytest
from support.workspace import ROOT

pytestmark = pytest.mark.in_process

CYCLES = 300_000_000  # About a sixth of a second.


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch(cupy):
    return pytest.importorskip("torch")


def test_torch_and_cupy_write_to_one_view_that_outlives_its_pool(cupy, torch):
    tensor = memplan.NamedTensorPool("cuda").allocate("a", [4, 8], torch.float32)
    first, second, address = torch.from_dlpack(tensor), cupy.from_dlpack(tensor), tensor.address
    del tensor
    first += 2
    second *= 3
    assert first.data_ptr() == second.data.ptr == address
    assert first.sum().item() == 6 * 32


def test_consumers_stream_waits_for_the_tensors(cupy, torch):
    own, other = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    tensor = memplan.MemoryPool("int32", 1).get_tensor([1024], own)
    for value in (1, 2):  # The first round loads the kernels, which waits for the device.
        with torch.cuda.stream(own):
            torch.cuda._sleep(CYCLES)
            torch.from_dlpack(tensor).fill_(value)
        with other:
            assert cupy.from_dlpack(tensor).sum().get() == 1024 * value


def test_next_owner_waits_for_a_consumer_on_another_stream(torch):
    own, other = torch.cuda.Stream(), torch.cuda.Stream()
    pool = memplan.MemoryPool("int32", 1)
    for _ in range(2):
        tensor = pool.get_tensor([1024], own)
        address = tensor.address
        with torch.cuda.stream(other):
            view = torch.from_dlpack(tensor)
            torch.cuda._sleep(CYCLES)
            view.fill_(7)
        del tensor, view
        again = pool.get_tensor([1024], own)
        torch.cuda.synchronize()
        assert (again.address, torch.from_dlpack(again).sum().item()) == (address, 0)
        del again


@pytest.mark.usefixtures("cupy")
def test_example_engine_runs_and_replays_from_the_arena(ws):
    model = ROOT / "models/transformer_encoder.onnx"
    dims = {"batch": (1, 4), "seq": (1, 64)}
    memplan.plan(model, dims=dims, allow="views,inplace,inplace-norm,reorder").save(ws.output)
    command = [sys.executable, ROOT / "tools/examples/encoder_engine.py", model, ws.output, "cuda"]
    assert "graph on cuda" in subprocess.check_output(command, text=True)
