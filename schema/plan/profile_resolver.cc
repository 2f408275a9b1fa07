// Gives a request its own offsets, without packing again.
//
// The plan stores its buffers in the order in which they are stacked at the largest size. At
// another size, each buffer is sized by its formulas, and drops until it rests on a buffer that is
// below it and alive at the same time. Which buffers those are does not depend on the size, so it
// is worked out once.
//
// If C rests on A and B, which shrink from 100 and 60 bytes to 10 and 30, C moves from 100 to 30.
// A plan may have further orders for sizes at which another part of the graph is the peak, and the
// lowest stack is taken.

#include "schema/plan/profile_resolver.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/describe.h"
#include "schema/plan/streaming.h"

namespace memplan {
namespace {

using internal::kNotStacked;

// Alignments are powers of two, and a division would be most of the time of resolving.
Bytes aligned(Bytes bytes, Bytes alignment) { return (bytes + alignment - 1) & -alignment; }

template <typename Value>
void sort_unique(std::vector<Value>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

ProfileResolver::ProfileResolver(const DeviceResolvedMemSchema& schema, const Profile& profile)
    : schema_(schema),
      profile_(profile),
      formulas_(*profile.formulas),
      buffers_(formulas_.stack.size()) {
  find_members();
  std::vector<std::int32_t> as_listed(buffers_.size());
  std::iota(as_listed.begin(), as_listed.end(), 0);
  orders_.push_back(with_supports(as_listed));
  const absl::Span<const std::int32_t> others = formulas_.other_orders;
  for (std::size_t first = 0; first < others.size(); first += buffers_.size())
    orders_.push_back(with_supports(others.subspan(first, buffers_.size())));
}

void ProfileResolver::find_members() {
  using Key = std::tuple<DatumType, Bytes, std::vector<FormulaId>, std::vector<std::int64_t>>;
  std::map<Key, std::int32_t> known_kinds;
  for (TensorId id = 0; id < std::ssize(profile_.tensors); ++id) {
    const TensorSlot& slot = profile_.tensors[id];
    const internal::TensorFormulas& tensor = formulas_.tensors[id];
    Place& place = places_.emplace_back(Place{kFixed, tensor.buffer, slot.offset, slot.bytes});
    if (!tensor.shape.empty()) {
      const auto [entry, is_new] =
          known_kinds.try_emplace({slot.dtype, slot.bytes, tensor.shape, *slot.shape},
                                  static_cast<std::int32_t>(kinds_.size()));
      place.kind = entry->second;
      if (is_new) {
        kinds_.push_back({id, dim_count_});
        dim_count_ += tensor.shape.size();
      }
    }
    if (place.buffer == kNotStacked) continue;
    place.offset -= formulas_.stack[place.buffer].offset;
    Buffer& buffer = buffers_[place.buffer];
    if (place.kind == kFixed) {
      buffer.fixed_bytes = std::max(buffer.fixed_bytes, place.offset + slot.bytes);
    } else {
      buffer.members.emplace_back(place.kind, place.offset);
    }
  }
  for (Buffer& buffer : buffers_) sort_unique(buffer.members);
  for (NodeId id = 0; id < std::ssize(formulas_.nodes); ++id) {
    const std::int32_t buffer = formulas_.nodes[id].workspace_buffer;
    if (buffer != kNotStacked) buffers_[buffer].workspaces.push_back(id);
  }
}

// A buffer need only clear the topmost one at each step of its life, which clears the rest.
ProfileResolver::Order ProfileResolver::with_supports(
    absl::Span<const std::int32_t> buffers) const {
  Order order;
  std::map<std::int64_t, std::int32_t> tops = {{0, kNotStacked}};  // Runs of steps, by their first.
  for (const std::int32_t index : buffers) {
    const internal::StackedBuffer& stacked = formulas_.stack[index];
    const auto split_at = [&](std::int64_t step) {
      const std::int32_t top = std::prev(tops.upper_bound(step))->second;
      return tops.try_emplace(step, top).first;
    };
    const auto first = split_at(stacked.first_step);
    const auto end = split_at(stacked.last_step + 1);
    std::vector<std::int32_t>& supports = order.emplace_back(Stacked{index}).supports;
    for (auto run = first; run != end; ++run) {
      if (run->second != kNotStacked) supports.push_back(run->second);
    }
    sort_unique(supports);
    tops.erase(std::next(first), end);
    first->second = index;
  }
  return order;
}

absl::Status ProfileResolver::size_kind(const Kind& kind, ResolvedSizes& sizes) const {
  const TensorSlot& slot = profile_.tensors[kind.example];
  const std::vector<FormulaId>& formulas = formulas_.tensors[kind.example].shape;
  const auto shape = absl::MakeSpan(sizes.dims).subspan(kind.first_dim, formulas.size());
  ResolvedSizes::Kind& sized = sizes.kinds.emplace_back();
  bool is_negative = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (formulas[axis] == kNoFormula) {
      shape[axis] = (*slot.shape)[axis];
      continue;
    }
    const Interval dim = sizes.steps[formulas[axis]];
    shape[axis] = dim.high;
    sized.is_exact &= is_point(dim);
    is_negative |= dim.high < 0;
  }
  sized.bytes = slot.bytes == 0 ? 0 : internal::tensor_bytes_or_negative(slot.dtype, shape);
  if (!is_negative && sized.bytes >= 0 && sized.bytes <= slot.bytes) return absl::OkStatus();
  if (sized.is_exact) {
    return absl::OutOfRangeError(absl::StrCat(quote(schema_.tensors[kind.example].name),
                                              " would be ", format_shape(shape),
                                              ", which the plan does not cover"));
  }
  // The dims' upper bounds need not be reached together, and the slot's bound is then the better.
  std::ranges::copy(*slot.shape, shape.begin());
  sized.bytes = slot.bytes;
  return absl::OkStatus();
}

void ProfileResolver::size_buffers(ResolvedSizes& sizes) const {
  sizes.buffer_bytes.resize(buffers_.size());
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    const Buffer& buffer = buffers_[index];
    const internal::StackedBuffer& stacked = formulas_.stack[index];
    Bytes bytes = buffer.fixed_bytes;
    for (const auto& [kind, offset] : buffer.members)
      bytes = std::max(bytes, offset + sizes.kinds[kind].bytes);
    for (const NodeId node : buffer.workspaces) {
      const Bytes offset = profile_.nodes[node].workspace_offset - stacked.offset;
      bytes = std::max(bytes, offset + workspace_bytes_of(sizes, node));
    }
    sizes.buffer_bytes[index] = aligned(bytes, schema_.alignment);
  }
}

// Returns the stack's height. It stops as soon as that is over `most`.
Bytes ProfileResolver::stack(const Order& order, const std::vector<Bytes>& bytes, Bytes most,
                             std::vector<Bytes>& offsets) const {
  offsets.resize(bytes.size());
  Bytes height = 0;
  for (const auto& [buffer, supports] : order) {
    Bytes floor = 0;
    for (const std::int32_t support : supports)
      floor = std::max(floor, offsets[support] + bytes[support]);
    offsets[buffer] = aligned(floor, formulas_.stack[buffer].alignment);
    height = std::max(height, offsets[buffer] + bytes[buffer]);
    if (height > most) break;
  }
  return height;
}

absl::Status ProfileResolver::stack_buffers(ResolvedSizes& sizes) const {
  size_buffers(sizes);
  sizes.arena_bytes = profile_.window_offset() + 1;
  std::vector<Bytes> offsets;
  for (const Order& order : orders_) {
    const Bytes height = stack(order, sizes.buffer_bytes, sizes.arena_bytes - 1, offsets);
    if (height >= sizes.arena_bytes) continue;
    sizes.arena_bytes = height;
    sizes.buffer_offsets.swap(offsets);
  }
  if (profile_.window_bytes > 0)
    sizes.arena_bytes =
        aligned(sizes.arena_bytes, window_alignment(schema_)) + profile_.window_bytes;
  if (sizes.arena_bytes <= profile_.arena_bytes) return absl::OkStatus();
  return absl::DataLossError("the plan is damaged: its stack is higher than its arena");
}

absl::StatusOr<ResolvedSizes> ProfileResolver::resolve(absl::Span<const DimSize> dims) const {
  std::vector<Interval> box;
  for (const DimRange& range : profile_.dims) {
    if (range.expression.empty()) box.push_back({size_in(dims, range), size_in(dims, range)});
  }
  box.insert(box.end(), formulas_.data_dims.begin(), formulas_.data_dims.end());
  ResolvedSizes sizes;
  MEMPLAN_RETURN_IF_ERROR(bound_steps(formulas_.steps, box, sizes.steps));
  for (const Condition& condition : formulas_.conditions) {
    if (!is_empty(intersection(sizes.steps[condition.formula], condition.allowed))) continue;
    return absl::OutOfRangeError(absl::StrCat("the model is invalid at ", format_sizes(dims), ": ",
                                              printable(condition.reason)));
  }
  sizes.dims.resize(dim_count_);
  sizes.kinds.reserve(kinds_.size());
  for (const Kind& kind : kinds_) MEMPLAN_RETURN_IF_ERROR(size_kind(kind, sizes));
  MEMPLAN_RETURN_IF_ERROR(stack_buffers(sizes));
  return sizes;
}

std::optional<ShapeView> ProfileResolver::shape_of(const ResolvedSizes& sizes,
                                                   TensorId tensor) const {
  const auto& own = profile_.tensors[tensor].shape;
  if (!own) return std::nullopt;
  const std::int32_t kind = places_[tensor].kind;
  return kind == kFixed ? ShapeView(*own)
                        : ShapeView(sizes.dims).subspan(kinds_[kind].first_dim, own->size());
}

bool ProfileResolver::is_exact(const ResolvedSizes& sizes, TensorId tensor) const {
  const std::int32_t kind = places_[tensor].kind;
  return !formulas_.tensors[tensor].is_sampled && (kind == kFixed || sizes.kinds[kind].is_exact);
}

std::optional<std::vector<std::int64_t>> ProfileResolver::values_of(const ResolvedSizes& sizes,
                                                                    TensorId tensor) const {
  const auto& formulas = formulas_.tensors[tensor].values;
  if (!formulas) return std::nullopt;
  std::vector<std::int64_t> values;
  values.reserve(formulas->size());
  for (const FormulaId formula : *formulas) {
    if (!is_point(sizes.steps[formula])) return std::nullopt;
    values.push_back(sizes.steps[formula].low);
  }
  return values;
}

Bytes ProfileResolver::workspace_offset_of(const ResolvedSizes& sizes, NodeId node) const {
  const std::int32_t buffer = formulas_.nodes[node].workspace_buffer;
  if (buffer == kNotStacked) return 0;
  return sizes.buffer_offsets[buffer] + profile_.nodes[node].workspace_offset -
         formulas_.stack[buffer].offset;
}

Bytes ProfileResolver::workspace_bytes_of(const ResolvedSizes& sizes, NodeId node) const {
  const Bytes largest = profile_.nodes[node].workspace_bytes;
  const FormulaId formula = formulas_.nodes[node].workspace_bytes;
  return formula == kNoFormula ? largest : std::clamp<Bytes>(sizes.steps[formula].high, 0, largest);
}

Bytes ProfileResolver::live_peak(const ResolvedSizes& sizes) const {
  std::vector<Bytes> changes(profile_.order.size() + 2);
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    const Bytes bytes = sizes.buffer_bytes[index];
    changes[formulas_.stack[index].first_step] += bytes;
    changes[formulas_.stack[index].last_step + 1] -= bytes;
  }
  Bytes live = 0;
  Bytes peak = 0;
  for (const Bytes change : changes) {
    live += change;
    peak = std::max(peak, live);
  }
  return peak;
}

Bytes ProfileResolver::bytes_without_reuse(const Profile& resolved) const {
  Bytes total = 0;
  const auto add = [&](Bytes bytes) {
    total = std::min(total + round_up(bytes, schema_.alignment), kMaxBytes);
  };
  for (TensorId id = 0; id < std::ssize(schema_.tensors); ++id) {
    if (resolved.tensors[id].placement == Placement::kArena) add(resolved.tensors[id].bytes);
  }
  for (NodeId id = 0; id < std::ssize(schema_.nodes); ++id) {
    add(resolved.nodes[id].workspace_bytes);
    if (schema_.nodes[id].is_constant()) continue;
    // Features took these out of the arena.
    for (const TensorId output : schema_.nodes[id].outputs) {
      if (output == kNoTensor || resolved.tensors[output].placement == Placement::kArena) continue;
      if (!schema_.tensors[output].is_graph_output) add(resolved.tensors[output].bytes);
    }
  }
  return total;
}

Profile ProfileResolver::to_profile(const ResolvedSizes& sizes,
                                    absl::Span<const DimSize> dims) const {
  Profile resolved = profile_;
  const DimValues values = values_in(dims, profile_);
  for (DimRange& dim : resolved.dims) {
    dim.min = values.at(dim.name);
    dim.max = dim.min;
  }
  for (TensorId id = 0; id < std::ssize(resolved.tensors); ++id) {
    TensorSlot& slot = resolved.tensors[id];
    slot.offset = offset_of(sizes, id);
    slot.bytes = bytes_of(sizes, id);
    if (const auto shape = shape_of(sizes, id)) slot.shape->assign(shape->begin(), shape->end());
  }
  for (NodeId id = 0; id < std::ssize(resolved.nodes); ++id) {
    resolved.nodes[id].workspace_offset = workspace_offset_of(sizes, id);
    resolved.nodes[id].workspace_bytes = workspace_bytes_of(sizes, id);
  }
  for (std::size_t index = 0; index < buffers_.size(); ++index)
    resolved.formulas->stack[index].offset = sizes.buffer_offsets[index];
  resolved.arena_bytes = sizes.arena_bytes;
  resolved.lower_bound_bytes = live_peak(sizes) + profile_.window_bytes;
  resolved.no_reuse_bytes = bytes_without_reuse(resolved) + profile_.window_bytes;
  if (resolved.tensors == profile_.tensors) return resolved;
  resolved.optimal = resolved.arena_bytes == resolved.lower_bound_bytes;
  resolved.order_optimal = false;
  return resolved;
}

}  // namespace memplan
