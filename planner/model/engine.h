#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/model/graph.h"

namespace memplan {

// What an engine knows of a tensor that inference cannot size.
struct TensorHint {
  std::optional<DatumType> dtype;
  std::optional<std::vector<std::string>> shape;  // One dim expression per axis.
  std::optional<std::int64_t> like_input;
  std::optional<Bytes> bytes;  // An opaque payload.
};

// The --engine file.
struct Engine {
  FeatureSet features;
  std::map<Feature, FeatureSet::Operators> added_operators;
  std::map<Feature, FeatureSet::Operators> removed_operators;
  std::map<std::string, TensorHint> tensors;
  std::map<std::string, std::vector<TensorHint>> operator_outputs;
  // Scratch bytes, as dim expressions.
  std::map<std::string, std::string> operator_workspaces;
  std::map<std::string, std::string> node_workspaces;  // By name, or by "#ID".
  // An upper bound is planned like a range of input sizes: each bounded axis is a dim of its own.
  std::vector<DimRange> bounded_dims;
  std::string canonical_json;

  // `allowed` and the file's own features, with the file's changes to their operators.
  FeatureSet features_with(FeatureSet allowed) const;
};

// An empty text is an engine that needs and permits nothing.
absl::StatusOr<Engine> parse_engine(const std::string& json_text);

// The file with a hint `like_input` for each of these tensors.
std::string with_like_inputs(const Engine& engine,
                             const std::map<std::string, std::int64_t>& inputs);

// Refuses names of tensors and nodes that the graph lacks.
absl::Status check_engine_names(const Engine& engine, const Graph& graph);

// By NodeId; null for a node that needs none.
std::vector<const std::string*> workspaces_of(const Engine& engine, const Graph& graph);

}  // namespace memplan
