"""Writes starting inputs: python tools/fuzz/seeds.py model|plan FOLDER"""

import subprocess
import sys
from pathlib import Path

import onnx

ROOT = Path(__file__).resolve().parents[2]


def samples(keeps_dims: bool) -> list[onnx.ModelProto]:
    """The sample models without their weights, and unless `keeps_dims` with every dim 2."""
    models = [onnx.load(path) for path in sorted(ROOT.glob("models/*.onnx"))]
    for model in models:
        for value in [] if keeps_dims else model.graph.input:
            for dim in value.type.tensor_type.shape.dim:
                dim.dim_value = dim.dim_value or 2
        for tensor in model.graph.initializer:
            if len(tensor.raw_data) > 64:
                onnx.external_data_helper.set_external_data(tensor, "absent")
                tensor.ClearField("raw_data")
    return models


def node_tests() -> list[onnx.ModelProto]:
    """ONNX's node tests, with their small inputs made constant."""
    models = []
    for folder in sorted(Path(onnx.__file__).parent.glob("backend/test/data/node/*")):
        model = onnx.load(folder / "model.onnx")
        for index, value in enumerate(model.graph.input):
            data = (folder / f"test_data_set_0/input_{index}.pb").read_bytes()
            if value.type.HasField("tensor_type") and len(data) < 100:
                model.graph.initializer.append(onnx.TensorProto.FromString(data))
        models.append(model)
    return [model for model in models if model.ByteSize() < 3000]


def main(target: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, model in enumerate(
        samples(False) + node_tests() if target == "model" else samples(True)
    ):
        path = folder / f"{index}.onnx"
        onnx.save(model, path)
        if target == "plan":
            command = ["plan", str(path), "--allow=all", f"--output={path.with_suffix('.memplan')}"]
            inputs = model.graph.input
            names = {dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim}
            command += [f"--dim={name}=1..9" for name in names if name.isidentifier()]
            command += ["--bound-dynamic"]
            subprocess.run([ROOT / "build/bin/memplan", *command], check=True, capture_output=True)
            path.unlink()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
