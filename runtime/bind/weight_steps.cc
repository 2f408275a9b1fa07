// Holds a plan's streaming against the order that ONNX Runtime has chosen. A weight is fetched once
// the last real reader of all that lay in its place before has run, whatever the plan's steps say.
// So a reader that runs late can only delay a fetch, and one that runs too early keeps its weight
// out of the window.
#include "runtime/bind/weight_steps.h"

namespace memplan::session {
namespace {

// Enough to keep a disk or a bus busy while a layer runs.
constexpr Bytes kBytesAheadWhenWaking = Bytes{32} << 20;

void fetch_ahead(const Profile& profile, std::vector<WeightUse>& resident) {
  std::ranges::stable_sort(resident, {}, [](const WeightUse& use) { return use.reads.first; });
  Bytes between = 0;
  auto behind = resident.begin();
  for (WeightUse& use : resident) {
    for (; between > kBytesAheadWhenWaking && &*std::next(behind) != &use; ++behind)
      between -= profile.tensors[behind->tensor].bytes;
    use.fetch_step = behind == resident.begin() ? 0 : behind->reads.first;
    between += profile.tensors[use.tensor].bytes;
  }
}

std::size_t first_free_step(const Profile& profile, const StreamedWeight& weight,
                            const std::vector<WeightUse>& earlier) {
  std::size_t step = earlier.empty() ? 0 : earlier.back().fetch_step;
  for (const WeightUse& other : earlier) {
    if (other.streamed->offset < weight.offset + profile.tensors[weight.tensor].bytes &&
        weight.offset < other.streamed->offset + profile.tensors[other.tensor].bytes)
      step = std::max(step, other.reads.last + 1);
  }
  return step;
}

}  // namespace

WeightSteps order_weights(const Profile& profile, const GraphInterface& interface,
                          Schedule& schedule) {
  WeightSteps made{.reads_a_weight = std::vector<bool>(schedule.steps.size())};
  std::map<TensorId, StepRange> left = schedule.weight_reads;
  for (const auto& [id, reads] : left) made.reads_a_weight[reads.first] = true;
  for (const StreamedWeight& weight : profile.streamed) {
    const auto entry = left.extract(weight.tensor);
    if (!entry) continue;
    WeightUse use{weight.tensor, 0, entry.mapped(), &weight, interface.is_fed(weight.tensor)};
    if (!weight.is_gathered()) use.fetch_step = first_free_step(profile, weight, made.in_window);
    if (use.is_fed && use.fetch_step > use.reads.first) {
      schedule.unconfirmed.push_back(weight.tensor);
      continue;
    }
    use.fetch_step = std::min(use.fetch_step, use.reads.first);
    (weight.is_gathered() ? made.gathered : made.in_window).push_back(std::move(use));
  }
  // Pages are right at any time, so their order gives way.
  std::ranges::stable_sort(made.in_window, {}, &WeightUse::fetch_step);
  for (const auto& [id, reads] : left)
    made.resident.push_back({id, 0, reads, nullptr, interface.is_fed(id)});
  fetch_ahead(profile, made.resident);
  return made;
}

}  // namespace memplan::session
