// Fetches only the rows of a table that a request names.
#pragma once

#include "runtime/execute/run_tensors.h"

namespace memplan::session {

// For a table that ONNX Runtime reads where it is mapped. It is right also if this misses a row.
absl::Status map_rows(const RunTensors& tensors, const WeightUse& table);

// What a lookup is given in place of its tables and its indices. Each table keeps its shape, but
// only its first rows exist, and the indices name those.
struct GatheredRows {
  std::vector<DeviceTensor> tables;  // Empty for one that the request has replaced.
  DeviceTensor indices;
  Bytes bytes = 0;
};
// They are uploaded on the weights' stream.
absl::Status gather_rows(const RunTensors& tensors, const FedLookup& lookup,
                         GatheredRows& gathered);

}  // namespace memplan::session
