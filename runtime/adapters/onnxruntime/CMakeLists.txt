memplan_library(onnxruntime ort_arena.cc recording.cc)
target_link_libraries(memplan_onnxruntime
  PUBLIC memplan::runtime OnnxRuntime::onnxruntime PRIVATE memplan::pack)
