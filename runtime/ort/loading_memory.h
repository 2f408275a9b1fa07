#pragma once

#include <functional>
#include <map>

#include "runtime/ort/kernel_allocator.h"
#include "runtime/weights/weight_file.h"

namespace memplan::session {

// What ONNX Runtime allocates while it makes sessions, on the thread that made this.
class LoadingMemory final : public KernelMemory {
 public:
  using Allocate = std::function<absl::StatusOr<DeviceTensor>(Bytes, bool is_lasting)>;

  // Loading reads every weight to prepack it. If there are `passing` files, their pages are let go
  // behind it, and so are those of the prepacked forms.
  LoadingMemory(const Device& device, Allocate allocate,
                std::vector<std::shared_ptr<WeightFile>> passing)
      : KernelMemory(device), allocate_(std::move(allocate)), passing_(std::move(passing)) {}

  // The blocks that have not been freed, such as private copies of weights.
  const std::map<const void*, Bytes>& kept() const { return kept_; }
  Bytes kept_bytes() const;

 private:
  absl::StatusOr<DeviceTensor> allocate(Bytes bytes, bool is_lasting) override;
  bool take_back(const void* block) override;

  const Allocate allocate_;
  const std::vector<std::shared_ptr<WeightFile>> passing_;
  std::map<const void*, Bytes> kept_;
  std::map<const void*, Bytes> resident_;  // Those of them since the last letting go.
  Bytes since_letting_go_ = 0;
};

// Unmaps what is spilled of those blocks. What is private stays, unless the host has swap.
void page_out(const std::map<const void*, Bytes>& blocks);

}  // namespace memplan::session
