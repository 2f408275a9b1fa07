"""Unchanged libraries at work: library_jobs.py JOB [COMPILE]. Prints the seconds of each part."""

import importlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

Work = Callable[[], object]

SENTENCES = [
    "Memory is planned ahead of time.",
    "A server that knows the size and the lifetime of every tensor before a request arrives can "
    "lay them all out in one block, and give that block back when the request has ended.",
]


def piper() -> Work:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", voice + end) for end in ("", ".json"))
    library = importlib.import_module("piper")
    speaker = library.PiperVoice.load(model, config)
    without_noise = library.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: np.concatenate(
        [part.audio_float_array for part in speaker.synthesize(" ".join(SENTENCES), without_noise)]
    )


def kokoro() -> Work:
    """The model's repository has voices of its own format, so a seeded one stands in."""
    model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    with tempfile.NamedTemporaryFile(suffix=".npz") as voices:
        np.savez(voices, seeded=np.random.default_rng(0).normal(0, 0.1, (510, 1, 256)).astype("f"))
        voices.flush()
        speaker = importlib.import_module("kokoro_onnx").Kokoro(model, voices.name)
    return lambda: np.concatenate(
        [speaker.create(text, "seeded", trim=False)[0] for text in SENTENCES]
    )


def magika() -> Work:
    detector = importlib.import_module("magika").Magika()
    files = sorted(Path(json.__file__).parents[1].glob("*.py"))
    return lambda: [result.score for result in detector.identify_paths(files * 4)]


if __name__ == "__main__":
    started = time.perf_counter()
    if sys.argv[2:]:
        importlib.import_module("memplan").install(compile=sys.argv[2])
    work = {"piper": piper, "kokoro": kokoro, "magika": magika}[sys.argv[1]]()
    values, loaded = np.asarray(work()), time.perf_counter()
    work()
    seconds = {"first": loaded - started, "again": time.perf_counter() - loaded}
    print(json.dumps({**seconds, "values": values.tolist()}))
