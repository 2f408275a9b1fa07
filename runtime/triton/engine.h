#pragma once

#include "runtime/serving/served_model.h"
#include "runtime/triton/metrics.h"
#include "runtime/triton/model_config.h"

namespace memplan::triton {

// A model on one device, for all of its instances there. Thread-safe.
class Engine {
 public:
  // It returns once the model has a plan, or is known to get none.
  static absl::StatusOr<std::shared_ptr<Engine>> open(const ModelConfig& config,
                                                      const InferenceOptions& options,
                                                      const MetricFamilies& families,
                                                      const Metrics::Labels& labels);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  absl::StatusOr<std::vector<SessionValue>> run(absl::Span<const NamedValue> inputs,
                                                const RunOptions& options);
  absl::StatusOr<State> new_state() const;
  // Whether a plan has proved that the input's rows are independent, as joined requests must be.
  bool keeps_rows_apart(const std::string& input) const;

 private:
  Engine() = default;
  void report();

  // It has one of these two.
  std::shared_ptr<serving::ServedModel> model_;
  session::Core compiled_;
  std::optional<Metrics> metrics_;
};

}  // namespace memplan::triton
