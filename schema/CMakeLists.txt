memplan_library(base SOURCES base/files.cc base/text.cc
  LINK absl::cleanup absl::status absl::statusor absl::str_format absl::strings)

memplan_library(schema PUBLIC_HEADERS USES base LINK absl::flat_hash_map absl::span
  SOURCES choose_profile.cc datum_type.cc describe.cc dim_expression.cc
    features.cc file_header.cc formula_steps.cc profile_resolver.cc read_plan.cc
    state_layout.cc validate.cc validate_formulas.cc write_plan.cc)
memplan_flatbuffers(memplan_schema plan)
target_include_directories(memplan_base SYSTEM PRIVATE ${MEMPLAN_FLATBUFFERS_INCLUDE_DIR})
