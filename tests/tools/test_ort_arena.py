"""Stock ONNX Runtime, recorded at export and served from an arena."""

import gc
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import onnxruntime
import pytest
from memplan import _onnxruntime
from support.serving import floats, stock, tokens
from support.workspace import MEMPLAN, ROOT

ENCODER, CNN = ROOT / "models/transformer_encoder.onnx", ROOT / "models/residual_cnn.onnx"
RANGES = {"batch": (1, 4), "seq": (1, 64)}
SIZES = [(2, 7), (1, 1), (4, 64), (1, 33), (3, 1), (3, 17)]
pytestmark = pytest.mark.filterwarnings("error")


def options(threads=1):
    result = onnxruntime.SessionOptions()
    result.intra_op_num_threads = threads
    return result


@pytest.fixture(scope="module")
def recording():
    return memplan.record(ENCODER, dims=RANGES, session_options=options())


def assert_identical(session, model, feeds):
    assert np.array_equal(session.run(None, feeds)[0], stock(model).run(None, feeds)[0])


def test_first_request_of_any_size_is_replayed_and_small_ones_lease_little(recording, tmp_path):
    recording.save(tmp_path / "file")
    arena = memplan.OrtArena(tmp_path / "file")
    assert arena.stats().arena_bytes == recording.arena_bytes
    session = arena.session(ENCODER, options())
    assert isinstance(session, onnxruntime.InferenceSession)
    assert_identical(session, ENCODER, tokens(2, 7))
    assert 0 < arena.stats().peak_leased_bytes < recording.arena_bytes / 16
    for size in SIZES:
        assert_identical(session, ENCODER, tokens(*size))
    stats = arena.stats()
    assert (stats.replayed_runs, stats.unexpected_allocations, stats.rerecordings) == (7, 0, 0)
    assert stats.arena_bytes == recording.arena_bytes


def test_io_binding_and_ort_values_are_replayed(recording):
    arena, feeds = memplan.OrtArena(recording), tokens(3, 9)
    session, (expected,) = arena.session(ENCODER, options()), stock(ENCODER).run(None, feeds)
    binding = session.io_binding()
    binding.bind_cpu_input("tokens", feeds["tokens"])
    binding.bind_output("hidden")
    session.run_with_iobinding(binding)
    value = onnxruntime.OrtValue.ortvalue_from_numpy(feeds["tokens"])
    assert np.array_equal(binding.copy_outputs_to_cpu()[0], expected)
    assert np.array_equal(session.run_with_ort_values(None, {"tokens": value})[0].numpy(), expected)
    assert (arena.stats().replayed_runs, arena.stats().unexpected_allocations) == (2, 0)


def test_sessions_share_an_arena_and_leave_others_alone(recording):
    images = memplan.record(CNN, dims={"batch": (1, 4)}, session_options=options())
    arena, own_options = (
        memplan.OrtArena(recording, images, budget=memplan.MemoryBudget(8 << 20)),
        options(),
    )
    encoder, cnn = (arena.session(model, own_options) for model in (ENCODER, CNN))
    assert own_options.enable_mem_pattern and own_options.enable_mem_reuse
    before = arena.stats()
    onnxruntime.InferenceSession(CNN, own_options).run(None, {"image": floats(4, 3, 32, 32)})
    assert arena.stats() == before
    cases = [(encoder, ENCODER, tokens(*size)) for size in SIZES] + [
        (cnn, CNN, {"image": floats(3, 3, 32, 32)})
    ]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda case: assert_identical(*case), cases * 20))
    stats = arena.stats()
    assert (stats.replayed_runs, stats.unexpected_allocations) == (140, 0)
    assert stats.arena_bytes == max(recording.arena_bytes, images.arena_bytes)


def test_output_outlives_its_session_and_arena(recording):
    budget, feeds = memplan.MemoryBudget(8 << 20), tokens(2, 9)
    (hidden,) = (
        memplan.OrtArena(recording, budget=budget).session(ENCODER, options()).run(None, feeds)
    )
    gc.collect()
    assert np.array_equal(hidden, stock(ENCODER).run(None, feeds)[0])
    del hidden
    assert budget.held_bytes == 0


def test_without_a_file_one_key_converges_over_all_sizes():
    arena = memplan.OrtArena()
    session = arena.session(ENCODER, options())
    sizes = [(1, 1), (1, 1), *((n // 16 + 1, n) for n in range(2, 64, 4))]
    for size in sizes:
        assert_identical(session, ENCODER, tokens(*size))
    learned = arena.stats()
    assert learned.rerecordings > 8
    for size in sizes:
        assert_identical(session, ENCODER, tokens(*size))
    assert arena.stats().unexpected_allocations == learned.unexpected_allocations


def test_mismatch_is_a_warning_and_the_outputs_stay_right(recording):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = memplan.OrtArena(recording).session(CNN, options(2))
    assert [
        "another model file" in str(caught[0].message),
        "threads set to 1, not 2" in str(caught[1].message),
    ] == [True] * 2
    for batch in (4, 1, 4):
        assert_identical(session, CNN, {"image": floats(batch, 3, 32, 32)})


def test_damaged_files_and_old_releases_are_refused(recording, tmp_path, monkeypatch):
    recording.save(tmp_path / "file")
    whole = (tmp_path / "file").read_bytes()
    for contents, text in [
        (whole[:-9], "truncated"),
        (whole[:-1] + b"\7", "checksum"),
        (b"?" * 99, "not a memplan recording"),
    ]:
        (tmp_path / "file").write_bytes(contents)
        with pytest.raises(memplan.MemplanError, match=text):
            memplan.OrtArena(tmp_path / "file")
    _onnxruntime.api_base.cache_clear()
    monkeypatch.setattr(onnxruntime, "__version__", "1.22.1")
    with pytest.raises(memplan.MemplanError, match=r"1\.23 or later, not 1\.22\.1"):
        memplan.OrtArena()


def test_command_line_records_for_the_cpp_server(ws):
    done = ws.cli("record", ENCODER, "--dim", "batch=1..4,seq=1..64", "--threads", 1, "-o", "file")
    assert "21 size(s) recorded" in done.stdout
    command = [MEMPLAN.parent / "example_ort_server", ENCODER, ws.folder / "file"]
    assert "800 runs replayed, 0 wrong, 0 unexpected" in subprocess.check_output(command, text=True)
    assert "unbound dims" in ws.cli("record", ENCODER, status=1).stderr
    assert "overwrite an input" in ws.cli("record", ENCODER, "-o", ENCODER, status=1).stderr
