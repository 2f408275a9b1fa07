#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/bill.h>
#include <memplan/schema.h>

#include "schema/compiled/stored_file.h"

// What a compiled folder holds, and how a Session is to run it.
namespace memplan {

inline constexpr const char* kManifestName = "manifest";
inline constexpr std::uint32_t kFolderFormatVersion = 2;

// What ONNX Runtime was seen to make of one profile's bound graph. It only saves the time of asking
// again, and is ignored unless `key` is that of the graph and the library at hand.
struct Confirmation {
  std::uint64_t key = 0;
  bool keeps_graph_as_given = false;
  std::vector<TensorId> refused;
  std::vector<TensorId> unmarkable;
  std::string nodes;  // A GraphProto, with the nodes in the order in which they run.
};

// One graph that computes the model.
struct Variant {
  StoredFile model;
  StoredFile plan;
  std::vector<Confirmation> confirmations;  // By profile, and by stage within one.
  bool is_split = false;
};

// The inputs whose rows are independent. They have `dim` as their first axis, as all outputs do.
struct Rows {
  std::string dim;
  std::vector<std::string> inputs;  // Empty if a request must run whole.
  std::int64_t most = 0;
};

// The inputs that a long prompt is cut along, on axis 1. A piece has the start of the mask.
struct Prompt {
  std::vector<std::string> inputs;  // Empty if a prompt must run whole.
  std::string mask;
  std::int64_t tokens_at_once = 0;
};

// Ranges that reach far beyond the request that the bill is for, so that each request takes an
// arena of its own size.
struct OpenRanges {
  Bytes most_row_bytes = 0;  // That a row may need, if no split graph takes it.
};

struct Manifest {
  bool is_for_cuda = false;
  int onnxruntime_release = 0;
  std::int64_t block_channels = 0;  // Of ONNX Runtime's blocked layout; 0 if no graph has it.
  int threads = 0;
  StoredFile weights;
  std::vector<Variant> variants;  // A request runs on the first that fits the arena.
  Rows rows;
  MemoryBill bill;
  std::optional<OpenRanges> open_ranges = std::nullopt;  // Set if the ranges were found.
  Prompt prompt = {};
  bool wants_exact_products = false;  // It was compiled with session.x64quantprecision.
  // It has signed 8-bit weights, which that entry has not had rewritten.
  bool keeps_signed_weights = false;
  int lanes = 1;  // That the bill's arena is for.
};

std::string serialize_manifest(const Manifest& manifest);
absl::StatusOr<Manifest> load_manifest(const std::string& folder);
absl::StatusOr<DeviceResolvedMemSchema> load_plan_of(const std::string& folder,
                                                     const Variant& variant);

}  // namespace memplan
