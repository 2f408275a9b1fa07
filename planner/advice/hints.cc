#include "planner/advice/hints.h"

#include <algorithm>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "planner/shapes/call.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

using shapes::Fact;

// The sizes that stand in for hints, tried in turn until the whole model is valid with one.
constexpr std::array<std::int64_t, 3> kStandIns = {64, 1, 960};

// Those of the tensor's dims that are known may still change with the profile, and a hint never
// overrides them, so any number will do there.
std::string hint_for(const TensorInfo& tensor, const Fact& fact) {
  const auto append = [](std::string* out, std::int64_t dim) {
    absl::StrAppend(out, dim == kUnknownDim ? "N" : absl::StrCat(dim));
  };
  return absl::StrCat("    ", quote(tensor.name), ": {",
                      fact.dtype == DatumType::kUndefined ? R"("dtype": TYPE, )" : "",
                      R"("max_shape": [)",
                      fact.dims ? absl::StrJoin(*fact.dims, ", ", append) : "N, ...", "]}");
}

bool can_be_hinted(const Fact& fact) {
  return !fact.is_shaped() && fact.container == nullptr && fact.dtype != DatumType::kString;
}

}  // namespace

std::string needed_hints(const ShapeInference& inference, const DimPoint& point) {
  std::vector<std::string> longest;
  for (const std::int64_t stand_in : kStandIns) {
    std::vector<std::string> hints;
    const auto observer = [&](shapes::Call& call) {
      // What follows from an input of unknown rank waits for that input's hint.
      const auto awaits_hint = [](const Fact* input) {
        return input != nullptr && can_be_hinted(*input) && !input->dims;
      };
      if (std::ranges::any_of(call.inputs, awaits_hint)) return;
      for (int i = 0; i < call.output_count(); ++i) {
        Fact& fact = call.out(i);
        const shapes::Slot tensor = call.step().outputs[i];
        if (tensor == shapes::kNoSlot || !can_be_hinted(fact) || fact.opaque_bytes >= 0) continue;
        hints.push_back(hint_for(inference.graph().tensors[tensor], fact));
        if (fact.dims) std::ranges::replace(*fact.dims, kUnknownDim, stand_in);
      }
    };
    const bool is_complete = inference.run(point, observer).ok();
    if (is_complete || hints.size() > longest.size()) longest = std::move(hints);
    if (is_complete) break;
  }
  if (longest.empty()) return "";
  return absl::StrCat(
      "  these hints in an --engine file would plan them, with your bounds for N:\n  {\"tensors\": "
      "{\n",
      absl::StrJoin(longest, ",\n"), "\n  }}");
}

}  // namespace memplan
