memplan_library(base SOURCES base/files.cc base/text.cc
  LINK absl::cleanup absl::status absl::statusor absl::str_format absl::strings)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/plan_generated.h)
add_custom_command(
  OUTPUT ${generated}
  COMMAND flatbuffers::flatc --cpp -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/plan.fbs
  DEPENDS plan.fbs)

memplan_library(schema PUBLIC_HEADERS USES base LINK absl::flat_hash_map absl::span
  SOURCES choose_profile.cc datum_type.cc describe.cc dim_expression.cc
    features.cc file_header.cc formula_steps.cc profile_resolver.cc read_plan.cc
    state_layout.cc validate.cc validate_formulas.cc write_plan.cc)
target_sources(memplan_schema PRIVATE ${generated})
# Only FlatBuffers' headers are used, so users of an installed memplan do not need it.
target_include_directories(memplan_base SYSTEM PRIVATE ${MEMPLAN_FLATBUFFERS_INCLUDE_DIR})
target_include_directories(memplan_schema SYSTEM PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR} ${MEMPLAN_FLATBUFFERS_INCLUDE_DIR})
