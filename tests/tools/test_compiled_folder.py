"""A compiled folder as a stored thing: written in one step, movable, and checked when it opens."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import memplan
import numpy as np
import onnx
import pytest
from support.serving import assert_same, floats, stock
from support.workspace import MEMPLAN, ROOT, parse

pytestmark = pytest.mark.in_process

FEEDS = {"x": floats(3, 64)}


def layer(weights):
    graph = "(float[n, 64] x) => (float[n, 64] y) { a = MatMul(x, w)  y = Tanh(a) }"
    return parse(graph, w=weights / 8)


def compile_into(folder, model):
    memplan.compile(model, folder, dims={"n": (1, 4)}, threads=1)
    return stock(model).run(None, FEEDS)


def test_folder_works_elsewhere_without_the_original(ws):
    expected = compile_into(ws.folder / "here", layer(floats(64, 64)))
    moved = shutil.move(ws.folder / "here", ws.folder / "a plåce")
    assert_same(memplan.Session(moved).run(None, FEEDS), expected)


@pytest.mark.parametrize("pattern", ["manifest", "*.onnx", "*.memplan", "*.bin"])
@pytest.mark.parametrize("damage", ["changed", "cut short", "missing"])
def test_damage_is_an_error_that_names_the_file(ws, pattern, damage):
    folder = ws.folder / "compiled"
    compile_into(folder, layer(floats(64, 64)))
    (path,) = folder.glob(pattern)
    contents = bytearray(path.read_bytes())
    path.unlink()
    contents[len(contents) // 2] ^= damage == "changed"
    if damage != "missing":
        path.write_bytes(contents[: -1 if damage == "cut short" else None])
    with pytest.raises((memplan.MemplanError, FileNotFoundError), match=path.name):
        memplan.Session(folder)
    assert path.name in ws.cli("verify", folder, status=1).stderr
    expected = compile_into(folder, layer(floats(64, 64)))
    assert_same(memplan.Session(folder).run(None, FEEDS), expected)


def test_compiling_again_leaves_a_running_session_as_it_was(ws):
    folder = ws.folder / "compiled"
    earlier = compile_into(folder, layer(floats(64, 64)))
    running = memplan.Session(folder)
    later = compile_into(folder, layer(floats(64, 64)))
    assert_same(running.run(None, FEEDS), earlier)
    assert_same(memplan.Session(folder).run(None, FEEDS), later)
    assert list(ws.folder.iterdir()) == [folder]


def test_failure_keeps_the_earlier_folder(ws):
    folder = ws.folder / "compiled"
    expected = compile_into(folder, layer(floats(64, 64)))
    with pytest.raises(memplan.MemplanError, match="unbound dims: n"):
        memplan.compile(layer(floats(64, 64)), folder)
    assert_same(memplan.Session(folder).run(None, FEEDS), expected)
    assert list(ws.folder.iterdir()) == [folder]


def test_files_of_others_are_never_replaced(ws):
    ws.write(layer(floats(64, 64)))
    for output, cause in (
        (ws.folder, "no part of a compiled model"),
        (ws.model, "must be a folder"),
    ):
        with pytest.raises(memplan.MemplanError, match=cause):
            memplan.compile(ws.model, output, dims={"n": 1})
    assert list(ws.folder.iterdir()) == [ws.model]


def assert_is_described_as_then(ws, folder):
    now = json.loads(ws.cli("inspect", folder, "--json").stdout)
    assert now.items() >= json.loads(folder.with_suffix(".json").read_text()).items()


def test_folder_of_format_2_opens_whole(ws):
    folder, feeds = ROOT / "tests/data/compiled-2", {"ids": np.array([[0, 255, -3], [7, 7, 90]])}
    ws.cli("verify", folder)
    assert_is_described_as_then(ws, folder)
    session = memplan.Session(folder)
    assert_same(session.run(None, feeds), stock(folder.with_suffix(".onnx")).run(None, feeds))
    assert session.stats().fetched_weight_bytes > 0


def test_folder_of_format_1_opens_whole(ws):
    folder = ROOT / "tests/data/compiled-1"
    ws.cli("verify", folder)
    assert_is_described_as_then(ws, folder)
    session, reference = memplan.Session(folder), stock(folder.with_suffix(".onnx"))
    for batch, seq in ((1, 2), (3, 40), (2, 512)):
        feeds = {"x": np.tanh(floats(batch, seq, 32))}
        assert_same(session.run(None, feeds), reference.run(None, feeds))


MOUNTS = {
    "mount point": "mount --bind lower out",
    "lower layer": "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr none out",
}


@pytest.mark.parametrize("kind", MOUNTS)
def test_output_that_cannot_be_renamed_is_compiled_into(ws, kind):
    for name in ("lower", "upper", "work", "out"):
        (ws.folder / name).mkdir()
    inner = "" if kind == "mount point" else "/compiled"
    compile_into(ws.folder / f"lower{inner}", layer(floats(64, 64)))
    (ws.folder / "lower/lost+found").mkdir()
    expected = stock(ws.write(layer(floats(64, 64)))).run(None, FEEDS)

    def in_namespace(script):
        return subprocess.run(["unshare", "-rm", "sh", "-ec", script], cwd=ws.folder).returncode

    if in_namespace(MOUNTS[kind]) != 0:
        pytest.skip("needs a mount namespace")
    command = f"'{MEMPLAN}' compile model.onnx --dim n=1..4 -o out{inner}; cp -r out{inner} result"
    assert in_namespace(f"{MOUNTS[kind]}; {command}") == 0
    assert_same(memplan.Session(ws.folder / "result").run(None, FEEDS), expected)
    assert len(list(ws.folder.glob("result/*-*"))) == 3


def test_session_that_opens_while_the_folder_is_replaced_gets_one_of_the_two(ws):
    folder, models = ws.folder / "compiled", [layer(floats(64, 64)) for _ in range(2)]
    expected = [compile_into(folder, model)[0] for model in models]
    with ThreadPoolExecutor(1) as threads:
        compiling = threads.submit(lambda: [compile_into(folder, each) for each in models * 5])
        while not compiling.done():
            (found,) = memplan.Session(folder).run(None, FEEDS)
            assert any(np.allclose(found, each, atol=1e-5) for each in expected)
    compiling.result()


def test_exact_products_are_those_of_stock_or_the_folder_is_refused(ws):
    entry, weights = {"session.x64quantprecision": "1"}, np.full((64, 64), 127, np.int8)
    graph = '(uint8[2, 64] x) => (int32[2, 64] y) { y = MatMulInteger(x, w, "", zero) }'
    ws.write(parse(graph, w=weights, zero=np.int8(0)))
    feeds = {"x": np.full((2, 64), 255, np.uint8)}

    def has_signed_weights(folder):
        (fused,) = (ws.folder / folder).glob("*.onnx")
        return any(
            each.data_type == onnx.TensorProto.INT8
            for each in onnx.load(fused, load_external_data=False).graph.initializer
        )

    memplan.compile(ws.model, ws.folder / "with", config_entries=entry)
    for entries in ({}, entry):
        (found,) = memplan.Session(ws.folder / "with", config_entries=entries).run(None, feeds)
        assert (found == 64 * 255 * 127).all()
    memplan.compile(ws.model, ws.folder / "without")
    assert has_signed_weights("without")
    if has_signed_weights("with"):  # This processor has no use for the entry.
        memplan.Session(ws.folder / "without", config_entries=entry)
    else:
        with pytest.raises(
            memplan.MemplanError, match=r"compiled without session\.x64quantprecision"
        ):
            memplan.Session(ws.folder / "without", config_entries=entry)
