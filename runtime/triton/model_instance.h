#pragma once

#include "runtime/triton/exchange.h"
#include "runtime/triton/sequence_states.h"

namespace memplan::triton {

// It holds no weights and no arena, so it is little more than one of Triton's threads.
class ModelInstance {
 public:
  ModelInstance(Instance* own, std::shared_ptr<const ModelConfig> config,
                std::shared_ptr<Engine> engine, const Device& device);

  // Answers each request, and releases it.
  void execute(absl::Span<Request* const> requests);

 private:
  using Batch = std::vector<Exchange*>;
  struct Times {
    std::uint64_t started = 0;
    std::uint64_t run_started = 0;
    std::uint64_t run_ended = 0;
  };

  void serve_in_batches(std::list<Exchange>& exchanges);
  void serve_in_sequences(std::list<Exchange>& exchanges);
  void serve(const Batch& batch, const std::optional<State>& state = std::nullopt);
  absl::Status run(const Batch& batch, const std::optional<State>& state, Times& times);
  void finish(const Batch& batch, const Times& times);

  Instance* const instance_;
  const std::shared_ptr<const ModelConfig> config_;
  const std::shared_ptr<Engine> engine_;
  const Device device_;
  Copier copier_;
  std::optional<SequenceStates> sequences_;
};

}  // namespace memplan::triton
