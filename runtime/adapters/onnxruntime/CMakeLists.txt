memplan_library(ort_arena PUBLIC_HEADERS USES runtime
  LINK memplan::pack $<BUILD_INTERFACE:OnnxRuntime::headers> ${CMAKE_DL_LIBS}
  SOURCES ../../engines/own_memory_type.h
    arena_core.cc ort_arena.cc recorded_model.cc recording.cc recording_file.cc replay.cc)
memplan_flatbuffers(memplan_ort_arena recordings)

add_library(memplan_onnxruntime INTERFACE)
add_library(memplan::onnxruntime ALIAS memplan_onnxruntime)
set_target_properties(memplan_onnxruntime PROPERTIES EXPORT_NAME onnxruntime)
target_link_libraries(memplan_onnxruntime INTERFACE memplan::ort_arena OnnxRuntime::onnxruntime)
