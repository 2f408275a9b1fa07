#include <memplan/device_tensor.h>

namespace memplan {
namespace {

class WatchedStorage final : public internal::Storage {
 public:
  WatchedStorage(internal::StorageRef inner, std::function<void()> notify)
      : inner_(std::move(inner)), notify_(std::move(notify)) {}

  Device device() const override { return inner_.get()->device(); }
  absl::Status hold_until_done(Stream stream) override {
    return inner_.get()->hold_until_done(stream);
  }
  std::optional<Stream> pool_stream() const override { return inner_.get()->pool_stream(); }

 private:
  ~WatchedStorage() = default;
  void on_last_release() noexcept override {
    inner_ = {};
    notify_();
    delete this;
  }

  internal::StorageRef inner_;
  std::function<void()> notify_;
};

}  // namespace

DeviceTensor DeviceTensor::watched(std::function<void()> notify) const {
  return {internal::StorageRef(new WatchedStorage(storage_, std::move(notify))), data_, dtype_,
          shape_, bytes_};
}

}  // namespace memplan
