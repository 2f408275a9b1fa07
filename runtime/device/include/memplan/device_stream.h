#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <stop_token>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <memplan/device.h>

namespace memplan {

// When to give up waiting: with DeadlineExceeded, or with Cancelled.
struct WaitLimit {
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
  std::stop_token stop = {};

  bool is_set() const {
    return stop.stop_possible() || deadline != std::chrono::steady_clock::time_point::max();
  }
  absl::Status check() const;  // OK until it is reached.
};

namespace internal {
class CapturedGraph;
class Fence;
}  // namespace internal

// A point in a stream's work. One that no stream has marked has always passed.
class DeviceEvent {
 private:
  friend class DeviceStream;

  std::shared_ptr<internal::Fence> fence_;
};

// Work that was captured on a stream. Copies share it.
class DeviceGraph {
 private:
  friend class DeviceStream;
  DeviceGraph() = default;
  std::shared_ptr<internal::CapturedGraph> graph_;
};

// A queue of work on a device, with which an engine is written once for the host and for CUDA. The
// host does each piece of work at once. Copies share the stream.
class DeviceStream {
 public:
  // On CUDA it does not wait for the default stream.
  static absl::StatusOr<DeviceStream> create(const Device& device);

  const Device& device() const { return device_; }
  Stream handle() const { return handle_.get(); }

  // Within the device, or between it and the host. Host memory has been read or written when this
  // returns.
  absl::Status copy(void* to, const void* from, Bytes bytes) const;
  // From pageable memory of the host, through 16 MiB of pinned memory that the GPU's streams share.
  // It waits for the stream only while those are full.
  absl::Status upload(void* to, const void* from, Bytes bytes) const;
  absl::Status fill(void* to, std::uint8_t value, Bytes bytes) const;

  // Work that is queued from now on comes after that now on the other stream.
  absl::Status follow(Stream earlier) const;
  absl::Status precede(Stream later) const;
  DeviceEvent mark() const;                               // After the work that has been queued.
  absl::Status wait_for(const DeviceEvent& event) const;  // The stream waits, and not the caller.
  absl::Status synchronize(const WaitLimit& limit = {}) const;

  // Records the work that `queue_work` queues on this thread, and runs none of it. It is refused if
  // it involves the host, whose memory a replay would read long after it has changed.
  absl::StatusOr<DeviceGraph> capture(absl::FunctionRef<absl::Status()> queue_work) const;
  absl::Status launch(const DeviceGraph& graph) const;

 private:
  explicit DeviceStream(const Device& device) : device_(device) {}

  Device device_;
  std::shared_ptr<CUstream_st> handle_;
};

}  // namespace memplan
