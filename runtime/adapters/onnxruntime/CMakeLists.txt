memplan_library(onnxruntime PUBLIC_HEADERS USES runtime LINK memplan::pack OnnxRuntime::onnxruntime
  SOURCES ort_arena.cc recording.cc)
