#include "runtime/triton/sequence_states.h"

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::triton {
namespace {

// For Triton to notice the timeout, or to hand over a request that has just beaten it.
constexpr std::chrono::seconds kGrace(2);

// Empty if it has none. A number is another sequence than the same as text.
std::string sequence_of(Request* request) {
  std::uint64_t number = 0;
  const char* text = "";
  if (check(TRITONBACKEND_RequestCorrelationId(request, &number)).ok())
    return number != 0 ? absl::StrCat(number) : "";
  check(TRITONBACKEND_RequestCorrelationIdString(request, &text)).IgnoreError();
  return *text != '\0' ? absl::StrCat("\"", text, "\"") : "";
}

bool has_flag(Request* request, std::uint32_t flag) {
  std::uint32_t flags = 0;
  return check(TRITONBACKEND_RequestFlags(request, &flags)).ok() && (flags & flag) != 0;
}

}  // namespace

SequenceStates::SequenceStates(const Engine& engine, const ModelConfig::Sequences& limits)
    : engine_(engine),
      limits_(limits),
      reaper_([this](const std::stop_token& stop) { drop_when_idle(stop); }) {}

void SequenceStates::drop_when_idle(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_worked_.wait(lock, stop, [this] { return !states_.empty(); }) &&
         !stop.stop_requested()) {
    const auto idle =
        std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - idle_since_ - kGrace);
    if (idle >= limits_.longest_pause)
      states_.clear();
    else  // A timeout may be too long to add to the clock.
      has_worked_.wait_for(lock, stop,
                           std::min<std::chrono::microseconds>(limits_.longest_pause, kGrace),
                           [] { return false; });
  }
}

absl::StatusOr<std::optional<State>> SequenceStates::state_for(Request* request) {
  const std::string id = sequence_of(request);
  if (id.empty()) return std::nullopt;
  const auto found = std::ranges::find(states_, id, &decltype(states_)::value_type::first);
  if (has_flag(request, kSequenceStarts)) {
    if (found != states_.end()) states_.erase(found);
    MEMPLAN_ASSIGN_OR_RETURN(State state, engine_.new_state());
    return states_.emplace_front(id, std::move(state)).second;
  }
  if (found == states_.end())
    return refused("the sequence ", printable(id), " has no state any more; start it again");
  states_.splice(states_.begin(), states_, found);
  return found->second;
}

void SequenceStates::drop_if_last(Request* request) {
  if (!has_flag(request, kSequenceEnds)) return;
  states_.remove_if([id = sequence_of(request)](const auto& entry) { return entry.first == id; });
}

void SequenceStates::end_work() {
  while (states_.size() > limits_.most_on_an_instance) states_.pop_back();
  idle_since_ = Clock::now();
  has_worked_.notify_one();
}

}  // namespace memplan::triton
