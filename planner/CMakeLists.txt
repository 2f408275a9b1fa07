# Reading and shapes: the only stages that see protobuf or ONNX.
memplan_library(model
  dims/dim_space.cc dims/sampling.cc engine/engine.cc engine/user_text.cc
  graph/topological_order.cc
  read/fingerprint.cc read/model.cc read/tensor_data.cc read/weightless_parser.cc
  shapes/arithmetic_evaluators.cc shapes/attention_rules.cc shapes/call.cc shapes/contrib_rules.cc
  shapes/control_flow_rules.cc shapes/fact.cc shapes/interpreter.cc shapes/library.cc
  shapes/movement_evaluators.cc shapes/program.cc shapes/shape_inference.cc
  shapes/standard_rules.cc)
target_link_libraries(memplan_model
  PUBLIC memplan::schema absl::node_hash_map ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf
  PRIVATE Iconv::Iconv $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

memplan_library(verify verify/aliasing.cc verify/check_profile.cc verify/liveness.cc)
target_link_libraries(memplan_verify PUBLIC memplan::schema)

memplan_library(planner
  arrange.cc planner.cc verify_plan.cc buffers/layout.cc dims/survey.cc
  order/first_orders.cc order/peak_bound.cc order/schedule.cc order/tasks.cc order/window_search.cc
  sharing/opportunities.cc sharing/roles.cc)
target_link_libraries(memplan_planner
  PUBLIC memplan::schema memplan::pack
  PRIVATE memplan::model memplan::verify)
