"""A WSGI service that embeds tokens. It is the same program with memplan and without."""

import importlib
import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

if os.environ["SERVICE_KIND"] == "memplan":
    importlib.import_module("memplan").install()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.enable_cpu_mem_arena = os.environ["SERVICE_KIND"] != "without an arena"
sessions = [
    onnxruntime.InferenceSession(model, options)
    for model in os.environ["SERVICE_MODELS"].split(os.pathsep)
]


def app(environ: dict[str, Any], start_response: Callable[..., Any]) -> list[bytes]:
    request = json.loads(environ["wsgi.input"].read())
    ids = np.array(request["ids"])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    (hidden,) = sessions[request["model"]].run(None, feeds)
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(hidden.mean(axis=1).tolist()).encode()]
