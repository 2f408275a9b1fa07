#pragma once

#include <string>
#include <vector>

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memplan/schema.h>

namespace memplan {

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
  std::int64_t nodes_with_subgraphs = 0;   // Tensors inside those are not planned.
};

// Deterministic: the same model and options give the same plan on any machine.
absl::StatusOr<PlanResult> plan_model(const std::string& model_path,
                                      const PlanOptions& options = {});

// OK if the plan is for this model, and no tensor is undersized or overwritten while it is needed.
absl::Status verify_plan(const std::string& model_path, const DeviceResolvedMemSchema& schema);

}  // namespace memplan
