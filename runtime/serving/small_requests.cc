// A request is measured by running it in a session of its own. So each answer is kept, and also
// decides the requests near it. Memory is taken to change at most with the square of an input's
// size, as attention's does. An answer of 1 MiB then shows that inputs of three times the size need
// under 12 MiB. A wrong guess costs only memory or time, since either way serves any request.
#include "runtime/serving/small_requests.h"

#include <limits>

#include "runtime/weights/process_locks.h"

namespace memplan::serving {
namespace {

// How far a request may be on the other side of the line, and be decided by one near it.
constexpr double kMargin = 3;
constexpr std::size_t kMostAnswers = 48;
constexpr const char* kSizes = "sizes";

// The most that a request's memory can grow by.
double growth(const Shapes& before, const Shapes& after) {
  double most = 1;
  for (const auto& [name, was] : before) {
    const auto now = after.find(name);
    if (before.size() != after.size() || now == after.end() || now->second.size() != was.size())
      return std::numeric_limits<double>::infinity();
    double factor = 1;
    for (std::size_t axis = 0; axis < was.size(); ++axis)
      factor *= std::max(
          static_cast<double>(now->second[axis]) / std::max(static_cast<double>(was[axis]), 1.0),
          1.0);
    most = std::max(most, factor);
  }
  return most * most;
}

}  // namespace

SmallRequests::SmallRequests(const CachedModel& model) : model_(model) {
  for (const CacheEntry::Held& entry : model.entries())
    std::ranges::move(entry->read_notes(kSizes), std::back_inserter(answers_));
}

std::optional<bool> SmallRequests::has(const Shapes& shapes) const {
  constexpr auto kLine = static_cast<double>(kLeastBytesToPlan);
  const std::scoped_lock lock(session::process_locks().serving);
  for (const Note& known : answers_) {
    const auto bytes = static_cast<double>(known.number);
    if (bytes >= kLine) {
      if (bytes / growth(shapes, known.shapes) >= kLine / kMargin) return false;
    } else if (bytes * growth(known.shapes, shapes) < kLine * kMargin) {
      return true;
    }
  }
  // Whatever serves a large request serves a small one in little more than stock's time.
  return answers_.size() < kMostAnswers ? std::nullopt : std::optional(false);
}

void SmallRequests::note(const Shapes& shapes, Bytes bytes) {
  const Note answer{shapes, std::max<Bytes>(bytes, 1)};
  if (const auto entry = model_.may_store() ? model_.own_entry() : absl::CancelledError();
      entry.ok())
    (*entry)->add_note(kSizes, answer, kMostAnswers);
  const std::scoped_lock lock(session::process_locks().serving);
  answers_.push_back(answer);
}

}  // namespace memplan::serving
