"""What the GPU bundle runs, with the most valuable first."""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    name: str
    seconds: int  # Its share of the whole. It may also use what earlier steps have left.
    command: list[str]
    compares_values: bool = False
    needs_driver: bool = False  # It has a CUDA runtime built in, which the stand-in cannot replace.


def python(*arguments: str) -> list[str]:
    return [sys.executable, *arguments]


def tests(name: str, seconds: int, *files: str) -> Step:
    paths = [f"tests/gpu/test_{file}.py" for file in files]
    flags = "-v", "-rs", "--capture=no", "--tb=short", "--no-header"
    return Step(name, seconds, python("-m", "pytest", *flags, *paths), compares_values=True)


MINILM = "models/all-MiniLM-L6-v2.onnx", "batch_size=1..16", "sequence_length=1..256"

STEPS = [
    Step("machine", 35, python("tools/packaging/gpu/machine.py")),
    tests("minilm", 70, "cuda_minilm"),
    tests("cnn", 25, "cuda_session"),
    tests("weights", 25, "cuda_weights"),
    tests("c-api", 15, "cuda_ort_api"),
    tests("decoder", 25, "cuda_state"),
    tests("stages", 30, "cuda_stages"),
    tests("graphs", 20, "cuda_graphs"),
    Step("memory", 70, python("tools/bench/cuda_server.py", *MINILM)),
    Step("streaming", 40, python("tools/bench/cuda_weights.py", *MINILM)),
    tests("other-engines", 40, "cuda_provider", "dlpack"),
    Step("runtime", 15, ["bin/gpu_tests"], needs_driver=True),
    Step("pools", 15, ["bin/gpu_bench"], needs_driver=True),
    Step("cpu", 35, python("tools/bench/cpu_server.py", *MINILM)),
]
