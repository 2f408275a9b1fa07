"""Stock ONNX Runtime, recorded at export and served from an arena."""

import gc
import signal
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import onnx
import onnxruntime
import pytest
from memplan import _onnxruntime
from support.serving import floats, stock, tokens
from support.workspace import MEMPLAN, ROOT

ENCODER, CNN = ROOT / "models/transformer_encoder.onnx", ROOT / "models/residual_cnn.onnx"
RANGES = {"batch": (1, 4), "seq": (1, 64)}
SIZES = [(2, 7), (1, 1), (4, 64), (1, 33), (3, 1), (3, 17)]
pytestmark = [pytest.mark.in_process, pytest.mark.filterwarnings("error")]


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


def test_run_that_an_interrupt_left_open_is_ended_by_the_next(recording, monkeypatch):
    session, feeds = (
        memplan.OrtArena(recording).session(ENCODER, options()),
        {"tokens": np.int64([[1, 2]])},
    )
    with monkeypatch.context() as patch:
        patch.setattr(
            memplan._native.Handle, "__exit__", lambda *_: signal.raise_signal(signal.SIGINT)
        )
        with pytest.raises(KeyboardInterrupt) as kept:
            session.run(None, feeds)
    assert session.run(None, feeds)[0].shape == (1, 2, 32)
    del kept


def test_run_option_for_shrinking_gives_the_idle_arena_back(recording):
    arena = memplan.OrtArena(recording)
    session, feeds = arena.session(ENCODER, options()), {"tokens": np.int64([[1, 2]])}
    shrinking = onnxruntime.RunOptions()
    shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    for _ in range(2):
        expected = session.run(None, feeds)
        assert arena.stats().arena_bytes > 0
        np.testing.assert_equal(session.run(None, feeds, shrinking), expected)
        assert arena.stats().arena_bytes == 0


def test_real_requests_are_recorded_where_the_data_decides_sizes(ws):
    model = ws.write(
        """(int64[1] length) => (float y) { a = ConstantOfShape(length)  b = Exp(a)  c = Add(a, b)
        y = ReduceSum <keepdims = 0> (c) }"""
    )
    requests = [{"length": np.int64([length])} for length in (1000, 90000, 20000)]
    for number, feeds in enumerate(requests):
        (ws.folder / f"data/test_data_set_{number}").mkdir(parents=True)
        tensor = onnx.numpy_helper.from_array(feeds["length"])
        onnx.save_tensor(tensor, ws.folder / f"data/test_data_set_{number}/input_0.pb")
    assert "1 size(s)" in ws.cli("record", model, "--data=data", "-o", "recording").stdout
    for recorded in (memplan.record(model, data=requests), ws.folder / "recording"):
        arena = memplan.OrtArena(recorded)
        with warnings.catch_warnings(action="ignore"):
            session = arena.session(model)
        assert [session.run(None, feeds)[0] for feeds in requests] == [1000, 90000, 20000]
        assert arena.stats().unexpected_allocations == 0


def test_binding_with_its_own_outputs_teaches_a_shorter_sequence(ws):
    model = ws.write(
        """(float[4096] x) => (float[4096] a, float y) { a = Neg(x)  s = ReduceSum(a)  b = Add(x, s)
        c = Concat <axis = 0> (b, b, b)  d = Softmax(c)  y = ReduceMax <keepdims = 0> (d) }"""
    )
    arena = memplan.OrtArena(memplan.record(model))
    session, x = arena.session(model), np.ones(4096, "f")
    outputs = {"a": np.empty_like(x), "y": np.empty((), "f")}
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    for name, array in outputs.items():
        binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    session.run_with_iobinding(binding)
    surprises = arena.stats().unexpected_allocations
    session.run_with_iobinding(binding)
    session.run(None, {"x": x})
    assert arena.stats().unexpected_allocations == surprises > 0
    np.testing.assert_equal(outputs["a"], -x)
