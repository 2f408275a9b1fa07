"""Whole programs beside stock: two libraries under `memplan exec`, and Triton."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import made_up
import numpy as np
import onnx
from exporters import smollm2_from_genai
from harness import MIB, SCRATCH, measure, table
from huggingface_hub import hf_hub_download
from libraries import FROM_WHEEL, python_with_libraries
from memplan._executable import onnxruntime_library
from models_served import MINILM_RANGES, minilm, mixed_sizes
from server import (
    EMPTY_CACHE,
    peak_during,
    private_bytes,
    proportional_bytes,
    wait_for_compilers,
)
from triton_server import triton

SHERPA, GENAI = "sherpa-onnx==2.0.4", "onnxruntime-genai==0.18.0"
ROUNDS, INSTANCES, REQUESTS = 7, 4, 32
VARIABLES = {
    "MEMPLAN_CACHE": str(EMPTY_CACHE),
    "MEMPLAN_CACHE_MODELS_FROM_MEMORY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


class Program(NamedTuple):
    process: int
    first_result: Callable[[], Any]
    next_result: Callable[[], Any]


# Starts the program, with memplan or without.
Start = Callable[[bool], contextlib.AbstractContextManager[Program]]


def _peaks(start: Start, is_ours: bool) -> list[int]:
    """Private and resident MiB, from its start until a run after the last compiler."""
    with start(is_ours) as program:
        private: list[int] = []

        def sample() -> int:
            private.append(private_bytes(program.process))
            return proportional_bytes(program.process)

        def work() -> None:
            program.first_result()
            for _ in range(2):
                program.next_result()
                wait_for_compilers(program.process)

        resident = peak_during(work, sample)
    return [round(max(private) / MIB), round(resident / MIB)]


def _seconds_of(work: Callable[[], object]) -> float:
    time.sleep(0.2)  # The threads of the other program may still spin.
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _seconds_to_first_result(start: Start, is_ours: bool) -> float:
    started = time.perf_counter()
    with start(is_ours) as program:
        program.first_result()
        seconds = time.perf_counter() - started
        wait_for_compilers(program.process)
    return seconds


def _compare(start: Start) -> None:
    """Sampling takes a core, so memory and times come from different starts."""
    rows: dict[str, list[object]] = {}
    for name, is_ours in ("Stock", False), ("Empty cache", True), ("Filled cache", True):
        rows[name] = [name]
        for figures_of in _seconds_to_first_result, _peaks:
            if name == "Empty cache":
                shutil.rmtree(EMPTY_CACHE, ignore_errors=True)
            rows[name] += np.atleast_1d(figures_of(start, is_ours)).tolist()
    table(["Start", "First result (s)", "Private peak (MiB)", "Resident"], rows.values())
    with start(False) as stock, start(True) as ours:
        error = np.abs(np.subtract(stock.first_result(), ours.first_result())).max()
        ratio = statistics.median(
            _seconds_of(ours.next_result) / _seconds_of(stock.next_result) for _ in range(ROUNDS)
        )
    print(f"Later results take {ratio:.2f} of stock's time, and differ by {error:.0e}.\n")


def compare_commands(stock: Sequence[object], ours: Sequence[object]) -> None:
    """Each prints a result at its start, and for each line that it reads."""

    @contextlib.contextmanager
    def start(is_ours: bool) -> Iterator[Program]:
        with subprocess.Popen(
            list(map(str, ours if is_ours else stock)),
            env=os.environ | VARIABLES,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:

            def result() -> Any:
                assert process.stdout
                return json.loads(process.stdout.readline())

            def ask() -> Any:
                print(file=process.stdin, flush=True)
                return result()

            yield Program(process.pid, result, ask)

    _compare(start)


def _compare_job(name: str, folder: Path, requirement: str) -> None:
    python = python_with_libraries(requirement)
    job = [python, Path(__file__).with_name("native_jobs.py"), name, folder]
    under_exec = [python.with_name("memplan"), "exec", "--"]
    compare_commands([*FROM_WHEEL, *job], [*FROM_WHEEL, *under_exec, *job])


def sherpa() -> None:
    """sherpa-onnx wants a Piper voice with metadata, and its phonemes in a file of their own."""
    voice, folder = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", SCRATCH / "sherpa"
    source, config = (hf_hub_download("rhasspy/piper-voices", voice + end) for end in ("", ".json"))
    settings, model = json.loads(Path(config).read_text()), onnx.load(source)
    metadata = {"model_type": "vits", "comment": "piper", "language": "English", "has_espeak": "1"}
    metadata |= {"n_speakers": "1", "sample_rate": str(settings["audio"]["sample_rate"])}
    onnx.helper.set_model_props(model, metadata | {"voice": settings["espeak"]["voice"]})
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    phonemes = settings["phoneme_id_map"].items()
    (folder / "tokens.txt").write_text("".join(f"{text} {ids[0]}\n" for text, ids in phonemes))
    _compare_job("sherpa", folder, SHERPA)


def genai() -> None:
    _compare_job("genai", smollm2_from_genai(), GENAI)


def _write_repository(folder: Path, instances: Mapping[str, int]) -> None:
    for name, count in instances.items():
        (folder / name / "1").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(minilm(), folder / name / "1/model.onnx")
        (folder / name / "config.pbtxt").write_text(
            f"""backend: "memplan"
            max_batch_size: {MINILM_RANGES["batch_size"][1]}
            instance_group {{count: {count} kind: KIND_CPU}}
            parameters {{key: "intra_op_thread_count" value {{string_value: "1"}}}}"""
        )


def in_triton() -> None:
    """PyPI's Triton lacks its backend for ONNX Runtime, which opens a session for each instance.
    So the rival is as many models, with memplan off and a client for each."""
    repository, stocks = SCRATCH / "triton", [f"stock{i}" for i in range(INSTANCES)]
    _write_repository(repository, {"ours": INSTANCES, **dict.fromkeys(stocks, 1)})
    command = python_with_libraries().with_name("memplan"), "path", "triton-backends"
    backends = measure(*FROM_WHEEL, *command).output.strip()
    requests = made_up.inputs(minilm(), mixed_sizes(MINILM_RANGES, REQUESTS))

    @contextlib.contextmanager
    def start(is_ours: bool) -> Iterator[Program]:
        models = ["ours"] * INSTANCES if is_ours else stocks
        variables = VARIABLES | {"MEMPLAN_EXECUTABLE": ""} | ({} if is_ours else {"MEMPLAN": "off"})
        library = f"--backend-config=memplan,onnxruntime={onnxruntime_library()}"
        with triton(repository, backends, library, **variables) as server:

            def client(number: int) -> None:
                for feeds in requests[number::INSTANCES]:
                    server.infer(models[number], feeds)

            def load_and_ask() -> Any:
                for name in set(models):
                    server.call(f"repository/models/{name}/load", {})
                return server.infer(models[0], requests[0])["last_hidden_state"]

            with ThreadPoolExecutor(INSTANCES) as clients:
                yield Program(
                    server.process,
                    load_and_ask,
                    lambda: list(clients.map(client, range(INSTANCES))),
                )

    _compare(start)
