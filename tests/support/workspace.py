"""Drives the memplan executable on models written in ONNX's text syntax."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

ROOT = Path(__file__).parents[2]
MEMPLAN = Path(os.environ.setdefault("MEMPLAN_EXECUTABLE", str(ROOT / "build/bin/memplan")))
CUSTOM_OPS = MEMPLAN.parents[1] / "lib/libcustom_ops.so"
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(ROOT / "tools/python"), os.environ.get("PYTHONPATH")])
)


def parse(graph, opset=21, **constants):
    imports = f'"" : {opset}, "com.microsoft" : 1, "custom" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {graph}")
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


class Planned(dict):
    """The first profile's tensors by name."""

    def __init__(self, plan):
        self.json = plan
        self.profile = plan["profiles"][0]
        self.arena = self.profile["arena_bytes"]
        super().__init__((tensor["name"], tensor) for tensor in self.profile["tensors"])

    def dynamic(self):
        return {name for name, tensor in self.items() if tensor["placement"] == "dynamic"}

    def shared(self):
        return {name: tensor["alias_of"] for name, tensor in self.items() if tensor["alias_of"]}


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        self.model = folder / "model.onnx"
        self.output = folder / "model.memplan"

    def cli(self, *arguments, status=0):
        command = [MEMPLAN, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=self.folder)
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def write(self, model):
        model = parse(model) if isinstance(model, str) else model
        self.model.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return self.model

    def flags(self, text, engine):
        if engine is not None:
            (self.folder / "engine.json").write_text(json.dumps(engine))
        return text.split() + (["--engine", "engine.json"] if engine is not None else [])

    def plan(self, model, flags="", engine=None, run=True):
        """Plans, verifies and by default runs."""
        words = self.flags(flags, engine)
        done = self.cli("plan", self.write(model), "-o", self.output, "--json", *words)
        self.cli("verify", self.model, self.output, *(["--run"] if run else []))
        return Planned(json.loads(done.stdout))

    def resolve(self, dims):
        """Resolves the last plan, and verifies the result."""
        done = self.cli("resolve", self.output, "--dim", dims, "-o", "exact", "--json")
        self.cli("verify", self.model, "exact")
        return Planned(json.loads(done.stdout))

    def error(self, model, flags="", engine=None):
        self.output.unlink(missing_ok=True)
        words = self.flags(flags, engine)
        done = self.cli("plan", self.write(model), "-o", self.output, *words, status=1)
        assert not self.output.exists()
        return done.stderr
