// What the planner, the runtime and the reports share of a plan's streamed weights.
#pragma once

#include <algorithm>

#include <memplan/schema.h>

#include "schema/plan/arithmetic.h"

namespace memplan {

// Such a constant is written into its graph, and always stays.
inline constexpr Bytes kLargestSmallConstant = Bytes{16} << 10;

// Of the window, and of each weight in it.
inline Bytes window_alignment(const DeviceResolvedMemSchema& schema) {
  return std::max(schema.alignment, kElementAlignment);
}

// Initializers and the outputs of Constant nodes, in the profile or its stages. Each counts once.
struct WeightBytes {
  Bytes all = 0;
  Bytes streamed = 0;  // Those that pass through the window.
  Bytes gathered = 0;  // Tables of which a run reads only some rows.

  Bytes resident() const { return all - streamed - gathered; }
};
WeightBytes weight_bytes_of(const DeviceResolvedMemSchema& schema, const Profile& profile);

// The weights that stay, folded ones included, and the window.
Bytes held_for_weights(const DeviceResolvedMemSchema& plan);
// Those, and the rest of the arena. It is what a limit on memory is for.
Bytes arena_and_weights(const DeviceResolvedMemSchema& plan);

// Null if the tensor is not streamed.
const StreamedWeight* find_streamed(const Profile& profile, TensorId tensor);

absl::Status validate_streaming(const DeviceResolvedMemSchema& schema, const Profile& profile);

}  // namespace memplan
