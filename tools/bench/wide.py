"""The time of many kinds of model through each way in, beside stock through the same door."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import made_up
import memplan
import onnx
import onnxruntime
from harness import BIN, DATA, SCRATCH, measure, table
from huggingface_hub import hf_hub_download
from memplan._executable import onnxruntime_library
from side_by_side import SECONDS_FOR_A_TURN, best_of_a_turn
from triton_server import triton

THREADS, ROUNDS = 2, 15
FOLDER = SCRATCH / "wide"
MODEL = FOLDER / "model/1/model.onnx"
# Each way, with the stock that it is held against.
RIVALS = {
    "C++": "native",
    "C": "native",
    "`exec`": "native",
    "Python": "python",
    "Python, compiled": "python",
    "Triton": "triton",
}
# The sizes of a model's requests, in the order of its first input's dims.
SIZES: dict[str, list[tuple[int, ...]]] = {
    "onnx/model.onnx": [(1, 8), (16, 128)],
    "onnx/model_quantized.onnx": [(1, 8), (8, 128)],
    "gpt2": [(1, 8), (2, 64)],
    "bilstm_tagger": [(1, 8), (16, 256)],
    "scripted_if_loop": [(1, 8), (16, 256)],
    "mobilenet_v2": [()],
    "resnet18_int8_qdq": [()],
    "hrnet_w18": [()],
    "ssdlite320": [()],
}

Feeds = dict[str, Any]
Turn = Callable[[Feeds], float]  # Gives the seconds of its fastest run.


def _path(what: str) -> str:
    return measure(BIN / "memplan", "path", what).output.strip()


@contextlib.contextmanager
def _native(way: str, library: object) -> Iterator[Turn]:
    command = list(map(str, [BIN / "ways_bench", way, MODEL, library, THREADS]))
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def turn(feeds: Feeds) -> float:
            words: list[object] = []
            for number, (name, array) in enumerate(feeds.items()):
                array.tofile(FOLDER / str(number))
                dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
                words += [name, FOLDER / str(number), dtype, array.ndim, *array.shape]
            time.sleep(SECONDS_FOR_A_TURN)
            print(*words, file=process.stdin, flush=True)
            assert process.stdout
            return float(process.stdout.readline())

        yield turn


@contextlib.contextmanager
def _in_triton(**variables: str) -> Iterator[Turn]:
    no_batching = "--backend-config=default-max-batch-size=0"
    # The server would load the system's, which is too old for this build.
    variables["LD_PRELOAD"] = f"{sys.prefix}/lib/libstdc++.so.6"
    with triton(FOLDER, _path("triton-backends"), no_batching, **variables) as server:
        server.call("repository/models/model/load", {})
        yield lambda feeds: best_of_a_turn(partial(server.infer, "model", feeds))


def _in_python(session: Any) -> Turn:
    return lambda feeds: best_of_a_turn(partial(session.run, None, feeds))


def _open_all(stack: contextlib.ExitStack, largest: Mapping[str, int]) -> dict[str, Turn]:
    options, library = onnxruntime.SessionOptions(), onnxruntime_library()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    dims = {name: (1, size) for name, size in largest.items()}
    memplan.compile(MODEL, SCRATCH / "wide-compiled", dims=dims, threads=THREADS)
    return {
        "native": stack.enter_context(_native("ort", library)),
        "C++": stack.enter_context(_native("c++", library)),
        "C": stack.enter_context(_native("c", library)),
        "`exec`": stack.enter_context(_native("ort", _path("onnxruntime"))),
        "python": _in_python(onnxruntime.InferenceSession(MODEL, options)),
        "Python": _in_python(memplan.InferenceSession(MODEL, options)),
        "Python, compiled": _in_python(memplan.Session(SCRATCH / "wide-compiled")),
        "triton": stack.enter_context(_in_triton(MEMPLAN="off")),
        "Triton": stack.enter_context(_in_triton()),
    }


def _rows_of(name: str) -> Iterator[list[object]]:
    is_minilm = name.endswith(".onnx")
    source = (
        Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
        if is_minilm
        else made_up.with_weights(DATA / f"corpus/{name}.onnx")
    )
    MODEL.unlink(missing_ok=True)
    shutil.copyfile(source, MODEL)
    axes = onnx.load(MODEL).graph.input[0].type.tensor_type.shape.dim
    dims = [axis.dim_param for axis in axes if axis.dim_param]
    points: list[Mapping[str, int]] = [dict(zip(dims, own, strict=True)) for own in SIZES[name]]
    with contextlib.ExitStack() as stack:
        turns = _open_all(stack, points[-1])
        for sizes, feeds in zip(SIZES[name], made_up.inputs(MODEL, points), strict=True):
            rounds = [{way: turn(feeds) for way, turn in turns.items()} for _ in range(ROUNDS)]
            best = {way: min(own[way] for own in rounds) for way in turns}
            ratios = [best[way] / best[rival] for way, rival in RIVALS.items()]
            yield [name, "x".join(map(str, sizes)), best["native"] * 1e3, *ratios]


def wide() -> None:
    MODEL.parent.mkdir(parents=True, exist_ok=True)
    (FOLDER / "model/config.pbtxt").write_text(
        f"""backend: "memplan" instance_group {{count: 1 kind: KIND_CPU}}
        parameters {{key: "intra_op_thread_count" value {{string_value: "{THREADS}"}}}}"""
    )
    earlier = dict(os.environ)
    os.environ.update(MEMPLAN_COMPILE="wait", MEMPLAN_ONNXRUNTIME=str(onnxruntime_library()))
    table(
        ["Model", "Request", "Stock (ms)", *RIVALS],
        (row for name in SIZES for row in _rows_of(name)),
    )
    os.environ.clear()
    os.environ.update(earlier)
