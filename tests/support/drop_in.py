"""Models for InferenceSession: one that is worth a plan for its weights, and one that is not."""

import onnxruntime
from support.serving import floats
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
