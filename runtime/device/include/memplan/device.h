#pragma once

#include <memory>
#include <optional>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <memplan/datum_type.h>

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's name.

namespace memplan {

// The same type as cudaStream_t. The host device ignores it.
using Stream = CUstream_st*;

namespace internal {
class Backend;
class Budget;
}  // namespace internal

// Where memory comes from. Cheap to copy.
class Device {
 public:
  static Device host();
  // The calling thread's current device unless `ordinal` is given. Unavailable without a GPU.
  static absl::StatusOr<Device> cuda(std::optional<int> ordinal = std::nullopt);
  static absl::StatusOr<Device> named(absl::string_view name);  // "cpu", "cuda" or "cuda:1"

  bool is_cuda() const;
  int ordinal() const;       // 0 for the host.
  std::string name() const;  // "host", "cuda:0"
  // Whether its kernels read that address as their own memory. That of another GPU is an error.
  absl::StatusOr<bool> owns(const void* address) const;
  // For streams that are not memplan's. Neither stream of order_after() may be capturing.
  absl::StatusOr<bool> is_capturing(Stream stream) const;
  absl::Status order_after(Stream later, Stream earlier) const;
  // For a library that launches kernels on the thread's current device. That is restored
  // afterwards.
  absl::Status while_current(absl::FunctionRef<absl::Status()> work) const;
  absl::Status synchronize() const;  // Waits for all work on the device.
  bool operator==(const Device&) const = default;

  // For the runtime's own layers, which alone have the type.
  explicit Device(internal::Backend* backend) : backend_(backend) {}
  internal::Backend* backend() const { return backend_; }

 private:
  internal::Backend* backend_;
};

// A hard limit on the device memory that any number of arenas and pools hold together, cached
// memory included. Copies share the limit. Thread-safe.
class MemoryBudget {
 public:
  // With `covers_weights`, the weights of sessions count too, and idle sessions give way to others.
  explicit MemoryBudget(Bytes limit_bytes, bool covers_weights = false);
  Bytes limit_bytes() const;
  Bytes held_bytes() const;
  bool covers_weights() const;
  bool operator==(const MemoryBudget&) const = default;  // Whether one is a copy of the other.

  // For the runtime's own layers, which alone have the type.
  explicit MemoryBudget(std::shared_ptr<internal::Budget> account) : budget_(std::move(account)) {}
  const std::shared_ptr<internal::Budget>& account() const { return budget_; }

 private:
  std::shared_ptr<internal::Budget> budget_;
};

}  // namespace memplan
