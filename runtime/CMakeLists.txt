if(MEMPLAN_CUDA)
  set(other_backend without_cuda.cc)
  set(cudart Cudart::cudart)
else()
  set(other_backend "cuda[a-z_]*.cc")
endif()
memplan_layer(runtime FOLDERS . device allocator pools arena state EXCLUDE ${other_backend}
  USES plan LINK absl::inlined_vector Threads::Threads ${cudart})
memplan_library(runtime LAYERS runtime LINK memplan::schema)

# ONNX Runtime is given or opened at run time, so the engines need only its headers.
if(NOT OnnxRuntime_FOUND)
  return()
endif()
set(engine_libraries memplan::runtime $<BUILD_INTERFACE:OnnxRuntime::headers> ${CMAKE_DL_LIBS})
memplan_layer(ort_arena FOLDERS engines/ort_arena engines
  USES runtime LINK memplan::pack ${engine_libraries})
memplan_flatbuffers(ort_arena engines/ort_arena/recordings.fbs)
memplan_library(ort_arena LAYERS ort_arena)

# For programs that link ONNX Runtime.
add_library(memplan_onnxruntime INTERFACE)
add_library(memplan::onnxruntime ALIAS memplan_onnxruntime)
set_target_properties(memplan_onnxruntime PROPERTIES EXPORT_NAME onnxruntime)
target_link_libraries(memplan_onnxruntime INTERFACE memplan::ort_arena OnnxRuntime::onnxruntime)

if(MEMPLAN_BUILD_PLANNER)
  memplan_layer(session PROTOBUF FOLDERS engines/session engines USES onnx LINK ${engine_libraries})
  memplan_library(session LAYERS onnx session)
endif()
