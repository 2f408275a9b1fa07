# A layer for each phase, in the order of the data flow.
memplan_layer(symbolic USES plan LINK absl::inlined_vector)
memplan_layer(model PROTOBUF USES onnx symbolic
  LINK simdutf::simdutf $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
memplan_layer(shapes PROTOBUF USES model LINK absl::node_hash_map)
memplan_layer(operators PROTOBUF USES shapes)

# The verifier comes before the phases that decide a plan, so it cannot share code with them.
memplan_layer(verify PROTOBUF USES operators)
memplan_layer(assign PROTOBUF FOLDERS assign assign/order USES operators LINK memplan::pack)
memplan_layer(advice PROTOBUF USES operators)
memplan_layer(stages PROTOBUF USES operators)
memplan_layer(split PROTOBUF USES assign verify)

memplan_layer(planner PROTOBUF FOLDERS . USES advice stages split)
memplan_library(planner
  LAYERS onnx symbolic model shapes operators verify assign advice stages split planner)
