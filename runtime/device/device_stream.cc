#include <memplan/device_stream.h>

#include <thread>

#include "runtime/device/backend.h"
#include "schema/base/errors.h"

namespace memplan {

absl::Status WaitLimit::check() const {
  if (stop.stop_requested()) return absl::CancelledError("it was cancelled");
  if (is_set() && std::chrono::steady_clock::now() >= deadline)
    return absl::DeadlineExceededError("the timeout has passed");
  return absl::OkStatus();
}

absl::StatusOr<DeviceStream> DeviceStream::create(const Device& device) {
  return without_exceptions([&]() -> absl::StatusOr<DeviceStream> {
    DeviceStream stream(device);
    MEMPLAN_ASSIGN_OR_RETURN(stream.handle_, device.backend()->create_stream());
    return stream;
  });
}

absl::Status DeviceStream::copy(void* to, const void* from, Bytes bytes) const {
  if (bytes <= 0 || to == from) return absl::OkStatus();
  return device_.backend()->copy(to, from, bytes, handle());
}

absl::Status DeviceStream::upload(void* to, const void* from, Bytes bytes) const {
  if (bytes <= 0) return absl::OkStatus();
  return device_.backend()->upload(static_cast<std::byte*>(to), static_cast<const std::byte*>(from),
                                   bytes, handle());
}

DeviceEvent DeviceStream::mark() const {
  DeviceEvent event;
  event.fence_ = device_.backend()->mark(handle(), std::nullopt).fence;
  return event;
}

absl::Status DeviceStream::wait_for(const DeviceEvent& event) const {
  return event.fence_ != nullptr ? event.fence_->hold_up(handle()) : absl::OkStatus();
}

absl::Status DeviceStream::fill(void* to, std::uint8_t value, Bytes bytes) const {
  return bytes <= 0 ? absl::OkStatus() : device_.backend()->fill(to, value, bytes, handle());
}

absl::Status DeviceStream::follow(Stream earlier) const {
  return device_.order_after(handle(), earlier);
}

absl::Status DeviceStream::precede(Stream later) const {
  return device_.order_after(later, handle());
}

// CUDA has no wait that can be interrupted, so one with a limit polls.
absl::Status DeviceStream::synchronize(const WaitLimit& limit) const {
  internal::Backend& backend = *device_.backend();
  if (!limit.is_set()) return backend.synchronize(handle());
  while (true) {
    MEMPLAN_ASSIGN_OR_RETURN(const bool is_idle, backend.is_idle(handle()));
    if (is_idle) return absl::OkStatus();
    MEMPLAN_RETURN_IF_ERROR(limit.check());
    std::this_thread::sleep_for(internal::kPollInterval);
  }
}

absl::StatusOr<DeviceGraph> DeviceStream::capture(
    absl::FunctionRef<absl::Status()> queue_work) const {
  return without_exceptions([&]() -> absl::StatusOr<DeviceGraph> {
    DeviceGraph graph;
    MEMPLAN_ASSIGN_OR_RETURN(graph.graph_, device_.backend()->capture(handle(), [&] {
      return without_exceptions(queue_work);
    }));
    return graph;
  });
}

absl::Status DeviceStream::launch(const DeviceGraph& graph) const {
  return graph.graph_->launch(handle());
}

}  // namespace memplan
