// The planner works out a request's arena, which takes a process of its own. So each answer is
// kept, and also decides the requests near it. The arena is taken to change at most with the square
// of an input's size, as attention's does. An answer of 1 MiB then shows that inputs of three times
// the size need under 12 MiB. A wrong guess costs only memory or time, since either way serves any
// request.

#include "runtime/serving/small_requests.h"

#include <limits>

#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"

namespace memplan::serving {
namespace {

constexpr double kLeastArenaToPlan =
    4 << 20;  // Below it, a Session itself takes as much as it saves.
constexpr double kMargin =
    3;  // How far a request may be beyond that, and be decided by one near it.
constexpr std::size_t kMostAnswers = 48;
constexpr const char* kArenas = "arenas";

// The most that the arena can grow by.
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

SmallRequests::SmallRequests(const CachedModel& model)
    : model_(model), answers_(model.entry().read_notes(kArenas)) {}

std::optional<bool> SmallRequests::decide_by_those_near(const Shapes& shapes) const {
  const std::scoped_lock lock(session::process_locks().serving);
  for (const Note& known : answers_) {
    const auto arena = static_cast<double>(known.number);
    if (arena >= kLeastArenaToPlan) {
      if (arena / growth(shapes, known.shapes) >= kLeastArenaToPlan / kMargin) return false;
    } else if (arena * growth(known.shapes, shapes) < kLeastArenaToPlan * kMargin) {
      return true;
    }
  }
  return std::nullopt;
}

absl::StatusOr<Bytes> SmallRequests::ask_for_arena(const Shapes& shapes) const {
  message::JobT job = job_for(message::Task_MeasureArena, model_.options());
  job.inputs = to_message(shapes);
  message::AnswerT answer;
  MEMPLAN_RETURN_IF_ERROR(model_.entry().write_alone({}, [&](const Path& work) -> absl::Status {
    MEMPLAN_ASSIGN_OR_RETURN(answer, model_.do_job(std::move(job), work, {}));
    return status_of(answer);
  }));
  return answer.needed_bytes;
}

absl::StatusOr<bool> SmallRequests::has(const Shapes& shapes) {
  if (const std::optional<bool> is_small = decide_by_those_near(shapes)) return *is_small;
  if (++questions_ > kMostAnswers) return refused("the model has met too many kinds of request");
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes arena, ask_for_arena(shapes));
  const Note answer{shapes, arena};
  model_.entry().add_note(kArenas, answer, kMostAnswers);
  const std::scoped_lock lock(session::process_locks().serving);
  answers_.push_back(answer);
  return static_cast<double>(arena) < kLeastArenaToPlan;
}

}  // namespace memplan::serving
