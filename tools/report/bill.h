#pragma once

#include <cstdint>

#include "schema/plan/streaming.h"

namespace memplan::report {

// What a run needs beside the arena.
struct Bill {
  WeightBytes weights;
  Bytes external_bytes = 0;  // The caller's inputs and outputs, at their largest.
  Bytes state_bytes = 0;     // Of one State.
  Bytes state_bytes_per_token = 0;
  std::int64_t dynamic_tensors = 0;
};

Bill bill_of(const DeviceResolvedMemSchema& schema, const Profile& profile);

// Rounded up, so that the text can be given as a limit.
std::string limit_text(Bytes bytes);
std::string streaming_text(const WeightBytes& weights, Bytes window_bytes);

}  // namespace memplan::report
