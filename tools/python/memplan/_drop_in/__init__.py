"""InferenceSession, which stands in for ONNX Runtime's. Importing this imports onnxruntime."""
