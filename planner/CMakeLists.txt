# A library for each stage, in the order of the data flow.
memplan_library(text USES schema LINK simdutf::simdutf SOURCES text/user_text.cc)
memplan_library(formula USES schema LINK absl::inlined_vector
  SOURCES formula/algebra.cc formula/bounds.cc formula/formula.cc formula/polynomial.cc
    formula/region.cc formula/search.cc)
memplan_library(graph USES formula SOURCES graph/slice.cc graph/topological_order.cc)
memplan_library(dims USES graph SOURCES dims/dim_space.cc dims/dim_text.cc dims/sampling.cc)
memplan_library(engine USES dims text SOURCES engine/engine.cc)
target_link_libraries(memplan_engine PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

memplan_library(read PROTOBUF USES graph LINK ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf
  SOURCES read/deciding_constants.cc read/external_files.cc read/fingerprint.cc read/model.cc
    read/tensor_data.cc read/weightless_parser.cc)
memplan_library(shapes PROTOBUF USES read LINK absl::node_hash_map
  SOURCES shapes/call.cc shapes/fact.cc shapes/formula_call.cc shapes/interpreter.cc
    shapes/library.cc shapes/program.cc shapes/trace.cc shapes/tracer.cc)
memplan_library(operators PROTOBUF USES shapes
  SOURCES operators/arithmetic_evaluators.cc operators/attention_rules.cc operators/axis_flow.cc
    operators/contrib_rules.cc operators/control_flow_rules.cc operators/element_math.cc
    operators/flow_call.cc operators/fusion_rules.cc operators/math_flows.cc
    operators/math_formulas.cc operators/ml_rules.cc operators/movement_evaluators.cc
    operators/movement_flows.cc operators/movement_formulas.cc operators/nchwc_rules.cc
    operators/newer_rules.cc operators/product_flows.cc operators/sequence_rules.cc
    operators/standard_rules.cc operators/state_rules.cc operators/table.cc
    operators/token_rules.cc operators/value_formulas.cc operators/window_flows.cc
    operators/window_formulas.cc)
memplan_library(infer PROTOBUF USES engine operators
  SOURCES infer/collect.cc infer/refiner.cc infer/shape_inference.cc infer/study.cc infer/subject.cc
    infer/valid_points.cc)
memplan_library(advice PROTOBUF USES infer
  SOURCES advice/fit.cc advice/hints.cc advice/ties.cc advice/valid_corner.cc)

# Judging a plan. These come before the stages that decide one, so they cannot share code with them.
memplan_library(verify USES graph
  SOURCES verify/aliasing.cc verify/check_profile.cc verify/check_states.cc verify/liveness.cc)
memplan_library(audit PROTOBUF USES infer verify SOURCES audit/audit.cc audit/check_formulas.cc)

memplan_library(sharing USES operators SOURCES sharing/opportunities.cc sharing/roles.cc)
memplan_library(survey USES infer sharing SOURCES survey/survey.cc)
memplan_library(order USES sharing
  SOURCES order/first_orders.cc order/peak_bound.cc order/schedule.cc order/tasks.cc
    order/window_search.cc)
memplan_library(buffers USES sharing LINK memplan::pack SOURCES buffers/layout.cc)
memplan_library(arrange USES buffers order SOURCES arrange/arrange.cc)
memplan_library(state PROTOBUF USES operators
  SOURCES state/holding.cc state/initial_values.cc state/pairing.cc)
memplan_library(emit USES arrange SOURCES emit/emit.cc)
memplan_library(profile USES arrange survey SOURCES profile/arranged_profile.cc)
memplan_library(split PROTOBUF USES audit profile
  SOURCES split/choice.cc split/formula_reach.cc split/guard.cc split/node_writer.cc split/rewrite.cc
    split/search.cc split/site.cc split/sweep.cc split/trial.cc split/zone_writer.cc)
memplan_library(write PROTOBUF USES read SOURCES write/write_model.cc)

memplan_library(planner PUBLIC_HEADERS PROTOBUF USES advice audit emit profile split state
  SOURCES budget.cc options.cc pipeline.cc planner.cc split_model.cc)
