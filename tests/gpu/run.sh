#!/usr/bin/env bash
# Runs all of the GPU bundle. The programs need only a driver; the rest needs a Python with cupy,
# torch, onnx, onnxruntime-gpu and pytest.
cd "$(dirname "${BASH_SOURCE[0]}")" || exit
export MEMPLAN_EXECUTABLE=$PWD/bin/memplan
failed=0
bin/gpu_tests || failed=1
bin/gpu_bench || failed=1
PYTHONPATH=tests:$PYTHONPATH python3 -m pytest -q --noconftest -p no:cacheprovider tests/gpu || failed=1
bin/memplan plan models/transformer_encoder.onnx --dim batch=1..4 --dim seq=1..64 \
  --allow views,inplace,inplace-norm,reorder -o encoder.memplan >/dev/null || failed=1
PYTHONPATH=.:$PYTHONPATH python3 tools/examples/encoder_engine.py models/transformer_encoder.onnx encoder.memplan cuda || failed=1
PYTHONPATH=.:$PYTHONPATH python3 tools/bench/cuda_server.py models/all-MiniLM-L6-v2.onnx \
  batch_size=1..16 sequence_length=1..256 || failed=1
exit $failed
