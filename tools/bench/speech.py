"""Models that run in stages: two voices on a long sentence, and a merged Whisper decoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import made_up
import memplan
import numpy as np
import onnx
import ways
from harness import DATA, SCRATCH, table
from huggingface_hub import hf_hub_download
from models_served import export, race

VOICE_WAYS = ["Defaults", "Tuned", "Tuned, without an arena", "Session of a plan", "Compiled"]
PHONEMES, KOKORO_TOKENS, WHISPER_TOKENS = 650, 250, 100


def _compare(names: Sequence[str], request: dict[str, Any]) -> None:
    figures = race(names, 1, [request])
    table(
        ["Way", "Peak (MiB)", "At rest", "Load (s)", "Time"],
        (
            [name, round(own.peak_mib), round(own.rest_mib), own.load_seconds, own.time_ratio]
            for name, own in zip(names, figures, strict=True)
        ),
    )


def _describe(model: Path, **options: Any) -> None:
    profile = memplan.plan(model, allow="all", **options).profiles[0]
    tensors = sum(len(stage.profile.tensors) for stage in profile.stages)
    print(
        f"{model.name}: {len(profile.stages)} stages, and {profile.unplanned_tensors} of"
        f" {tensors} tensors unplanned\n"
    )


def _voice(model: Path, ranges: dict[str, tuple[int, int]], request: dict[str, Any]) -> None:
    _describe(model, dims=ranges)
    export(model, ranges, 1, VOICE_WAYS)
    _compare(VOICE_WAYS, request)


def piper() -> None:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    request = {
        "input": np.random.default_rng(0).integers(14, 60, (1, PHONEMES)),
        "input_lengths": np.array([PHONEMES]),
        "scales": np.array([0, 1, 0], np.float32),
    }
    ranges = {"batch_size": (1, 1), "phonemes": (1, 800)}
    _voice(Path(hf_hub_download("rhasspy/piper-voices", voice)), ranges, request)


def kokoro() -> None:
    random = np.random.default_rng(0)
    request = {
        "input_ids": random.integers(43, 69, (1, KOKORO_TOKENS)),
        "style": random.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
    model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    _voice(Path(model), {"sequence_length": (3, 512)}, request)


def whisper() -> None:
    source = DATA / "graphs/whisper_tiny_merged_decoder.onnx"
    if not source.exists():
        return
    model, random = made_up.with_weights(source), np.random.default_rng(0)
    dims: dict[str, Any] = {"batch_size": 1, "encoder_sequence_length": 1500}
    dims |= {"decoder_sequence_length": (1, 4), "past_decoder_sequence_length": (0, 444)}
    state = {"past_key_values.*": "present.*"}
    _describe(model, dims=dims, state=state)
    (SCRATCH / ways.ORIGINAL).unlink(missing_ok=True)
    (SCRATCH / ways.ORIGINAL).symlink_to(model)
    ways.save_prepacked(model, SCRATCH)
    memplan.compile(model, SCRATCH / ways.COMPILED, dims=dims, state=state, threads=1)
    outputs = onnx.load(source, load_external_data=False).graph.output[1:]
    caches = [output.name.replace("present", "past_key_values") for output in outputs]
    request = {
        "tokens": random.integers(50000, size=(1, WHISPER_TOKENS)),
        "audio": random.standard_normal((1, 1500, 384), np.float32),
        "caches": dict.fromkeys(caches, np.zeros((1, 6, 0, 64), np.float32)),
    }
    _compare(list(ways.WHISPER_WAYS), request)
