#!/usr/bin/env bash
# Runs all of the GPU bundle. The programs need only a driver; the rest needs a Python with cupy,
# torch, onnx, onnxruntime and pytest.
cd "$(dirname "${BASH_SOURCE[0]}")" || exit
export MEMPLAN_EXECUTABLE=$PWD/bin/memplan
failed=0
bin/gpu_tests || failed=1
bin/gpu_bench || failed=1
python3 -m pytest -q --noconftest -p no:cacheprovider test_dlpack.py || failed=1
bin/memplan plan transformer_encoder.onnx --dim batch=1..4 --dim seq=1..64 \
  --allow views,inplace,inplace-norm,reorder -o encoder.memplan >/dev/null || failed=1
python3 encoder_engine.py transformer_encoder.onnx encoder.memplan cuda || failed=1
exit $failed
