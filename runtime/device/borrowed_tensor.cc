#include <memplan/device_tensor.h>

namespace memplan {
namespace {

class BorrowedStorage final : public internal::Storage {
 public:
  explicit BorrowedStorage(const Device& device) : device_(device) {}

  Device device() const override { return device_; }
  absl::Status hold_until_done(Stream /*stream*/) override { return absl::OkStatus(); }

 private:
  ~BorrowedStorage() = default;
  void on_last_release() noexcept override { delete this; }

  Device device_;
};

}  // namespace

DeviceTensor DeviceTensor::borrow(const Device& device, void* data, Bytes bytes) {
  return {
      internal::StorageRef(new BorrowedStorage(device)), data, DatumType::kUint8, {bytes}, bytes};
}

}  // namespace memplan
