// A peak that no order can go below.
//
// Whenever a task runs, its operands are live. So is every block that an ancestor of it writes and
// a descendant reads, such as the skip connection around it. The bound is the largest such sum over
// all tasks, with ancestors and descendants kept as rows of bits.

#include "planner/assign/order/peak_bound.h"

#include "planner/assign/order/bit_rows.h"

namespace memplan::order {
namespace {

// Reachability takes quadratic memory; larger graphs get the bound of single tasks.
constexpr std::size_t kMostTasksForReachability = 8192;

Bytes weight_of(const Block& block, bool parts_are_free) {
  return parts_are_free && block.may_be_part ? 0 : block.size;
}

// What each task's neighbours keep alive across it, without counting its own operands.
std::vector<Bytes> bytes_passing(const TaskGraph& graph, BitRows& descendants,
                                 bool parts_are_free) {
  const std::size_t count = graph.tasks.size();
  BitRows ancestors(count);
  for (std::size_t task = 0; task < count; ++task) {
    for (const int earlier : graph.tasks[task].predecessors)
      add_bits(ancestors[task], ancestors[earlier]);
    for (const int earlier : graph.tasks[task].predecessors) {
      if (!has_bit(ancestors[task], earlier)) flip_bit(ancestors[task], earlier);
    }
  }
  std::vector<Bytes> passing(count);
  std::vector<std::uint64_t> spanned(words_for(count));
  for (const Block& block : graph.blocks) {
    const Bytes weight = weight_of(block, parts_are_free);
    if (weight == 0) continue;
    std::ranges::fill(spanned, block.is_pinned ? ~std::uint64_t{0} : 0);
    for (const int reader : block.readers) add_bits(absl::MakeSpan(spanned), ancestors[reader]);
    for (std::size_t word = 0; block.writer >= 0 && word < spanned.size(); ++word)
      spanned[word] &= descendants[block.writer][word];
    for (const int reader : block.readers) passing[reader] -= has_bit(spanned, reader) ? weight : 0;
    for_each_bit(spanned, [&](std::size_t task) {
      if (task < count) passing[task] += weight;
    });
  }
  return passing;
}

}  // namespace

Bytes peak_bound(const TaskGraph& graph, bool parts_are_free) {
  const std::size_t count = graph.tasks.size();
  const bool knows_reach = count <= kMostTasksForReachability;
  BitRows descendants(knows_reach ? count : 0);
  for (std::size_t task = knows_reach ? count : 0; task-- > 0;) {
    for (const int later : graph.tasks[task].successors)
      add_bits(descendants[task], descendants[later]);
    for (const int later : graph.tasks[task].successors) {
      if (!has_bit(descendants[task], later)) flip_bit(descendants[task], later);
    }
  }
  const std::vector<Bytes> passing =
      knows_reach ? bytes_passing(graph, descendants, parts_are_free) : std::vector<Bytes>(count);

  Bytes bound = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const Task& task = graph.tasks[index];
    const auto may_die = [&](int block) {
      return !knows_reach || std::ranges::none_of(graph.blocks[block].readers, [&](int reader) {
        return has_bit(descendants[index], reader);
      });
    };
    Bytes largest = 0;
    bool touches_part = false;
    const auto note_operand = [&](const Block& block) {
      largest = std::max(largest, block.size);
      touches_part |= weight_of(block, parts_are_free) != block.size;
    };
    Bytes read = 0;
    for (const int id : task.reads) {
      note_operand(graph.blocks[id]);
      read += weight_of(graph.blocks[id], parts_are_free);
    }
    for (const int id : task.writes) note_operand(graph.blocks[id]);
    // A node that touches a part may be skipped after all, and then needs no bytes of its own.
    const Bytes written = touches_part ? 0 : effect_of(graph, task, may_die).during;
    bound = std::max({bound, largest, passing[index] + read + written});
  }
  return bound;
}

}  // namespace memplan::order
