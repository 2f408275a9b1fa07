# The layers, from the bottom up. The engines see the public headers of these alone.
if(MEMPLAN_CUDA)
  memplan_layer(device EXCLUDE without_cuda.cc
    USES plan LINK absl::inlined_vector Threads::Threads Cudart::cudart)
else()
  memplan_layer(device EXCLUDE "cuda[a-z_]*.cc"
    USES plan LINK absl::inlined_vector Threads::Threads)
endif()
memplan_layer(allocator USES device)
memplan_layer(pools USES allocator)
memplan_layer(arena USES allocator)
memplan_layer(state USES arena)
memplan_library(runtime LAYERS device allocator pools arena state LINK memplan::schema)

# ONNX Runtime is given or opened at run time, so the engines need only its headers.
if(NOT OnnxRuntime_FOUND)
  return()
endif()
memplan_layer(ort_facts FOLDERS ort/facts USES plan
  LINK memplan::runtime $<BUILD_INTERFACE:OnnxRuntime::headers> ${CMAKE_DL_LIBS})
memplan_layer(ort_arena USES ort_facts LINK memplan::pack)
memplan_flatbuffers(memplan_ort_arena_layer ort_arena/recordings.fbs)
memplan_library(ort_arena LAYERS ort_facts ort_arena)

# For programs that link ONNX Runtime.
add_library(memplan_onnxruntime INTERFACE)
add_library(memplan::onnxruntime ALIAS memplan_onnxruntime)
set_target_properties(memplan_onnxruntime PROPERTIES EXPORT_NAME onnxruntime)
target_link_libraries(memplan_onnxruntime INTERFACE memplan::ort_arena OnnxRuntime::onnxruntime)

if(MEMPLAN_BUILD_PLANNER)
  memplan_layer(weights USES compiled LINK memplan::runtime)
  memplan_layer(ort PROTOBUF USES onnx ort_facts weights)
  memplan_layer(bind PROTOBUF USES ort)
  memplan_layer(execute PROTOBUF USES bind)
  memplan_layer(session PROTOBUF USES execute LINK $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
  memplan_layer(serving PROTOBUF FOLDERS serving serving/cache USES session LINK absl::time)
  # A version's number does not tell two builds apart, and a cache must.
  set(patterns schema/* planner/* runtime/* tools/export/*)
  list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB_RECURSE deciding_sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER deciding_sources INCLUDE REGEX "\\.(cc|h|fbs)$")
  set(digest ${CMAKE_CURRENT_BINARY_DIR}/source_digest.cc)
  add_custom_command(OUTPUT ${digest} DEPENDS ${deciding_sources} VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DSOURCES=${deciding_sources}" -DOUTPUT=${digest}
      -P ${PROJECT_SOURCE_DIR}/cmake/SourceDigest.cmake)
  target_sources(memplan_serving_layer PRIVATE ${digest})
  set_source_files_properties(${digest} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  memplan_flatbuffers(memplan_serving_layer ../schema/compiled/serving.fbs --gen-object-api)
  memplan_library(session LAYERS compiled onnx ort_facts weights ort bind execute session serving)
endif()
