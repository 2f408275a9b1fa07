# The toolchain that ./dev creates in .toolchain/.
name: memplan
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - cxx-compiler
  - cmake
  - ninja
  - ccache
  # Schema and runtime
  - libabseil
  - flatbuffers
  - dlpack
  - xxhash
  - cuda-cudart-dev=13.0
  - cuda-cudart-static=13.0
  - cuda-crt-dev_linux-64=13.0
  - cuda-cccl
  # Planner and command line
  - libonnx=1.22
  - libprotobuf
  - simdutf
  - libboost-headers
  - cli11
  - nlohmann_json
  - onnxruntime-cpp=1.24.2=*cpu*
  # Tests, benchmarks and lint
  - gtest
  - mimalloc
  - clang-tools=22
  - clang-22 # For the headers that clang-tidy needs.
  - patchelf
  - pkg-config
  - python=3.11
  - onnx=1.22
  - pip
  - hatchling
  - numpy>=2 # For its headers too.
  - pycparser
  - pytest
  - ruff=0.16
  - mypy=2.3
  - pip:
      - huggingface_hub
      - ml_dtypes
      - onnxruntime==1.32.0 # Shape rules are compared with its kernels.
