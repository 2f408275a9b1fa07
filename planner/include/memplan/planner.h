#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <memplan/schema.h>

namespace memplan {

// Replaces what an input declares. Each dim is a size, or a dim's name or an expression.
struct InputShape {
  std::string input;
  std::vector<std::variant<std::int64_t, std::string>> dims;
};

// The options of `memplan plan`, with the same spellings; see docs/command-line.md.
struct PlanOptions {
  std::vector<std::string> dims;      // "batch=8", "seq=1..512", "total=past+seq"
  std::vector<std::string> shapes;    // "image=1x3x224x224"
  std::vector<std::string> profiles;  // "batch=1,seq=1..128"; `dims` fills in what one leaves out.
  FeatureSet allow;
  std::string engine_json;  // The contents of an engine file.
  bool inputs_in_arena = false;
  bool outputs_in_arena = true;
  Bytes alignment = 256;
  bool reuse = true;
  bool strict = false;  // A dynamic tensor is an error.

  // Typed forms of the first three, which they add to.
  std::vector<DimRange>
      dim_ranges;  // {"seq", 1, 512}, or {.name = "total", .expression = "past+seq"}
  std::vector<InputShape> input_shapes;
  std::vector<std::vector<DimRange>> profile_ranges;

  std::vector<std::string> limits;  // "batch*seq<=4096"; each cuts every profile down.
  bool bound_dynamic = false;   // Data-dependent tensors are planned at their operators' bounds.
  std::optional<Bytes> budget;  // A larger arena is no error; see PlanResult::would_fit.
  std::string maximize;         // The dim whose top is lowered until the arena is within `budget`.
  std::function<void(const std::string& activity)> on_progress;

  // "past_key_values.*=present.*": inputs that are an earlier run's outputs, held by a State.
  std::vector<std::string> state;
  // For the arena and the weights together. Weights are streamed as far as that needs, or as far as
  // they can be; a larger sum is no error.
  std::optional<Bytes> memory;
};

// The peak of live bytes that allowing more would reach, by a quick estimate.
struct FeatureEstimate {
  std::string features;
  Bytes peak_bytes = 0;
  Bytes folded_bytes = 0;
};

struct PlanResult {
  DeviceResolvedMemSchema schema;
  std::vector<std::string> warnings;
  std::vector<FeatureEstimate> estimates;  // For the largest profile of a plan without features.
  std::int64_t nodes_with_subgraphs = 0;   // Only stages plan the tensors inside those.
  // If the arena is over the budget: ranges, each of which alone would bring it within.
  std::vector<DimRange> would_fit;
  Bytes lowest_memory = 0;  // That could be kept, if `memory` was given.
};

// Deterministic: the same model and options give the same plan on any machine. The plan has been
// verified.
absl::StatusOr<PlanResult> plan_model(const std::string& model_path,
                                      const PlanOptions& options = {});

// OK if the plan is for this model, and no tensor is undersized or overwritten while it is needed.
absl::Status verify_plan(const std::string& model_path, const DeviceResolvedMemSchema& schema);

// The bytes of an ONNX file, borrowed for the call.
struct ModelInMemory {
  absl::string_view bytes;
  std::string external_data_folder;  // If empty, external data counts as absent.
};

absl::StatusOr<PlanResult> plan_model_in_memory(const ModelInMemory& model,
                                                const PlanOptions& options = {});
absl::Status verify_plan_in_memory(const ModelInMemory& model,
                                   const DeviceResolvedMemSchema& schema);

}  // namespace memplan
