#pragma once

#include <memplan/arena_set.h>
#include <memplan/session_value.h>

namespace memplan::session {

// What is done to values between stages. A tensor of numbers may be on the host or on the device.
// One without an owner is the request's, and lasts as long as that.
class StageValues {
 public:
  StageValues(const ArenaSet& arenas, const DeviceStream& stream, WaitLimit limit)
      : arenas_(arenas), stream_(stream), limit_(std::move(limit)) {}

  // The one element of a condition or a trip count. On CUDA, this waits if it is on the GPU.
  absl::StatusOr<std::int64_t> read_number(const SessionValue& value, DatumType dtype) const;
  // On the host, as integers of that type.
  static absl::StatusOr<SessionValue> write_numbers(DatumType dtype, ShapeView shape,
                                                    absl::Span<const std::int64_t> numbers);

  // Element `index` along the axis. It is a view if all the axes before that are of size 1.
  absl::StatusOr<SessionValue> slice(const SessionValue& whole, std::size_t axis,
                                     std::int64_t index) const;
  // Along `axis` of the result, which may count from the back. There must be a part.
  absl::StatusOr<SessionValue> join(absl::Span<const SessionValue> parts, std::int64_t axis,
                                    bool is_new_axis) const;
  // What joining no parts gives: 0 on that axis, and on each that varies.
  absl::StatusOr<SessionValue> join_none(const StageValue& value, std::int64_t axis) const;

  absl::Status copy(const SessionValue& from, const DeviceTensor& to) const;
  absl::StatusOr<SessionValue> copy_on_device(const SessionValue& tensor) const;
  absl::StatusOr<SessionValue> copy_on_host(SessionValue value) const;  // With its members.
  absl::StatusOr<bool> is_on_gpu(const SessionValue& value) const;

 private:
  const ArenaSet& arenas_;
  const DeviceStream& stream_;
  WaitLimit limit_;
};

}  // namespace memplan::session
