"""Runs what only the benchmarks install, printing JSON: peers.py FUNCTION ARGUMENTS..."""

import csv
import json
import sys
import time
from pathlib import Path
from typing import Any


def omnimalloc(path: str, seconds: str) -> dict[str, Any]:
    import omnimalloc as om
    from omnimalloc.allocators.supermalloc import SupermallocAllocator

    rows = csv.DictReader(Path(path).read_text().splitlines())
    allocations = tuple(
        om.Allocation(id=i, size=int(row["size"]), start=int(row["lower"]), end=int(row["upper"]))
        for i, row in enumerate(rows)
    )
    # With six threads it runs each of its orderings, both downwards and at the bound.
    allocator = SupermallocAllocator(timeout=float(seconds), num_threads=6)
    start = time.process_time()
    pool = om.allocate(om.Pool(id="pool", allocations=allocations), allocator=allocator)
    return {"bytes": pool.size, "cpu_seconds": time.process_time() - start}


def onnxsim(path: str, plan_json: str) -> dict[str, Any]:
    """Gives it memplan's shapes, so that it can plan every tensor that memplan can."""
    import onnx
    from onnxsim.memory_planning import plan_activation_memory

    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    tensors = json.loads(Path(plan_json).read_text())["profiles"][0]["tensors"]
    typed = {
        each["name"]: onnx.helper.make_tensor_value_info(
            each["name"], each["dtype"], each["shape"] or [1]
        )
        for each in tensors
        if each["placement"] != "dynamic"
    }
    del graph.value_info[:]
    for value in [*graph.input, *graph.output]:
        if value.name in typed:
            value.CopyFrom(typed.pop(value.name))
    # It counts Constant outputs as activations, and memplan as weights.
    for node in list(graph.node):
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del typed[node.output[0]]
            graph.node.remove(node)
    graph.value_info.extend(typed.values())
    # It recycles an input's bytes; memplan keeps inputs intact for the whole run.
    weights = {tensor.name for tensor in graph.initializer}
    graph.output.extend(value for value in graph.input if value.name not in weights)
    plan = plan_activation_memory(model, run_shape_inference=False)
    return {"bytes": plan.arena_bytes, "unplanned": len(plan.unplanned)}


if __name__ == "__main__":
    function = {"omnimalloc": omnimalloc, "onnxsim": onnxsim}[sys.argv[1]]
    print(json.dumps(function(*sys.argv[2:])))
