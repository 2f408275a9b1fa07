#pragma once

#include <optional>
#include <vector>

#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

namespace memplan {

// What the attributes of a Scan say, from opset 9 on.
struct ScanLayout {
  struct Sweep {
    std::int64_t axis = 0;  // From the back if negative.
    bool is_reversed = false;

    // Nothing if a tensor of that rank has no such axis.
    std::optional<std::int64_t> axis_in(std::size_t rank) const {
      const std::int64_t own = axis < 0 ? axis + static_cast<std::int64_t>(rank) : axis;
      return own >= 0 && std::cmp_less(own, rank) ? std::optional(own) : std::nullopt;
    }
  };

  std::size_t carried = 0;  // The first inputs and outputs. The others have a sweep each.
  std::vector<Sweep> inputs;
  std::vector<Sweep> outputs;
};

absl::StatusOr<ScanLayout> scan_layout_of(const onnx::NodeProto& node);

// The same of a ConcatFromSequence.
struct Joining {
  std::int64_t axis = 0;  // Of the result.
  bool is_new_axis = false;
};

Joining joining_of(const onnx::NodeProto& node);

}  // namespace memplan
