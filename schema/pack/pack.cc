// Gives buffers with lifetimes offsets, so that no two that are live together overlap.
//
// No packing is lower than the most bytes that are live at once. First fit answers at once, and
// often meets that bound. If it does not, strategies take turns of counted work, each of which may
// find a lower packing or prove a higher bound, until the two meet or the effort is spent. Work is
// counted and not timed, so the result is the same on every machine.
//
// Buffers of 4 bytes over [0, 2), 2 bytes over [1, 3) and 4 bytes over [2, 4) need 6: the first and
// the last share offset 0, and the second lies above them.

#include <memplan/pack.h>

#include <algorithm>
#include <future>
#include <map>

#include "schema/base/errors.h"
#include "schema/pack/strategies.h"
#include "schema/plan/arithmetic.h"

namespace memplan {
namespace {

using packing::Incumbent;
using packing::Instance;
using packing::Interrupt;
using Strategies = std::vector<std::unique_ptr<packing::Strategy>>;

// A unit of work is about a nanosecond.
constexpr double kWorkAtFullEffort = 4e9;
constexpr std::int64_t kFirstTurn = 2'000'000;
constexpr std::int64_t kLongestTurn = 100'000'000;

absl::Status check_buffers(absl::Span<const Buffer> buffers) {
  if (buffers.size() > INT32_MAX / 4)
    return invalid("there are too many buffers: ", buffers.size());
  Bytes total = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Buffer& buffer = buffers[i];
    if (buffer.upper < buffer.lower) return invalid("buffer ", i, " ends before it begins");
    if (buffer.size < 0 || buffer.alignment < 1 || buffer.offset.value_or(0) < 0) {
      return invalid("buffer ", i, " has a negative size or offset, or an alignment under 1");
    }
    if (buffer.offset.value_or(0) % buffer.alignment != 0)
      return invalid("buffer ", i, " has a fixed offset that breaks its alignment");
    for (const Bytes part : {buffer.size, buffer.alignment - 1, buffer.offset.value_or(0)}) {
      if (part > kMaxBytes - total)
        return invalid("size overflow: the buffers add up to over 2^60 bytes");
      total += part;
    }
  }
  return absl::OkStatus();
}

absl::Status check_fixed(const Instance& instance) {
  std::map<Bytes, const packing::Item*> by_offset;  // Those that have ended are removed when met.
  for (const packing::Item& item : instance.items) {
    if (item.fixed < 0) continue;
    for (auto above = by_offset.lower_bound(item.fixed + item.size); above != by_offset.begin();) {
      const packing::Item& other = *std::prev(above)->second;
      if (other.fixed + other.size <= item.fixed) break;
      if (other.end > item.begin) {
        return invalid("buffers ", std::min(item.buffer, other.buffer), " and ",
                       std::max(item.buffer, other.buffer), " overlap at their fixed offsets");
      }
      by_offset.erase(std::prev(above));
    }
    by_offset[item.fixed] = &item;
  }
  return absl::OkStatus();
}

bool is_settled(const Incumbent& incumbent, bool has_capacity) {
  return incumbent.best.height <= incumbent.goal() ||
         (has_capacity && incumbent.bound > incumbent.enough);
}

// Every strategy takes one turn from the same incumbent, and the results are merged in a fixed
// order up to the first that settles the matter. So threads change the speed and nothing else.
std::int64_t play_round(const Strategies& strategies, Incumbent& incumbent, std::int64_t allowance,
                        const Interrupt& interrupt, const PackOptions& options) {
  const Incumbent start = incumbent;
  std::vector<std::future<std::pair<Incumbent, std::int64_t>>> turns;
  const auto start_turns = [&](std::size_t count) {
    while (turns.size() < std::min(count, strategies.size())) {
      turns.push_back(std::async(options.threads > 1 ? std::launch::async : std::launch::deferred,
                                 [&, index = turns.size()] {
                                   Incumbent own = start;
                                   const std::int64_t work =
                                       strategies[index]->take_turn(own, allowance, interrupt);
                                   return std::pair(std::move(own), work);
                                 }));
    }
  };
  std::int64_t spent = 0;
  for (std::size_t index = 0;
       index < strategies.size() && !is_settled(incumbent, options.capacity.has_value()); ++index) {
    start_turns(index + options.threads);
    auto [result, work] = turns[index].get();
    spent += work;
    incumbent.bound = std::max(incumbent.bound, result.bound);
    if (result.best.height < incumbent.best.height) incumbent.best = std::move(result.best);
  }
  return spent;
}

absl::StatusOr<Packing> solve(absl::Span<const Buffer> buffers, const PackOptions& options) {
  Interrupt interrupt{.cancel = options.cancel};
  if (options.threads < 1 || !(options.effort >= 0) ||
      !(options.time_limit_seconds.value_or(0) >= 0) || options.capacity.value_or(0) < 0) {
    return invalid("threads must be 1 or more, and effort, time limit and capacity 0 or more");
  }
  if (options.time_limit_seconds) {
    const std::chrono::duration<double> limit(std::min(*options.time_limit_seconds, 1e9));
    interrupt.deadline = std::chrono::steady_clock::now() +
                         std::chrono::duration_cast<std::chrono::nanoseconds>(limit);
  }
  MEMPLAN_RETURN_IF_ERROR(check_buffers(buffers));
  const Instance instance = packing::make_instance(buffers);
  MEMPLAN_RETURN_IF_ERROR(check_fixed(instance));

  Incumbent incumbent{packing::first_packing(instance, interrupt), instance.bound,
                      options.capacity.value_or(0) / instance.unit};
  Strategies strategies;
  double work_left = options.time_limit_seconds ? 1e30 : options.effort * kWorkAtFullEffort;
  for (std::int64_t turn = kFirstTurn;
       work_left > 0 && !is_settled(incumbent, options.capacity.has_value()) && !interrupt.is_due();
       turn = std::min(turn + turn / 2, kLongestTurn)) {
    if (options.on_progress)
      options.on_progress(incumbent.best.height * instance.unit, incumbent.bound * instance.unit);
    if (strategies.empty()) strategies = packing::make_strategies(instance);
    if (strategies.empty()) break;
    work_left -= static_cast<double>(play_round(strategies, incumbent, turn, interrupt, options));
  }

  Packing result{.height = incumbent.best.height * instance.unit,
                 .lower_bound = incumbent.bound * instance.unit,
                 .optimal = incumbent.best.height == incumbent.bound};
  for (const Buffer& buffer : buffers) result.offsets.push_back(buffer.offset.value_or(0));
  for (std::size_t i = 0; i < instance.items.size(); ++i)
    result.offsets[instance.items[i].buffer] = incumbent.best.offsets[i] * instance.unit;
  return result;
}

}  // namespace

absl::StatusOr<Packing> pack(absl::Span<const Buffer> buffers, const PackOptions& options) {
  return without_exceptions([&] { return solve(buffers, options); });
}

}  // namespace memplan
