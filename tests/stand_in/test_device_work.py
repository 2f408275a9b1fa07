"""What a Session queues on the device, as only the stand-in for CUDA can tell."""

import ctypes
import mmap
import os
import subprocess
from pathlib import Path

import memplan
import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from support.serving import floats, tokens
from support.weighty import MIB, features, layers
from support.workspace import MEMPLAN, ROOT, parse

CUDA = ctypes.CDLL("libcudart.so.13")
CUDA.stand_in_take_kernels.restype = ctypes.c_char_p
CUDA.stand_in_calls.restype = CUDA.stand_in_live_bytes.restype = ctypes.c_int64
GRANULE = 256
# With `concat`, a piece and the whole have one address, which then does not tell a size.
SHARING = "views,inplace,inplace-norm,reorder,fold"


def kernels_of(session, feeds):
    """For each kernel: its name, and how it uses each pointer, as ("r" or "w", offset in the arena)."""
    with session.arenas.acquire() as lease:
        base = lease.address
    CUDA.stand_in_take_kernels()
    session.run(None, feeds)
    lines = map(str.split, CUDA.stand_in_take_kernels().decode().splitlines())
    return [(name, [(use[0], int(use[1:], 16) - base) for use in uses]) for name, *uses in lines]


def writers_read(kernels, sizes, arena_bytes):
    """For each read of a planned tensor, the kernels that last wrote any part of those bytes."""
    writers, found = np.full(arena_bytes // GRANULE + 1, -1), {}
    for number, ((_, uses), own_sizes) in enumerate(zip(kernels, sizes, strict=True)):
        for index, ((kind, offset), size) in enumerate(zip(uses, own_sizes, strict=True)):
            if not 0 <= offset < arena_bytes:
                continue
            granules = slice(offset // GRANULE, -(-(offset + (size or 1)) // GRANULE))
            if kind == "w":
                writers[granules] = number
            elif size:
                found[number, index] = set(writers[granules])
    return found


@pytest.fixture(scope="module", params=["minilm", "residual_cnn", "transformer_encoder"])
def case(request, tmp_path_factory):
    """A model, its ranges, and the inputs at some sizes."""
    if request.param == "residual_cnn":
        return (
            ROOT / "models/residual_cnn.onnx",
            {"batch": (1, 4)},
            lambda batch: {"image": floats(batch, 3, 32, 32)},
        )
    if request.param == "transformer_encoder":
        return ROOT / "models/transformer_encoder.onnx", {"batch": (1, 4), "seq": (1, 64)}, tokens
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path_factory.mktemp("minilm") / "fused.onnx")
    original = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    onnxruntime.InferenceSession(original, options, ["CUDAExecutionProvider"])
    names = "input_ids", "attention_mask", "token_type_ids"
    ranges = {"batch_size": (1, 8), "sequence_length": (1, 128)}
    return (
        options.optimized_model_filepath,
        ranges,
        lambda *shape: dict.fromkeys(names, np.ones(shape, int)),
    )


def test_each_kernel_reads_what_it_would_with_no_reuse(case):
    model, ranges, feeds_at = case
    plans = [
        memplan.plan(model, dims=ranges, allow=SHARING, reuse=reuse) for reuse in (False, True)
    ]
    planned = memplan.Session(model, plans[1], device="cuda")
    for divisor in (1, 2, 3):
        dims = {name: high // divisor for name, (_, high) in ranges.items()}
        feeds, exact = feeds_at(*dims.values()), plans[0].resolve(dims)
        # A first run takes its scratch from the pool, so there each offset is one tensor's.
        reference = kernels_of(memplan.Session(model, plans[0], device="cuda"), feeds)
        slots = (
            tensor for tensor in exact.profiles[0].tensors.values() if tensor.placement == "arena"
        )
        size_at = {tensor.offset: tensor.bytes for tensor in slots if tensor.bytes}
        sizes = [[size_at.get(offset) for _, offset in uses] for _, uses in reference]
        expected = writers_read(reference, sizes, exact.arena_bytes)
        # The stand-in does not see what copies write.
        expected = {read: writers for read, writers in expected.items() if -1 not in writers}
        assert len(expected) > len(reference) / 2

        def wrong_reads(kernels, sizes=sizes, expected=expected):
            found = writers_read(kernels, sizes, plans[1].arena_bytes)
            return [kernels[read[0]] for read in expected if found.get(read) != expected[read]]

        kernels = kernels_of(planned, feeds)
        assert [name for name, _ in kernels] == [name for name, _ in reference]
        assert wrong_reads(kernels) == []
        crowded = [(name, [(kind, offset // 2) for kind, offset in uses]) for name, uses in kernels]
        assert wrong_reads(crowded) != []
    assert plans[1].arena_bytes < plans[0].arena_bytes


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_warm_server_calls_no_cuda_malloc_and_frees_all_at_the_end(case, cuda_graphs):
    model, ranges, feeds_at = case
    held_before, budget = CUDA.stand_in_live_bytes(), memplan.MemoryBudget(1 << 30)
    plan = memplan.plan(model, dims=ranges, allow="all")
    session = memplan.Session(model, plan, device="cuda", budget=budget, cuda_graphs=cuda_graphs)
    requests = [feeds_at(*(high // part for _, high in ranges.values())) for part in (3, 1, 4, 2)]
    for _ in range(4):
        calls = CUDA.stand_in_calls(b"cudaMalloc")
        for feeds in requests:
            session.run(None, feeds)
    assert CUDA.stand_in_calls(b"cudaMalloc") == calls
    assert (session.stats().graph_replays > 0) == cuda_graphs
    del session
    assert budget.held_bytes == 0
    assert CUDA.stand_in_live_bytes() - held_before < 1 << 20  # The provider keeps vectors of ones.


def test_trim_frees_the_devices_memory_and_the_next_run_takes_it_again(case):
    model, ranges, feeds_at = case
    plan = memplan.plan(model, dims=ranges, allow="all")
    session = memplan.Session(model, plan, device="cuda")
    feeds = feeds_at(*(high for _, high in ranges.values()))
    first = session.run(None, feeds)[0].flat[0]
    held = CUDA.stand_in_live_bytes()
    session.trim()
    assert CUDA.stand_in_live_bytes() <= held - plan.arena_bytes
    np.testing.assert_equal(session.run(None, feeds)[0].flat[0], first)


def test_profiles_with_graphs_of_their_own_share_the_weights():
    # With one row, the Transpose is a view.
    model = parse(
        "(float[256,n] x) => (float[n,256] y) { a = Exp(x)  b = Transpose(a)  y = MatMul(b, w) }",
        w=floats(256, 256),
    )
    plan = memplan.plan(model, profiles=[{"n": 1}, {"n": (2, 9)}], allow="all")
    held_before = CUDA.stand_in_live_bytes()
    session = memplan.Session(model, plan, device="cuda")
    assert CUDA.stand_in_live_bytes() - held_before - plan.arena_bytes < 1.1 * 256 * 256 * 4
    for rows, calls_so_far in ((1, 2), (9, 5)):
        session.run(None, {"x": floats(256, rows)})
        assert session.stats().kernel_calls == calls_so_far


def test_command_line_runs_and_verifies_on_cuda(ws):
    # The stand-in writes one element of each tensor, so these have no more.
    onnx.save(
        parse(
            "(float[1] x) => (float[1] y) { a = Exp(x)  b = Tanh(a)  c = Neg(b)  y = Add(a, c) }"
        ),
        ws.model,
    )
    memplan.plan(ws.model, allow="all").save(ws.output)
    memplan.load(ws.output).verify(ws.model, run=True, device="cuda")
    command = ["python", "-m", "memplan", "run", ws.model, ws.output, "--device", "cuda"]
    assert "4 nodes in 4 kernel calls" in subprocess.check_output(command, text=True)
    on_cpu_only = {"MEMPLAN_ONNXRUNTIME": str(ROOT / ".toolchain/lib/libonnxruntime.so")}
    refused = subprocess.run(
        ["env", *(f"{k}={v}" for k, v in on_cpu_only.items()), MEMPLAN, *command[3:]],
        capture_output=True,
        text=True,
    )
    assert refused.returncode == 1
    assert "cannot use its CUDA provider" in refused.stderr


def test_the_executable_finds_cuda_where_this_process_has(tmp_path, monkeypatch):
    # As after preload_dlls(), a library is loaded from a folder that the loader does not search.
    folder = tmp_path / "nvidia/cu13/lib"
    folder.mkdir(parents=True)
    for library in Path(os.environ["LD_LIBRARY_PATH"]).glob("lib*"):
        (folder / library.name).symlink_to(library)
    monkeypatch.delenv("LD_LIBRARY_PATH")
    model = parse("(float[1] x) => (float[1] y) { a = Exp(x)  y = Tanh(a) }")
    (folder / "libloaded.so").write_bytes(b"mapped")
    with (folder / "libloaded.so").open("r+b") as file, mmap.mmap(file.fileno(), 0):
        memplan.compile(model, tmp_path / "compiled", device="cuda")
        memplan.plan(model).verify(run=True, device="cuda")


def test_weights_are_held_once_and_not_at_all_asleep(ws):
    model, before = layers(range(20)), CUDA.stand_in_live_bytes()
    sessions = []
    for name in ("one.onnx", "other.onnx"):
        onnx.save(model, ws.folder / name)
        plan = memplan.plan(ws.folder / name, dims={"n": 1})
        sessions.append(memplan.Session(ws.folder / name, plan, device="cuda"))
        sessions[-1].run(None, features(1))
    for session in sessions:
        session.trim()
    for session in sessions:
        assert 20 * MIB <= CUDA.stand_in_live_bytes() - before < 21 * MIB
        session.sleep()
    assert CUDA.stand_in_live_bytes() - before < MIB


def test_streaming_allocates_nothing_when_warm_and_pins_a_bounded_amount(ws):
    before = CUDA.stand_in_live_bytes()
    plan = memplan.plan(ws.write(layers(range(12), 1024)), dims={"n": 1}, memory="13MiB")
    session = memplan.Session(ws.model, plan, device="cuda")
    for _ in range(3):
        calls = [CUDA.stand_in_calls(name) for name in (b"cudaMalloc", b"cudaMallocHost")]
        session.run(None, features(1, 1024))
    assert [CUDA.stand_in_calls(name) for name in (b"cudaMalloc", b"cudaMallocHost")] == calls
    assert (
        CUDA.stand_in_live_bytes() - before - session.arenas.stats().fallback_peak_bytes < 13 * MIB
    )
