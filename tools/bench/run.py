"""Runs the named benchmarks, or all of them, and prints Markdown."""

import os
import sys

import chats
import http_service
import libraries
import models_served
import native
import packing
import planning
import serving
import speech
import splitting
import weights
import wide
from harness import SCRATCH

BENCHMARKS = {
    "sizes": planning.sizes,
    "speed": planning.speed,
    "ranges": planning.ranges,
    "scale": planning.scale,
    "lookup": serving.lookup,
    "python-lookup": serving.python_lookup,
    "resolve": serving.resolve,
    "pools": serving.pools,
    "contention": serving.contention,
    "soak": serving.soak,
    "minilm": models_served.minilm_servers,
    "http": http_service.http_service,
    "servers": models_served.corpus_servers,
    "small-requests": models_served.small_requests,
    "chats": chats.chats,
    "prompts": chats.prompts,
    "piper": speech.piper,
    "kokoro": speech.kokoro,
    "whisper": speech.whisper,
    "streaming": libraries.streaming,
    "libraries": libraries.libraries,
    "sherpa": native.sherpa,
    "genai": native.genai,
    "triton": native.in_triton,
    "session-soak": models_served.session_soak,
    "weights": weights.streamed_weights,
    "wide": wide.wide,
    "split": splitting.split,
    "packing": packing.instances,
    "tilings": packing.tilings,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    SCRATCH.mkdir(parents=True, exist_ok=True)
    os.environ["MEMPLAN_CACHE"] = str(SCRATCH / "cache")
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"## {name}\n", flush=True)
        BENCHMARKS[name]()
