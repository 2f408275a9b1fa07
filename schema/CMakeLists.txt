set(generated ${CMAKE_CURRENT_BINARY_DIR}/plan_generated.h)
add_custom_command(
  OUTPUT ${generated}
  COMMAND flatbuffers::flatc --cpp -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/plan.fbs
  DEPENDS plan.fbs)

memplan_library(schema
  datum_type.cc dim_expression.cc features.cc file_header.cc files.cc read_plan.cc text.cc
  validate.cc write_plan.cc ${generated})
# Only FlatBuffers' headers are used, so users of an installed memplan do not need it.
target_include_directories(memplan_schema SYSTEM PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR} ${MEMPLAN_FLATBUFFERS_INCLUDE_DIR})
target_link_libraries(memplan_schema PUBLIC
  absl::cleanup absl::flat_hash_map absl::span absl::status absl::statusor absl::str_format
  absl::strings)
