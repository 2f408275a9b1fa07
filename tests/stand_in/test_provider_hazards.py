"""What ONNX Runtime's CUDA kernels do behind a Session's back, as only the stand-in can tell."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import memplan
import onnx
import onnxruntime
import pytest
from support.cuda.stand_in import ARCHIVE
from support.serving import floats
from support.workspace import ROOT, parse

CUDA = ctypes.CDLL("libcudart.so.13")
CUDA.stand_in_take_violations.restype = ctypes.c_char_p
CUDA.stand_in_calls.restype = ctypes.c_int64
CNN = ROOT / "models/residual_cnn.onnx"


@pytest.fixture(autouse=True)
def no_rule_of_cuda_is_broken():
    CUDA.stand_in_take_violations()
    yield
    CUDA.cudaDeviceSynchronize()
    assert set(CUDA.stand_in_take_violations().splitlines()) == set()


def on_cuda(model, dims, device="cuda", allow="all", **options):
    return memplan.Session(
        model, memplan.plan(model, dims=dims, allow=allow), device=device, **options
    )


def first_of_stock(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CUDAExecutionProvider"]
    )
    return [output.flat[0] for output in session.run(None, feeds)]


def current_device():
    device = ctypes.c_int()
    CUDA.cudaGetDevice(ctypes.byref(device))
    return device.value


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_second_gpu_is_current_while_its_kernels_are_launched_and_only_then(cuda_graphs):
    session = on_cuda(CNN, {"batch": (1, 4)}, "cuda:1", cuda_graphs=cuda_graphs)
    devices = [current_device()]

    def serve():
        for _ in range(3):
            session.run(None, {"image": floats(2, 3, 32, 32)})
        return current_device()

    for _ in range(3):
        with ThreadPoolExecutor(1) as worker:
            devices.append(worker.submit(serve).result())
    session = None
    assert [*devices, current_device()] == [0] * 5


def test_compiling_for_the_second_gpu_keeps_to_it(ws):
    memplan.compile(CNN, ws.folder / "out", dims={"batch": (1, 4)}, device="cuda:1")
    session = memplan.Session(ws.folder / "out", device="cuda:1")
    session.run(None, {"image": floats(2, 3, 32, 32)})


KEEP_SOMETHING = {
    "Gemm": ("(float[n, 8] x) => (float[n, 8] y) { y = Gemm(x, w, b) }", (8, 8), (8,)),
    "Conv": ("(float[n, 8, 5, 5] x) => (float[n, 8, 3, 3] y) { y = Conv(x, w, b) }", (8, 8, 3, 3), (8, 5, 5)),
    "ConvTranspose": ("(float[n, 8, 5, 5] x) => (float[n, 8, 7, 7] y) { y = ConvTranspose(x, w, b) }", (8, 8, 3, 3), (8, 5, 5)),
    "FusedConv": ('(float[n, 8, 5, 5] x) => (float[n, 8, 4, 4] y) { y = com.microsoft.FusedConv<activation = "Relu", pads = [0, 0, 1, 1]>(x, w) }', (8, 8, 3, 3), (8, 5, 5)),
}  # fmt: skip


@pytest.mark.parametrize("op", KEEP_SOMETHING)
def test_graph_is_not_replayed_after_a_kernel_has_dropped_what_it_reads(op):
    graph, weight_shape, row_shape = KEEP_SOMETHING[op]
    model = parse(graph, w=floats(*weight_shape), b=floats(8))
    session = on_cuda(model, {"n": (1, 300)}, cuda_graphs=True)
    for rows in (2, 2, 2, 9, 2, 9, 9, 2, 2, 2, *range(10, 300), 2, 9):
        session.run(None, {"x": floats(rows, *row_shape)})
    assert (session.stats().graph_replays >= 4) == (op != "FusedConv")


def test_scratch_that_fused_conv_keeps_at_some_sizes_is_not_the_arenas():
    # Only an even height needs padding on one side, and a buffer for the rows that are cut off.
    model = parse(
        """(float[1, 8, h, 9] x) => (float[1, 8, ?, ?] y) { wide = Tile(x, times)  a = ReduceMax(wide, first)
        b = com.microsoft.FusedConv<activation = "Relu", auto_pad = "SAME_UPPER", strides = [2, 2]>(a, w)  y = Tanh(b) }""",
        w=floats(8, 8, 3, 3),
        times=[64, 1, 1, 1],
        first=[0],
    )
    session = on_cuda(model, {"h": (4, 16)})
    for height in (9, 9, 8, 9, 8):
        assert session.run(None, {"x": floats(1, 8, height, 9)})[0].shape[2] == (height + 1) // 2


def test_fuse_conv_bias_adds_nothing_but_the_bias():
    model = parse(KEEP_SOMETHING["Conv"][0], w=floats(8, 8, 3, 3), b=floats(8))
    session, feeds = (
        on_cuda(model, {"n": 1}, cuda_options={"fuse_conv_bias": 1}),
        {"x": floats(1, 8, 5, 5)},
    )
    assert len({session.run(None, feeds)[0].flat[0] for _ in range(3)}) == 1


@pytest.mark.parametrize("other", ["Neg(x)", "Add(x, w)", "Identity(w)"])
@pytest.mark.parametrize("kind", ["file", "folder", "bytes"])
def test_large_weight_reaches_a_kernel_that_runs_on_the_host(ws, kind, other):
    # Only the CPU has a kernel for Mean.
    weight, feeds = floats(256, 256), {"x": floats(256, 256)}
    model = parse(
        f"(float[256, 256] x) => (float[256, 256] y, float[256, 256] z) {{ y = Mean(x, w)  z = {other} }}",
        w=weight,
    )
    onnx.save(model, ws.model)
    if kind == "folder":
        memplan.compile(ws.model, ws.folder / "out", device="cuda")
        session = memplan.Session(ws.folder / "out")
    else:
        session = on_cuda(ws.model if kind == "file" else model, {})
    mean, on_device = session.run(None, feeds)
    assert (mean == (feeds["x"] + weight) / 2).all()
    assert on_device.flat[0] == first_of_stock(model, feeds)[1]


def test_parts_of_a_batch_have_one_size(ws):
    model = parse(
        "(float[n, 8, 64, 64] x) => (float[n, 8, 1, 1] y) { c = Conv(x, w)  y = GlobalAveragePool(c) }",
        w=floats(8, 8, 1, 1),
    )
    memory = 17 * 8 * 64 * 64 * 4 * 2 + (64 << 10)
    bill = memplan.compile(
        model, ws.folder / "out", dims={"n": (1, 64)}, device="cuda", memory=memory
    )
    rows = 2 * (bill.arena_bytes // (8 * 64 * 64 * 4)) - 1
    session, before = memplan.Session(ws.folder / "out"), CUDA.stand_in_calls(b"new cuDNN plan")
    for _ in range(3):
        session.run(None, {"x": floats(min(rows, 63), 8, 64, 64)})
    assert session.stats().kernel_calls > 3 * 2
    assert CUDA.stand_in_calls(b"new cuDNN plan") - before == 1


LOADING = """import memplan, re, sys
peak = lambda: int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]) << 10
small = memplan.Session("{0}", memplan.plan("{0}", dims=dict(batch=1)), device="cuda")
model = open("model.onnx", "rb").read() if sys.argv[1] == "bytes" else "model.onnx"
arguments = ["out"] if sys.argv[1] == "folder" else [model, memplan.load("model.memplan")]
open("/proc/self/clear_refs", "w").write("5")
before = peak()
session = memplan.Session(*arguments, device="cuda")
print(peak() - before)"""


@pytest.mark.parametrize("kind", ["file", "folder", "bytes"])
def test_weights_reach_the_device_without_a_copy_of_them_on_the_host(ws, kind):
    nodes = "".join(f" x{i + 1} = MatMul(x{i}, w{i})" for i in range(32))
    weights = {f"w{i}": floats(1024, 1024) for i in range(32)}
    onnx.save(
        parse(f"(float[1, 1024] x0) => (float[1, 1024] x32) {{ {nodes} }}", **weights), ws.model
    )
    memplan.plan(ws.model).save(ws.output)
    if kind == "folder":
        memplan.compile(ws.model, ws.folder / "out", device="cuda")
    grown = subprocess.check_output(
        [sys.executable, "-c", LOADING.format(CNN), kind], cwd=ws.folder
    )
    assert int(grown) < 1.25 * (128 << 20)  # The stand-in's device memory is the host's.


OLD_RUNTIME = """import ctypes, memplan, numpy
cuda = ctypes.CDLL("./libcudart.so.12")
plan = memplan.plan("{0}", dims=dict(batch=1, seq=1, past=(0, 63)), state={{"past_*": "*"}})
memplan.State(plan, "cuda:1").load(dict.fromkeys(["past_keys", "past_values"], numpy.ones((1, 4, 9, 8), "f")))
plan = memplan.plan("model.onnx", dims=dict(p=(0, 1 << 20)), state=dict(past="present"))
memplan.State(plan, "cuda:0").load(dict(past=numpy.ones(1 << 19, "f")))
print(cuda.stand_in_calls(b"cuMemAddressReserve"))"""


def test_runtime_before_12_5_has_virtual_memory_and_other_devices(ws):
    ws.write(
        "(float[1] x, float[p] past) => (float[?] present) { present = Concat<axis = 0>(past, x) }"
    )
    (ws.folder / "hidden").write_text("{ local: cudaGetDriverEntryPointByVersion; };")
    options = "-Wl,-soname,libcudart.so.12,--version-script,hidden,--whole-archive"
    command = [
        "g++",
        "-shared",
        "-o",
        "libcudart.so.12",
        options,
        ARCHIVE,
        "-Wl,--no-whole-archive",
    ]
    subprocess.run(command, cwd=ws.folder, check=True)
    alone = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
    program = OLD_RUNTIME.format(ROOT / "models/cached_decoder.onnx")
    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=ws.folder, env=alone) == b"1\n"
    )
