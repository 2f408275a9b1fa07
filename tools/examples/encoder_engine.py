"""A small engine that runs the sample transformer encoder out of memplan's arena.

    python encoder_engine.py MODEL PLAN [cuda]

The same code uses NumPy on the host and CuPy on a GPU. Each operator writes its result into its
view. Outputs are compared with ONNX Runtime's; on a GPU, also after a replay as a CUDA graph.
"""

import importlib
import sys
from typing import Any

import memplan
import numpy as np
import onnx
import onnxruntime

FEATURES = ["views", "inplace", "inplace-norm", "reorder"]
Array = Any


class Kernels:
    """ONNX's operators. `out` may be one of the inputs, where the plan's features allow that."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def Add(self, out: Array, a: Array, b: Array) -> None:
        self.xp.add(a, b, out=out)

    def Mul(self, out: Array, a: Array, b: Array) -> None:
        self.xp.multiply(a, b, out=out)

    def Gather(self, out: Array, table: Array, indices: Array) -> None:
        self.xp.take(table, indices, axis=0, out=out)

    def Reshape(self, out: Array, x: Array, shape: Array = None) -> None:
        out[...] = x.reshape(out.shape)

    Identity = Reshape

    def Transpose(self, out: Array, x: Array, perm: list[int]) -> None:
        out[...] = x.transpose(perm)

    def MatMul(self, out: Array, a: Array, b: Array) -> None:
        # Not xp.matmul: CuPy refuses to call cuBLAS while a stream captures.
        self.xp.sum(a[..., None] * b[..., None, :, :], axis=-2, out=out)

    def Softmax(self, out: Array, x: Array) -> None:
        self.xp.subtract(x, x.max(-1, keepdims=True), out=out)
        self.xp.exp(out, out=out)
        out /= out.sum(-1, keepdims=True)

    def LayerNormalization(self, out: Array, x: Array, scale: Array, bias: Array) -> None:
        self.xp.subtract(x, x.mean(-1, keepdims=True), out=out)
        out *= scale / self.xp.sqrt((out * out).mean(-1, keepdims=True) + 1e-5)
        out += bias

    def Gelu(self, out: Array, x: Array) -> None:
        # NumPy has no erf, so this is the form with tanh, which is within 0.001 of it.
        self.xp.multiply(
            x, 0.5 + 0.5 * self.xp.tanh(0.79788456 * (x + 0.044715 * x * x * x)), out=out
        )


class Engine:
    def __init__(self, model: str, xp: Any) -> None:
        graph = onnx.load(model).graph
        self.xp = xp
        self.kernels = Kernels(xp)
        self.weights = {
            w.name: xp.asarray(onnx.numpy_helper.to_array(w)) for w in graph.initializer
        }
        self.attributes = [
            {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            for node in graph.node
        ]

    def run(self, pool: memplan.DeviceMemoryPool, tokens: Array) -> Array:
        values = {**self.weights, "tokens": tokens}
        for node in pool.nodes:
            (name,) = node.outputs
            values[name] = self.xp.from_dlpack(pool.tensor(name))
            # A view is already where it belongs, and the plan has done the shape arithmetic.
            if node.action == "run" and pool.values(name) is None:
                inputs = [values[each] for each in node.inputs]
                getattr(self.kernels, node.op)(values[name], *inputs, **self.attributes[node.id])
        return values["hidden"]


def replay_as_graph(engine: Engine, pool: memplan.DeviceMemoryPool, tokens: Array) -> Array:
    """Captures a run on other tokens, so that only the replay can give the right output."""
    stream, fed = engine.xp.cuda.get_current_stream(), engine.xp.zeros_like(tokens)
    engine.run(pool, fed)
    stream.begin_capture()
    hidden = engine.run(pool, fed)
    graph = stream.end_capture()
    fed[...] = tokens
    graph.launch(stream)
    stream.synchronize()
    return hidden


def main(model: str, plan: str, device: str = "cpu") -> None:
    xp = np if device == "cpu" else importlib.import_module("cupy")
    stream = None if device == "cpu" else xp.cuda.Stream(non_blocking=True).use()
    engine, reference = Engine(model, xp), onnxruntime.InferenceSession(model)
    arenas = memplan.ArenaSet([plan], device, FEATURES)
    ways = {"run": Engine.run} if device == "cpu" else {"run": Engine.run, "graph": replay_as_graph}
    for batch, seq in (1, 1), (2, 17), (4, 64):
        tokens = np.random.default_rng(seq).integers(50, size=(batch, seq))
        (expected,) = reference.run(None, {"tokens": tokens})
        for way, run in ways.items():
            with arenas.acquire_for(0, {"batch": batch, "seq": seq}, stream) as lease:
                hidden = run(engine, lease.pool(), xp.asarray(tokens)).tolist()
            error = np.abs(hidden - expected).max()
            print(f"{batch}x{seq} {way} on {device}: {lease.nbytes} bytes, error {error:.0e}")
            if not error < 2e-3:
                sys.exit("the output differs from ONNX Runtime's")


if __name__ == "__main__":
    main(*sys.argv[1:])
