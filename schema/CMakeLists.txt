# What export and serving both need.
memplan_layer(base LINK absl::cleanup absl::status absl::statusor absl::str_format absl::strings)
target_include_directories(memplan_base_layer SYSTEM PRIVATE ${MEMPLAN_FLATBUFFERS_INCLUDE_DIR})

memplan_layer(plan USES base LINK absl::flat_hash_map absl::span)
memplan_flatbuffers(memplan_plan_layer plan/plan.fbs)
memplan_library(schema LAYERS base plan)

memplan_layer(pack USES plan LINK Threads::Threads)
# Fused multiply-adds would round the heuristics differently from one processor to the next.
target_compile_options(memplan_pack_layer PRIVATE -ffp-contract=off)
memplan_library(pack LAYERS pack LINK memplan::schema)

if(MEMPLAN_BUILD_PLANNER)
  # It has no public interface, so the planner's library and the session's each hold its code.
  memplan_layer(onnx PROTOBUF USES plan LINK ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
  memplan_layer(compiled USES plan)
  memplan_flatbuffers(memplan_compiled_layer compiled/manifest.fbs)
  target_include_directories(memplan_compiled_layer SYSTEM PRIVATE ${MEMPLAN_XXHASH_INCLUDE_DIR})
endif()
