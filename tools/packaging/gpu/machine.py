"""Says what this machine has, and fails if ONNX Runtime cannot run on its GPU."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime

CUDA = "CUDAExecutionProvider"


def main() -> None:
    print(f"{platform.platform()}, {len(os.sched_getaffinity(0))} cores")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}")
    print(f"ONNX Runtime {onnxruntime.__version__}, built for CUDA {onnxruntime.cuda_version}")
    if shutil.which("nvidia-smi"):
        fields = "--query-gpu=name,driver_version,memory.total,memory.used"
        subprocess.run(["nvidia-smi", fields, "--format=csv"], check=False)
    session = onnxruntime.InferenceSession("models/residual_cnn.onnx", providers=[CUDA])
    if CUDA not in session.get_providers():
        sys.exit("ONNX Runtime could not start its CUDA provider")
    session.disable_fallback()
    session.run(None, {"image": np.zeros((1, 3, 32, 32), np.float32)})
    print("Stock ONNX Runtime runs a convolution on its CUDA provider.")


if __name__ == "__main__":
    main()
