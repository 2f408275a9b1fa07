#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/device_tensor.h>
#include <memplan/resolve.h>

namespace memplan {

struct StateOptions {
  std::optional<Device> device;  // By default the current CUDA device.
  std::optional<MemoryBudget> budget;
};

namespace internal {
class StateSlots;
}

// One run's use of a State. Dropped without commit(), it leaves the state unusable until reset.
class StateRun {
 public:
  StateRun(StateRun&&) noexcept = default;
  StateRun& operator=(StateRun&&) = delete;
  ~StateRun();

  // The input or the output of a pair, at the run's shape. The plan's order must be followed: an
  // output may have the bytes of an input that has been read for the last time.
  absl::StatusOr<DeviceTensor> tensor(TensorId tensor) const;
  // Makes the outputs the next run's inputs. Nothing is copied.
  absl::Status commit();

 private:
  friend class State;
  explicit StateRun(std::shared_ptr<internal::StateSlots> slots) : slots_(std::move(slots)) {}
  std::shared_ptr<internal::StateSlots> slots_;
};

// One conversation's caches or recurrent state: the pairs of a plan made with `--state`, in one
// allocation apart from any arena. It starts as the model's defaults. Without one, it starts empty
// along the axis that it grows on, and otherwise as zeros. Thread-safe, and copies share it, but it
// serves one run at a time. On CUDA, order each run's work after that of the one before.
class State {
 public:
  static absl::StatusOr<State> create(const DeviceResolvedMemSchema& schema,
                                      const StateOptions& options = {});

  // The named dims that the state decides for the next run, such as `past`. An error if it is
  // full or unusable. The names last as long as the state.
  absl::StatusOr<std::vector<DimSize>> dims() const;
  // What the next run of `schema` reads: each input of a pair and its shape, with kUnknownDim for
  // what that run may choose.
  using InputShapes = std::vector<std::pair<TensorId, absl::InlinedVector<std::int64_t, 8>>>;
  absl::StatusOr<InputShapes> input_shapes(const DeviceResolvedMemSchema& schema) const;
  // `plan` is resolved at the run's sizes. If this fails, the state is unchanged.
  absl::StatusOr<StateRun> begin_run(const ResolvedPlan& plan, Stream stream = nullptr) const;

  // A view of what the next run will read as that input; the run may overwrite it. There is none
  // before the first run.
  absl::StatusOr<DeviceTensor> tensor(absl::string_view input) const;
  absl::Status reset() const;
  Bytes bytes() const;
  Device device() const;

 private:
  State() = default;
  std::shared_ptr<internal::StateSlots> slots_;
};

}  // namespace memplan
