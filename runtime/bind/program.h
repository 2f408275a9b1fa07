#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "runtime/bind/cache_writers.h"
#include "runtime/bind/open_sessions.h"
#include "runtime/bind/weight_steps.h"
#include "runtime/ort/ort_values.h"
#include "runtime/weights/weight_file.h"
#include "schema/compiled/manifest.h"

namespace memplan::session {

// Whether a step's kernels get scratch in the arena.
enum class Lending : std::uint8_t { kNever, kOnceSeenToReturnIt, kAlways };

// How one profile of a plan runs. Only `lending` and `woken_for` change once it is made.
struct ProfileProgram {
  const DeviceResolvedMemSchema* schema = nullptr;
  const Profile* profile = nullptr;
  Bindings bindings;
  GraphInterface interface;
  std::vector<Step> steps;
  std::shared_ptr<const PlainSession> session;  // Profiles with the same graph share one.

  std::vector<TensorId> to_place;  // Written, alias and computed tensors, each after its source.
  std::vector<bool> needs_device;  // By TensorId: whether a kernel reads it, or its alias, on CUDA.
  std::vector<bool> has_aliases;   // Likewise: whether another tensor counts on its address.
  CacheWriters cache_writers;
  WeightSteps weights;
  // The WeightSet's generation under which a run has last fetched all its resident weights.
  std::unique_ptr<std::atomic<std::int64_t>> woken_for =
      std::make_unique<std::atomic<std::int64_t>>(-1);
  std::int64_t kernel_calls = 0;
  std::int64_t unbound_tensors = 0;
  bool can_be_captured = false;
  std::size_t sizes_remembered = 0;  // By all of its kernels, as kernel_facts.h has it.
  mutable std::vector<std::atomic<Lending>> lending;  // By step.
};

// What a compiled folder knows of the graphs of its profiles, or of their stages.
struct ConfirmationCache {
  absl::Span<const Confirmation> stored = {};
  std::vector<Confirmation>* renewed = nullptr;  // If set, they are all made anew, and put there.
};

struct ProgramOptions {
  std::vector<bool> is_replaceable;  // By TensorId: initializers that a request may give.
  bool rounds_float16 = false;       // As in BindingRules.
  // For a plan of one profile, in place of what its formulas guarantee.
  const std::vector<TensorGuarantee>* guarantees = nullptr;
};

struct ProgramSource {
  Provider provider;
  Constants* constants = nullptr;
  // The plan of the constants' model, or one with the same tensors and nodes. It must outlive the
  // program.
  const DeviceResolvedMemSchema* plan = nullptr;
  ProgramOptions options;
};

// A model's ONNX Runtime sessions, with its plan's order and placements confirmed. Thread-safe.
class Program {
 public:
  // One for each source, such as the stages of a model. They hold each weight once between them.
  static absl::StatusOr<std::vector<std::unique_ptr<Program>>> create(
      absl::Span<const ProgramSource> sources, const ConfirmationCache& confirmations = {},
      const WeightOptions& weights = {});

  const Provider& provider() const { return provider_; }
  const std::vector<ProfileProgram>& profiles() const { return profiles_; }
  // Those that ONNX Runtime reads where they are mapped.
  const std::vector<std::shared_ptr<WeightFile>>& files() const { return files_; }
  WeightSet& weights() const { return *weights_; }  // All that were made together share it.

  // Set for good if a kernel has held on to scratch in the arena, which other tensors overwrite.
  mutable std::atomic<bool> is_spoiled = false;

 private:
  explicit Program(Provider provider) : provider_(std::move(provider)) {}

  // In this order, since the sessions use what is above them.
  Provider provider_;
  std::vector<std::shared_ptr<WeightFile>> files_;
  std::shared_ptr<const void> shared_weights_;
  std::vector<ProfileProgram> profiles_;
  std::shared_ptr<WeightSet> weights_;
};

}  // namespace memplan::session
