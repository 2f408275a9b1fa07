#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <memplan/device_tensor.h>
#include <memplan/resolve.h>

namespace memplan {

struct StateOptions {
  std::optional<Device> device;  // By default the current CUDA device.
  std::optional<MemoryBudget> budget;
};

struct TokenRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

// What an engine knows of how one run writes a cache.
struct CacheUse {
  TensorId output = kNoTensor;
  // The kernel adds a growing cache's tokens in place, and takes its length from elsewhere. The
  // run's input and output are then one tensor, with room for at least the output's tokens.
  bool is_appended = false;
  // How far a full-length cache will have been written. The host is charged only that far.
  std::optional<std::int64_t> tokens = std::nullopt;
  // The output is made elsewhere, as stages make it, and is given to StateRun::copy_in(). Either
  // all of a run's outputs are, or none.
  bool is_copied = false;
  // The output starts with the input's tokens, as a Concat's does, and the engine will call
  // StateRun::mark_written() for it. A run that is dropped then needs no copy of the input.
  bool is_extended = false;
  // The tokens that the kernel may write in place: for each index of the first axis, or one range
  // for all. By default those are the new ones of a cache that is appended to, and otherwise all.
  std::vector<TokenRange> written = {};
};

// A copy of one of a state's tensors, on the host.
struct StateArray {
  std::string name;  // The input's.
  DeviceTensor tensor;
};

// Borrowed memory, dense and row-major, on the host or on the device of whatever takes it.
struct NamedTensor {
  std::string name;
  DatumType dtype = DatumType::kUndefined;
  std::vector<std::int64_t> shape;
  const void* data = nullptr;
};

namespace internal {
class StateSlots;
}

// One run's use of a State. Dropped without commit(), it leaves the state as it was. A run that may
// overwrite what the state held needs back_up() for that, or the state is unusable until reset.
class StateRun {
 public:
  StateRun(StateRun&&) noexcept = default;
  StateRun& operator=(StateRun&&) = delete;
  ~StateRun();

  // The input or the output of a pair, at the run's shape. The plan's order must be followed: an
  // output may have the bytes of an input that has been read for the last time.
  absl::StatusOr<DeviceTensor> tensor(TensorId tensor) const;
  // Before any kernel runs, copies what the run may overwrite, if there is any such thing.
  // `allocate` gives memory for use on the run's stream, which is held until the run ends.
  absl::Status back_up(absl::FunctionRef<absl::StatusOr<DeviceTensor>(Bytes)> allocate) const;
  // For the outputs that are extended, in the order in which their kernels have been queued.
  absl::Status mark_written(TensorId output) const;
  // For an output whose length the data decides, and which until then has its bound's.
  absl::Status set_length(TensorId output, std::int64_t tokens) const;
  // The outputs of a run that copies them, in the order of State::input_names(), on the host or on
  // the state's device. A pair that `keeps_when_empty` stays as it is if its output is empty.
  absl::Status copy_in(absl::Span<const NamedTensor> outputs) const;
  // Makes the outputs the next run's inputs. Nothing is copied.
  absl::Status commit();

 private:
  friend class State;
  explicit StateRun(std::shared_ptr<internal::StateSlots> slots) : slots_(std::move(slots)) {}
  std::shared_ptr<internal::StateSlots> slots_;
};

// One conversation's caches or recurrent state: the pairs of a plan made with `--state`, apart from
// any arena. It takes memory as it grows. It starts as the model's defaults. Without one, it starts
// empty along the axis that it grows on, and otherwise as zeros.
//
// It is thread-safe, but serves one run at a time. Objects that C++ has copied share one state. On
// CUDA, order each run's work after that of the one before; the other functions wait for it. A
// function that fails leaves the state as it was.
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
  // `plan` is resolved at the run's sizes. ResourceExhausted if the state cannot grow.
  absl::StatusOr<StateRun> begin_run(const ResolvedPlan& plan, Stream stream = nullptr,
                                     absl::Span<const CacheUse> uses = {}) const;

  // A view of what the next run will read as that input, until the state next changes. There is
  // none before the first run.
  absl::StatusOr<DeviceTensor> tensor(absl::string_view input) const;
  // Copies of all of those.
  absl::StatusOr<std::vector<StateArray>> arrays() const;
  // Replaces the contents with copies of these: one for each input, or none for a new state. Those
  // on a GPU are read after the work that is on the default stream.
  absl::Status load(absl::Span<const NamedTensor> arrays) const;
  absl::Status load(absl::Span<const StateArray> arrays) const;

  // Another conversation that has been the same so far, under the same budget.
  absl::StatusOr<State> copy() const;
  // Keeps the first `tokens`.
  absl::Status truncate(std::int64_t tokens) const;
  // Row i of the batch becomes what row `rows[i]` was. Without `axis`, it is an error if the plan
  // leaves any doubt which axis is the batch.
  absl::Status reorder(absl::Span<const std::int64_t> rows,
                       std::optional<int> axis = std::nullopt) const;
  absl::Status reset() const;

  const std::vector<std::string>& input_names() const;  // In the order of arrays().
  Bytes bytes() const;  // What it holds now, as the budget counts it.
  Device device() const;

 private:
  explicit State(std::shared_ptr<internal::StateSlots> slots) : slots_(std::move(slots)) {}
  std::shared_ptr<internal::StateSlots> slots_;
};

}  // namespace memplan
