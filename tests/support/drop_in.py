"""Models for InferenceSession: one that is worth a plan for its weights, and one that is not."""

import json
import os
import subprocess
import sys

import memplan
import onnxruntime
from support.serving import assert_same, floats, stock
from support.workspace import parse

SMALL, LARGE = 128, 40_000  # The width of the hidden layer.


def perceptron(width=LARGE, outputs="float[n, 16] y, float[n] total"):
    model = parse(
        f"""(float[n, 16] x) => ({outputs}) {{
        h = MatMul(x, up)  r = Relu(h)  y = MatMul(r, down)  total = ReduceSum<keepdims = 0>(y, one) }}""",
        up=floats(16, width) / 4,
        down=floats(width, 16) / width,
        one=[1],
    )
    model.doc_string, model.graph.doc_string, model.model_version = "model", "graph", 7
    model.metadata_props.add(key="labels", value="ä\nb")
    return model


def rows(count):
    return {"x": floats(count, 16)}


def options(**settings):
    made = onnxruntime.SessionOptions()
    for name, value in {"intra_op_num_threads": 1, **settings}.items():
        setattr(made, name, value)
    return made


def serve(model, count=3, **settings):
    """Returns how often it was compiled, and how often stock served it."""
    session, feeds = memplan.InferenceSession(model, options(**settings)), rows(count)
    assert_same(session.run(None, feeds), stock(model).run(None, feeds))
    return session.stats().compilations, session.stats().stock_runs


def run_program(ws, text, **variables):
    """In a process of its own, where `session()` opens the workspace's model. Returns its output."""
    prelude = """import memplan, numpy, os, sys
def session(): return memplan.InferenceSession("model.onnx")
def rows(count): return {"x": numpy.ones((count, 16), "f")}
"""
    command = [sys.executable, "-c", prelude + text]
    return subprocess.check_output(command, cwd=ws.folder, env=os.environ | variables, text=True)


def cache_entries(ws, *action):
    return json.loads(ws.cli("cache", *action, "--json").stdout)["entries"]
