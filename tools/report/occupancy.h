#pragma once

#include <string>
#include <vector>

#include <memplan/schema.h>

namespace memplan::report {

// A range of the arena that is held over some steps, by one workspace or by tensors that share it.
struct Region {
  Bytes offset = 0;
  Bytes bytes = 0;  // Padded.
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  std::vector<TensorId> tensors;  // Empty for a workspace.
};

// Who holds the bytes at a step.
struct Holder {
  std::string name;
  std::string detail;  // "float32[1, 64] from Relu"
  Bytes bytes = 0;
  std::size_t region = 0;
};

struct Occupancy {
  std::vector<Region> regions;
  std::vector<Bytes> live_bytes;  // By step.
  std::int64_t peak_step = 0;
  std::vector<Holder> at_peak;  // Largest first.
};

Occupancy occupancy_of(const DeviceResolvedMemSchema& schema, const Profile& profile);

// "float32[1, 64]"
std::string describe_type(const TensorSlot& slot);

// The causes of dynamic tensors in order of appearance, each with the tensors that it affects.
std::vector<std::pair<std::string, std::vector<TensorId>>> dynamic_by_cause(const Profile& profile);

}  // namespace memplan::report
