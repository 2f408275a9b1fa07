"""Seeded combinations of attributes and shapes, and their comparison with ONNX Runtime's kernels."""
