#pragma once

#include "runtime/bind/confirm_order.h"
#include "runtime/weights/file_mappings.h"

namespace memplan::session {

// A large weight as one graph reads it, in the steps that ONNX Runtime really runs.
struct WeightUse {
  TensorId tensor = kNoTensor;
  std::size_t fetch_step = 0;
  StepRange reads;
  const StreamedWeight* streamed = nullptr;  // Null if it is resident.
  bool is_fed = false;                       // Otherwise ONNX Runtime reads it from `pages`.
  std::size_t index = 0;                     // In the WeightSet.
  std::vector<FileMapping> pages = {};
};

// Each list is in the order of fetching.
struct WeightSteps {
  std::vector<WeightUse> resident;  // They are fetched only by a run that wakes them.
  std::vector<WeightUse> in_window;
  std::vector<WeightUse> gathered;
  std::vector<bool> reads_a_weight;  // By step.
};

// Adds to the schedule's unconfirmed tensors each weight whose place would not be free in time.
WeightSteps order_weights(const Profile& profile, const GraphInterface& interface,
                          Schedule& schedule);

}  // namespace memplan::session
