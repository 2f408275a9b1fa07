#include "tools/report/bill.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"
#include "schema/plan/state_layout.h"

namespace memplan::report {
Bill bill_of(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  Bill bill;
  const auto add = [](Bytes& total, const TensorSlot& slot) {
    total = std::min(total + slot.bytes, kMaxBytes);
  };
  bill.state_bytes = state_layout(schema).bytes;
  std::vector<bool> is_state(schema.tensors.size());
  for (const StatePair& pair : profile.states) {
    is_state[pair.input] = true;
    is_state[pair.output] = true;
    const TensorSlot& slot = profile.tensors[pair.output];
    if (pair.token_axis != kNoAxis)
      add(bill.state_bytes_per_token,
          {.bytes = slot.bytes / std::max<Bytes>(slot.shape->at(pair.token_axis), 1)});
  }
  for (std::size_t id = 0; id < schema.tensors.size(); ++id) {
    const TensorSlot& slot = profile.tensors[id];
    if (slot.placement == Placement::kExternal && slot.sharing == Sharing::kNone && !is_state[id])
      add(bill.external_bytes, slot);
    if (slot.placement == Placement::kDynamic) ++bill.dynamic_tensors;
  }
  bill.weights = weight_bytes_of(schema, profile);
  return bill;
}

std::string limit_text(Bytes bytes) {
  Bytes unit = 1;
  while (bytes / unit >= 1024) unit *= 1024;
  return format_bytes(bytes + unit / 200);
}

std::string streaming_text(const WeightBytes& weights, Bytes window_bytes) {
  std::string text = format_bytes(weights.resident()) + " stay";
  if (weights.streamed > 0)
    absl::StrAppend(&text, "; each run reads ", format_bytes(weights.streamed),
                    " through a window of ", format_bytes(window_bytes));
  if (weights.gathered > 0)
    absl::StrAppend(&text, "; of ", format_bytes(weights.gathered),
                    " in tables, it reads only its rows");
  return text;
}

}  // namespace memplan::report
