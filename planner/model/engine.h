#pragma once

#include <functional>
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

// How the engine file applies to a part of its model, which may lack some of the dims.
struct EnginePart {
  const Graph& graph;
  std::vector<NodeId> original_ids;  // By NodeId; kNoNode for a node that was within another.
  // An expression in the part's own dims that equals the given one, or with `may_exceed` bounds it.
  std::function<std::optional<std::string>(const std::string& text, bool may_exceed)> restate;
};
// The file for that part. A shape that is only a bound, or cannot be restated, is left out.
std::string engine_json_for(const Engine& engine, const EnginePart& part);

// Refuses names of tensors and nodes that the graph lacks.
absl::Status check_engine_names(const Engine& engine, const Graph& graph);

// By NodeId; null for a node that needs none.
std::vector<const std::string*> workspaces_of(const Engine& engine, const Graph& graph);

}  // namespace memplan
