"""Runs each combination's kernel, and holds its outputs against a plan.

usage: python -m support.kernels.compare COMBINATIONS_PER_OPERATOR [OPERATOR...]

These rules have not been run against a kernel:

- What ONNX added or changed in opsets 28 and 29, LinearAttention, CausalConvWithState,
  CategoryMapper and TreeEnsemble.
- In com.microsoft: BiasAdd, BiasDropout, BiasSoftmax, BiasSplitGelu, ComplexMul, ComplexMulConj,
  ConvStateReplay, DecoderMaskedSelfAttention, GatedDeltaNetStateReplay, GatedRelativePositionBias,
  GatherPacked, HyperConnectionLowRankMix, Mamba2Verify, RemovePadding, TorchEmbedding,
  FusedMatMulActivation, GemmFastGelu, GemmFloat8, GemmaRotaryEmbedding, GroupNorm,
  LongformerAttention, the MatMulBlockQuantized pair, MatMulNBitsMlp, MatMulNBitsQLoRA,
  MatMulNBitsQkv, MatMulPacked, MoEPacked, NhwcConv, NhwcFusedConv, PackedAttention,
  PackedMultiHeadAttention, PagedAttention, QLinearReduceMean, QOrderedGelu,
  QOrderedLayerNormalization, QOrderedLongformerAttention, RelativePositionBias, RestorePadding,
  RouterGateUpProj, SkipGroupNorm, SparseAttention, SparsePagedAttention and SwiGLU.
"""

import collections
import contextlib
import json
import re
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from ..workspace import Workspace
from . import contrib, math, movement, other_domains, windows  # noqa: F401 (they register)
from .draw import GENERATORS, Constant, Draw

TRIES_PER_COMBINATION = 8
DOMAINS = {"com.microsoft": 1, "com.microsoft.nchwc": 1, "ai.onnx.ml": 3}


def make_node(op, combination, prefix):
    domain, _, name = op.rpartition(":")
    inputs = ["" if x is None else f"{prefix}in{i}" for i, x in enumerate(combination.inputs)]
    outputs = [f"{prefix}out{i}" for i in range(combination.outputs)]
    return helper.make_node(name, inputs, outputs, domain=domain, **combination.attributes)


def make_model(nodes, inputs, constants, opset):
    outputs = [helper.make_empty_tensor_value_info(name) for node in nodes for name in node.output]
    imports = [helper.make_opsetid(*entry) for entry in ({"": opset} | DOMAINS).items()]
    graph = helper.make_graph(nodes, "g", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def declare(name, array, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def run_kernel(op, combination):
    """None if the kernel refuses. No shape is declared, so that inference has no say."""
    node = make_node(op, combination, "")
    feeds = {
        name: np.array(x.values if isinstance(x, Constant) else x, order="C")
        for name, x in zip(node.input, combination.inputs, strict=True)
        if name
    }
    inputs = [declare(name, array, None) for name, array in feeds.items()]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = make_model([node], inputs, [], combination.opset).SerializeToString()
    try:
        return onnxruntime.InferenceSession(model, options, enable_fallback=0).run(None, feeds)
    except Exception:  # ONNX Runtime's errors have no common base of their own.
        return None


def plan_together(ws, op, combinations):
    nodes, inputs, constants = [], [], []
    for number, combination in enumerate(combinations):
        nodes.append(make_node(op, combination, f"{number}:"))
        for name, x in zip(nodes[-1].input, combination.inputs, strict=True):
            if isinstance(x, Constant):
                constants.append(numpy_helper.from_array(x.values, name))
            elif name:
                inputs.append(declare(name, x, x.shape))
    model = make_model(nodes, inputs, constants, combinations[0].opset)
    return ws.cli("plan", ws.write(model), "--json", status=None)


def fault_of(tensor, array):
    if array is None:
        return None
    sizes = (
        f"planned {tensor['shape']} in {tensor['bytes']} bytes, written {array.shape} {array.dtype}"
    )
    if tensor["placement"] == "dynamic":
        return "dynamic: " + sizes
    if tensor["bytes"] < array.nbytes:
        return "too small: " + sizes
    is_exact = tensor["shape"] == list(array.shape) and tensor["bytes"] == array.nbytes
    return None if is_exact else "inexact: " + sizes


def warns(ws, op, combination):
    return bool(json.loads(plan_together(ws, op, [combination]).stdout)["warnings"])


def compare_with_plan(ws, op, runs):
    """Yields what is wrong with each. Where engines disagree, a plan that warns may be larger."""
    while (done := plan_together(ws, op, [combination for combination, _ in runs])).returncode:
        combination, _ = runs.pop(int(re.search(r"node (\d+)", done.stderr)[1]))
        yield f"refused: {done.stderr.rpartition('): ')[2].strip()}: {op} {combination}"
        if not runs:
            return
    plan = json.loads(done.stdout)
    tensors = {tensor["name"]: tensor for tensor in plan["profiles"][0]["tensors"]}
    for number, (combination, arrays) in enumerate(runs):
        for i, array in enumerate(arrays):
            fault = fault_of(tensors[f"{number}:out{i}"], array)
            if fault and (fault.startswith("too small") or not warns(ws, op, combination)):
                yield f"{fault}: output {i} of {op} {combination}"


def accepted_runs(op, count):
    """Kernels run in another process, because some combinations crash them."""
    draw, runs, tries = Draw(op), [], count * TRIES_PER_COMBINATION
    while tries > 0 and len(runs) < count:
        with contextlib.suppress(BrokenProcessPool), ProcessPoolExecutor(1) as worker:
            while tries > 0 and len(runs) < count:
                tries -= 1
                combination = GENERATORS[op](draw, op.rpartition(":")[2])
                arrays = worker.submit(run_kernel, op, combination).result()
                if arrays is not None:
                    runs.append((combination, arrays))
    return runs


def compare(ws, op, count):
    """Returns how many combinations the kernel accepted, up to `count`, and the faults."""
    runs, faults = accepted_runs(op, count), []
    for opset in sorted({combination.opset for combination, _ in runs}):
        faults += compare_with_plan(ws, op, [run for run in runs if run[0].opset == opset])
    return len(runs), faults


def main(count, operators):
    total, kinds = 0, collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for op in operators or GENERATORS:
            accepted, faults = compare(Workspace(Path(folder)), op, count)
            total += accepted
            kinds.update(fault.partition(":")[0] for fault in faults)
            if faults or accepted < count:
                print(f"{op}: {accepted} accepted, {len(faults)} faults", *faults[:6], sep="\n  ")
    print(f"ONNX Runtime {onnxruntime.__version__}: {total} combinations, faults: {dict(kinds)}")
    return 1 if kinds else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
