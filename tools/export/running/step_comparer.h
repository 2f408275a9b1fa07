#pragma once

#include <optional>
#include <vector>

#include "runtime/execute/execution.h"

namespace memplan::running {

// What a tensor held, in few enough bytes to keep for every tensor of a model.
struct Digest {
  DatumType dtype = DatumType::kUndefined;
  std::vector<std::int64_t> shape;
  std::size_t hash = 0;
  bool operator==(const Digest&) const = default;
};
using Digests = std::vector<std::optional<Digest>>;  // By TensorId.

// Notes each tensor of an execution as it is written.
class StepRecorder final : public session::Observer {
 public:
  explicit StepRecorder(const session::RunTensors& tensors);

  absl::Status start() override;
  absl::Status after(std::size_t step, absl::Span<const session::TensorView> marked) override;

  Digests digests;

 private:
  const session::RunTensors& tensors_;
};

// Holds each tensor of an execution against those of a reference run: when it is written, before
// each read, and at the end. Bytes are poisoned as they die.
class StepComparer final : public session::Observer {
 public:
  // The tensors are in `pool`. With `has_state`, a state's inputs may be overwritten once read.
  StepComparer(const session::RunTensors& tensors, const DeviceMemoryPool& pool, Digests expected,
               bool has_state);

  absl::Status start() override;
  absl::Status after(std::size_t step, absl::Span<const session::TensorView> marked) override;

 private:
  absl::Status compare(TensorId id, const session::TensorView& view, const char* fault) const;
  absl::Status check_new(TensorId id, const session::TensorView& view);
  absl::Status check_pieces(std::size_t step) const;
  absl::Status prepare_for(std::size_t step) const;
  absl::Status check_end() const;
  absl::Status poison_workspace(std::size_t step) const;
  absl::Status poison_dead(std::size_t step) const;

  const session::RunTensors& tensors_;
  const session::ProfileProgram& own_;
  const DeviceMemoryPool& pool_;
  const Digests expected_;
  const bool has_state_;
  std::vector<bool> exists_;                    // By TensorId, as is the next.
  std::vector<std::vector<TensorId>> aliases_;  // Of each source: those that are ever read.
};

// NaN as a float, and -1 as an index.
absl::Status poison(const DeviceStream& stream, session::ByteRange bytes);

}  // namespace memplan::running
