"""A long prompt and its answer: prompt_job.py MODEL stock|ours. Stock is fed it in chunks.

It answers at its start and for each line that it reads.
"""

import importlib
import itertools
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

PROMPT, ANSWER, CHUNK, THREADS = 1000, 32, 128, 2
CACHE_SHAPE = 1, 3, 0, 64

# Starts a conversation. That takes some tokens and how many came before, and gives the last logits.
Chat = Callable[[], Callable[[Any, int], Any]]


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return options


def _feeds(session: Any, ids: Any, past: int) -> dict[str, Any]:
    total = past + ids.shape[1]
    feeds = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}
    if any(given.name == "position_ids" for given in session.get_inputs()):
        feeds["position_ids"] = np.arange(past, total)[None]
    return feeds


def _stock(model: str) -> Chat:
    session = onnxruntime.InferenceSession(model, _options())
    names = [x.name.replace("present", "past_key_values") for x in session.get_outputs()[1:]]

    def start() -> Callable[[Any, int], Any]:
        caches = dict.fromkeys(names, np.zeros(CACHE_SHAPE, np.float32))

        def step(ids: Any, past: int) -> Any:
            for first in range(0, ids.shape[1], CHUNK):
                feeds = _feeds(session, ids[:, first : first + CHUNK], past + first)
                logits, *present = session.run(None, feeds | caches)
                caches.update(zip(names, present, strict=True))
            return logits[0, -1].copy()

        return step

    return start


def _ours(model: str) -> Chat:
    memplan = importlib.import_module("memplan")  # Stock's process is not to pay for it.
    session = memplan.InferenceSession(model, _options(), state={"past_key_values.*": "present.*"})

    def start() -> Callable[[Any, int], Any]:
        options: dict[str, Any] = {"state": session.new_state(), "last_tokens": 1}
        return lambda ids, past: session.run(None, _feeds(session, ids, past), **options)[0][0, -1]

    return start


def _answer(chat: Chat) -> list[int]:
    step, ids, past, answer = chat(), np.arange(PROMPT)[None] * 7 % 9973, 0, []
    for _ in range(ANSWER):
        answer.append(int(step(ids, past).argmax()))
        ids, past = np.array([answer[-1:]]), past + ids.shape[1]
    return answer


if __name__ == "__main__":
    opened = {"stock": _stock, "ours": _ours}[sys.argv[2]](sys.argv[1])
    for _ in itertools.chain([""], sys.stdin):
        print(json.dumps(_answer(opened)), flush=True)
