#pragma once

#include <list>
#include <optional>
#include <vector>

#include "runtime/execute/run_tensors.h"

namespace memplan::session {

// The CUDA graphs of the requests that came last. A graph repeats addresses and kernel arguments,
// so it serves only requests with the same sizes, lease, weights and state. Not thread-safe.
class GraphCache {
 public:
  using Numbers = std::vector<std::int64_t>;
  struct Key {
    Numbers sizes;  // With the profile.
    Numbers addresses;

    bool operator==(const Key&) const = default;
  };
  struct Entry {
    Buffers buffers;  // Its inputs and outputs.
    std::optional<DeviceGraph> graph;
    bool is_refused = false;  // Capturing it has failed.
  };

  // Null the first time. That request runs as usual, so that libraries can choose and load their
  // kernels, and a size that never repeats costs nothing.
  Entry* find(const Key& key);
  // Before ONNX Runtime runs those sizes, when its kernels remember only so many. Drops the graphs
  // of the sizes that they will forget, once their replays have ended.
  absl::Status note_run(const Numbers& sizes, std::size_t sizes_remembered,
                        const DeviceStream& stream);

 private:
  std::list<Numbers> sizes_run_;  // All have the latest first.
  std::list<Key> seen_once_;
  std::list<std::pair<Key, Entry>> entries_;
};

}  // namespace memplan::session
