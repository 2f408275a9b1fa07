"""Random models with control flow and data-dependent sizes, beside ONNX Runtime."""

import os

import memplan
import numpy as np
import onnxruntime
import pytest
from support import nested_graphs
from support.serving import assert_same

pytestmark = [pytest.mark.long, pytest.mark.in_process]

GRAPHS = int(os.environ.get("MEMPLAN_RANDOM_GRAPHS", "100"))


def as_written(model):
    """Fusing would move roundings, and with them conditions and sizes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_stages_give_what_onnx_runtime_gives(seed):
    random = np.random.default_rng(seed)
    model = nested_graphs.draw(random)
    plan = memplan.plan(model, dims={"n": (0, 6)}, allow="all" if seed % 4 else [])
    plan.verify()
    session, reference = memplan.Session(model, plan, threads=1), as_written(model)
    for rows in (3, 6, 1, 0, 5, 2):
        feeds = {"x": random.standard_normal((rows, nested_graphs.WIDTH), np.float32)}
        assert_same(session.run(None, feeds), reference.run(None, feeds))


def has_only_deciding_nodes_unplanned(stage):
    """What followed such a node unplanned would have that node as its cause too."""
    tensors = stage.profile.tensors.values()
    causes = [each.cause for each in tensors if each.placement == "dynamic" and each.dtype]
    return len(set(causes)) == len(causes)


def test_nearly_every_stage_plans_all_but_the_sizes_that_it_decides():
    """A stage loses a shape where two sizes must agree and their ranges end apart."""
    models = (nested_graphs.draw(np.random.default_rng(seed)) for seed in range(GRAPHS))
    plans = (memplan.plan(model, dims={"n": (0, 6)}) for model in models)
    stages = [stage for plan in plans for stage in plan.profiles[0].stages]
    assert len(stages) > 3 * GRAPHS
    assert np.mean([has_only_deciding_nodes_unplanned(stage) for stage in stages]) > 0.95
