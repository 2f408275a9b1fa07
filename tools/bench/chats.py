"""Conversations with a decoder, beside stock ONNX Runtime."""

import sys
import time
from pathlib import Path
from typing import Any

import made_up
import memplan
import numpy as np
import ways
from exporters import smollm2_from_genai, smollm2_from_optimum
from harness import DATA, MIB, SCRATCH, table
from native import compare_commands
from server import Server

CONTEXT, CHATS, SHORTEST, LONGEST = 8192, 32, 20, 2000
MESSAGE = 256  # Stock's logits and scores for a whole prompt would be most of its peak.
TIMED_TOKENS, REST_SECONDS = 60, 3


def _turn(chat: int, past: int, count: int) -> dict[str, Any]:
    return {"chat": chat, "past": past, "ids": np.arange(past, past + count)[None] * 7 % 9973}


def chats() -> None:
    source = DATA / "graphs/smollm2_135m_q4.onnx"
    if not source.exists():
        return
    (SCRATCH / ways.ORIGINAL).unlink(missing_ok=True)
    (SCRATCH / ways.ORIGINAL).symlink_to(made_up.with_weights(source))
    dims: dict[str, Any] = {"batch_size": 1, "sequence_length": (1, LONGEST)}
    dims["past_sequence_length"] = (0, CONTEXT - 1)
    bill = memplan.compile(SCRATCH / ways.ORIGINAL, SCRATCH / ways.COMPILED, dims=dims, threads=1)
    print(*bill.findings, f"pieces of {bill.prompt_tokens_at_once} tokens\n", sep="\n")
    lengths = np.geomspace(SHORTEST, LONGEST, CHATS).round().astype(int).tolist()
    servers = [Server(name, 1) for name in ways.CHAT_WAYS]

    def at_rest() -> Any:
        time.sleep(REST_SECONDS)
        return np.array([server.private_bytes() for server in servers])

    for server in servers:
        server.serve_watched(_turn(-1, 0, 1))
    before = at_rest()
    for chat, length in enumerate(lengths):
        for past in range(0, length, MESSAGE):
            for server in servers:
                server.serve_watched(_turn(chat, past, min(MESSAGE, length - past)))
    grown = at_rest() - before
    turns = [_turn(CHATS - 1, LONGEST + token, 1) for token in range(TIMED_TOKENS)]
    seconds = np.array([[server.seconds_for(turn) for server in servers] for turn in turns])
    table(
        ["Way", "Peak (MiB)", "Added by the chats", "A token (ms): mean", "median"],
        (
            [name, round(server.private_peak / MIB), round(own / MIB), ms.mean(), np.median(ms)]
            for name, server, own, ms in zip(
                ways.CHAT_WAYS, servers, grown, seconds.T * 1000, strict=True
            )
        ),
    )
    plan = memplan.plan(
        source,
        dims=dims | {"total_sequence_length": "past_sequence_length+sequence_length"},
        state={"past_key_values.*": "present.*"},
    )
    cache_bytes = sum(lengths) * plan.profiles[0].state_bytes_per_token
    print(f"The {sum(lengths)} tokens have {cache_bytes / MIB:.0f} MiB of caches.\n")
    for server in servers:
        server.stop()


def prompts() -> None:
    for folder in smollm2_from_optimum(), smollm2_from_genai():
        print(f"### {folder.name}\n")
        command = sys.executable, Path(__file__).with_name("prompt_job.py"), folder / "model.onnx"
        compare_commands([*command, "stock"], [*command, "ours"])
