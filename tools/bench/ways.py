"""The ways to serve a model. Run as a program, it serves the requests on its standard input.

A way imports only its own library, since the whole process is measured.
"""

import collections
import functools
import importlib
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Serve = Callable[[dict[str, Any]], Any]

ORIGINAL, PREPACKED = "original.onnx", "prepacked.onnx"
PLAN, RECORDING, COMPILED = "plan", "recording", "compiled"
FIRST_START = "InferenceSession, first start"


def options(threads: int, entries: dict[str, str] | None = None, **settings: object) -> Any:
    result = importlib.import_module("onnxruntime").SessionOptions()
    result.intra_op_num_threads, result.log_severity_level = threads, 3
    # A server that spins after its turn would take a core from the next one.
    for key, entry in {"force_spinning_stop": "1", **(entries or {})}.items():
        result.add_session_config_entry(f"session.{key}", entry)
    for name, value in settings.items():
        setattr(result, name, value)
    return result


def save_prepacked(model: Path, folder: Path) -> Path:
    weights = folder / "prepacked.bin"
    entries = {
        "optimized_model_external_initializers_file_name": weights.name,
        "save_external_prepacked_constant_initializers": "1",
    }
    for earlier in (weights, folder / PREPACKED):
        earlier.unlink(missing_ok=True)  # A server may have it mapped.
    saving = options(1, entries, optimized_model_filepath=str(folder / PREPACKED))
    importlib.import_module("onnxruntime").InferenceSession(model, saving)
    return folder / PREPACKED


def _server_of(session: Any, *run_options: Any) -> Serve:
    return lambda feeds: session.run(None, feeds, *run_options)


def _defaults(ort: Any, threads: int) -> Serve:
    return _server_of(ort.InferenceSession(ORIGINAL, options(threads)))


def _tuned(ort: Any, threads: int, has_arena: bool = True) -> Serve:
    loading = options(
        threads,
        {"use_device_allocator_for_initializers": "1"},
        graph_optimization_level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
        enable_mem_pattern=False,
        enable_mem_reuse=False,
        enable_cpu_mem_arena=has_arena,
    )
    shrinking = ort.RunOptions()
    if has_arena:
        shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    return _server_of(ort.InferenceSession(PREPACKED, loading), shrinking)


def _tuned_by_rows(ort: Any, threads: int) -> Serve:
    """For models with one output."""
    serve_row = _tuned(ort, threads)

    def serve(feeds: dict[str, Any]) -> Any:
        rows = len(next(iter(feeds.values())))
        for row in range(rows):
            (part,) = serve_row({name: feed[row, None] for name, feed in feeds.items()})
            if rows == 1:
                return part
            if row == 0:
                whole = np.empty_like(part, shape=(rows, *part.shape[1:]))
            whole[row, None] = part
            del part
        return whole

    return serve


def _openvino(openvino: Any, threads: int) -> Serve:
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    # Every server would be pinned to the same core.
    settings["ENABLE_CPU_PINNING"] = False
    model: Serve = openvino.Core().compile_model(ORIGINAL, "CPU", settings)
    return model


def _ort_arena(memplan: Any, threads: int) -> Serve:
    return _server_of(memplan.OrtArena(RECORDING).session(ORIGINAL, options(threads)))


def _planned(memplan: Any, threads: int) -> Serve:
    return _server_of(memplan.Session(PREPACKED, PLAN, threads))


def _compiled(memplan: Any, threads: int) -> Serve:
    return _server_of(memplan.Session(COMPILED, threads=threads))


def _drop_in(memplan: Any, threads: int) -> Serve:
    return _server_of(memplan.InferenceSession(ORIGINAL, options(threads)))


def _with_mask(ids: Any, past: int) -> dict[str, Any]:
    return {"input_ids": ids, "attention_mask": np.ones((1, past + ids.shape[1]), np.int64)}


def _chats_on_arrays(ort: Any, threads: int) -> Serve:
    session = ort.InferenceSession(ORIGINAL, options(threads))
    empty = {
        cache.name: np.zeros((1, cache.shape[1], 0, cache.shape[3]), np.float32)
        for cache in session.get_inputs()[2:]
    }
    chats: dict[int, dict[str, Any]] = {}

    def serve(turn: dict[str, Any]) -> None:
        feeds = _with_mask(turn["ids"], turn["past"]) | chats.get(turn["chat"], empty)
        chats[turn["chat"]] = dict(zip(empty, session.run(None, feeds)[1:], strict=True))

    return serve


def _chats_on_states(memplan: Any, threads: int) -> Serve:
    session = memplan.Session(COMPILED, threads=threads)
    chats: dict[int, Any] = collections.defaultdict(session.new_state)
    return lambda turn: session.run(
        None, _with_mask(turn["ids"], turn["past"]), state=chats[turn["chat"]]
    )


def _step_of_whisper(request: dict[str, Any], step: int) -> dict[str, Any]:
    return {
        "input_ids": request["tokens"][:, step, None],
        "encoder_hidden_states": request["audio"],
        "use_cache_branch": np.array([step > 0]),
    }


def _transcribing(open_way: Callable[[Any, int], Serve]) -> Callable[[Any, int], Serve]:
    """A request is all the steps of a merged decoder, whose caches are fed back."""

    def transcribe(run: Serve, request: dict[str, Any]) -> None:
        caches = request["caches"]
        for step in range(request["tokens"].shape[1]):
            _, *made = run(_step_of_whisper(request, step) | caches)
            caches = caches | {name: x for name, x in zip(caches, made, strict=True) if x.size}

    return lambda library, threads: functools.partial(transcribe, open_way(library, threads))


def _transcribing_on_a_state(memplan: Any, threads: int) -> Serve:
    session = memplan.Session(COMPILED, threads=threads)

    def transcribe(request: dict[str, Any]) -> None:
        state = session.new_state()
        for step in range(request["tokens"].shape[1]):
            session.run(None, _step_of_whisper(request, step), state=state)

    return transcribe


# Each way's modules, and what opens it with the last of them.
WAYS: dict[str, tuple[list[str], Callable[[Any, int], Serve]]] = {
    "Defaults": (["onnxruntime"], _defaults),
    "Tuned": (["onnxruntime"], _tuned),
    "Tuned, without an arena": (["onnxruntime"], functools.partial(_tuned, has_arena=False)),
    "Tuned, by rows": (["onnxruntime"], _tuned_by_rows),
    "OpenVINO": (["openvino"], _openvino),
    "OrtArena": (["onnxruntime", "memplan"], _ort_arena),
    "Session of a plan": (["onnxruntime", "memplan"], _planned),
    "Compiled": (["onnxruntime", "memplan"], _compiled),
    "InferenceSession": (["onnxruntime", "memplan"], _drop_in),
    FIRST_START: (["onnxruntime", "memplan"], _drop_in),
}
CHAT_WAYS: dict[str, tuple[list[str], Callable[[Any, int], Serve]]] = {
    "Stock, feeding its caches back": (["onnxruntime"], _chats_on_arrays),
    "Compiled, with states": (["onnxruntime", "memplan"], _chats_on_states),
}

WHISPER_WAYS: dict[str, tuple[list[str], Callable[[Any, int], Serve]]] = {
    **{
        f"{name}, on arrays": (WAYS[name][0], _transcribing(WAYS[name][1]))
        for name in ("Defaults", "Tuned", "Tuned, without an arena", "Compiled")
    },
    "Compiled, on a state": (["onnxruntime", "memplan"], _transcribing_on_a_state),
}


def _say_seconds_since(start: float) -> None:
    print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    modules, open_way = (WAYS | CHAT_WAYS | WHISPER_WAYS)[sys.argv[1]]
    *_, library = map(importlib.import_module, modules)
    started = time.perf_counter()
    server = open_way(library, int(sys.argv[2]))
    _say_seconds_since(started)
    while request := pickle.load(sys.stdin.buffer):
        started = time.perf_counter()
        server(request)
        del request
        _say_seconds_since(started)
