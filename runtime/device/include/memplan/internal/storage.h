#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include <absl/status/status.h>

#include <memplan/device.h>

// Nothing in memplan::internal is part of the interface; it is here so that hot paths can inline.
namespace memplan::internal {

// Reference-counted device memory: an arena, a lease of one, or a block of a pool.
class Storage {
 public:
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  virtual Device device() const = 0;
  virtual absl::Status hold_until_done(Stream stream) = 0;
  virtual std::optional<Stream> pool_stream() const { return std::nullopt; }

 protected:
  ~Storage() = default;
  virtual void on_last_release() noexcept = 0;

 private:
  friend class StorageRef;
  std::atomic<std::int64_t> references_{0};
};

class StorageRef {
 public:
  StorageRef() = default;
  // The first reference.
  explicit StorageRef(Storage* storage) : storage_(storage) {
    storage->references_.store(1, std::memory_order_relaxed);
  }
  StorageRef(const StorageRef& other) : storage_(other.storage_) {
    if (storage_ != nullptr) storage_->references_.fetch_add(1, std::memory_order_relaxed);
  }
  StorageRef(StorageRef&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  StorageRef& operator=(StorageRef other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~StorageRef() {
    if (storage_ != nullptr &&
        (is_only() || storage_->references_.fetch_sub(1, std::memory_order_acq_rel) == 1))
      storage_->on_last_release();
  }

  Storage* get() const { return storage_; }
  bool is_only() const { return storage_->references_.load(std::memory_order_acquire) == 1; }

 private:
  Storage* storage_ = nullptr;
};

}  // namespace memplan::internal
