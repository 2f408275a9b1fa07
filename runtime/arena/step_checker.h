#pragma once

#include <mutex>
#include <string>
#include <vector>

#include <memplan/schema.h>

#include "runtime/device/backend.h"

namespace memplan::internal {

// Checked mode for one arena. It catches an overrun by comparing the bytes that follow each of a
// step's outputs before and after the step.
class StepChecker {
 public:
  // Arenas are made this much larger, so that the last tensor has a guard too.
  static constexpr Bytes kGuardBytes = 256;

  StepChecker(Backend* backend, absl::Span<std::byte> arena) : backend_(backend), arena_(arena) {}

  absl::Status begin_step(const DeviceResolvedMemSchema& schema, const Profile& profile,
                          NodeId node, Stream stream);
  absl::Status end_run(const DeviceResolvedMemSchema& schema, const Profile& profile,
                       Stream stream);
  absl::Status on_tensor(const DeviceResolvedMemSchema& schema, const Profile& profile,
                         TensorId tensor, Bytes bytes);
  absl::Status on_workspace(const DeviceResolvedMemSchema& schema, const Profile& profile,
                            NodeId node);

 private:
  struct Guard {
    std::string owner;
    Bytes owner_offset = 0;
    Bytes offset = 0;
    std::vector<std::uint8_t> contents;
  };

  absl::Status add_guard(const DeviceResolvedMemSchema& schema, const Profile& profile,
                         TensorId tensor, Bytes offset, Bytes bytes, std::string owner);
  absl::Status check_guards();

  Backend* backend_;
  absl::Span<std::byte> arena_;
  std::mutex mutex_;
  std::int64_t step_ = -1;  // -1 between runs.
  Stream stream_ = nullptr;
  std::string step_name_;
  std::vector<Guard> guards_;
};

}  // namespace memplan::internal
