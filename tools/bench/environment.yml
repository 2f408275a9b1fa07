# The exporters of the benchmarks' language models.
name: memplan-exporters
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu
  - pip
  - pip:
      - onnx
      - onnx_ir
      - onnxruntime
      - onnxruntime-genai==0.18.0
      - tqdm
      - transformers
