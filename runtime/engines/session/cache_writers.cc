// GroupQueryAttention takes a cache's length from its other inputs, and where the past and the
// present have one address, it writes only the new tokens. So a cache that grows in the plan can be
// given to it as one longer tensor, provided that no other node would see that tensor's shape.

#include "runtime/engines/session/cache_writers.h"

#include <algorithm>

#include "runtime/engines/session/signature.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::session {
namespace {

// By TensorId. A node that is left out for its known contents reads only a shape, from the plan.
std::vector<int> count_readers(const DeviceResolvedMemSchema& schema, const Bindings& bindings) {
  std::vector<int> readers(schema.tensors.size());
  const auto is_computed = [&](TensorId id) { return bindings.roles[id] == Role::kComputed; };
  for (const NodeInfo& node : schema.nodes) {
    if (std::ranges::all_of(outputs_of(node), is_computed)) continue;
    for (const TensorId read : node.inputs) {
      if (read != kNoTensor) ++readers[read];
    }
    for (const TensorId read : node.captures) ++readers[read];
  }
  return readers;
}

template <typename Number>
std::vector<std::int64_t> widened(const SessionValue& value) {
  const auto* first = static_cast<const Number*>(value.data);
  const std::size_t count = *tensor_bytes(value.dtype, value.shape) / sizeof(Number);
  return {first, first + count};
}

// Nothing if only the run will tell.
std::optional<std::vector<std::int64_t>> known_values(TensorId id, const Request& request) {
  if (id == kNoTensor) return std::vector<std::int64_t>{0};
  const auto fed = std::ranges::find(request.inputs, id, &Request::Input::tensor);
  if (fed == request.inputs.end()) return request.plan.values(id);
  if (fed->is_on_gpu) return std::nullopt;
  if (fed->value->dtype == DatumType::kInt64) return widened<std::int64_t>(*fed->value);
  if (fed->value->dtype == DatumType::kInt32) return widened<std::int32_t>(*fed->value);
  return std::nullopt;
}

}  // namespace

std::vector<CacheWriter> find_cache_writers(const PlannedModel& model, const BindingRules& rules,
                                            const Bindings& bindings, const FixedDims& fixed_dims) {
  std::vector<CacheWriter> writers;
  const std::vector<StatePair>& pairs = rules.profile.states;
  if (pairs.empty()) return writers;
  const std::vector<int> readers = count_readers(rules.schema, bindings);
  const auto can_be_longer = [&](const StatePair& pair) {
    const auto& fixed = fixed_dims[pair.input];
    return !pair.is_in_place && readers[pair.input] == 1 && readers[pair.output] == 0 &&
           bindings.roles[pair.output] == Role::kWritten && !rules.keeps_graph_as_given && fixed &&
           fixed->at(pair.token_axis) == kUnknownDim &&
           bit_width(rules.profile.tensors[pair.input].dtype) >= 8;
  };
  for (NodeId id = 0; id < std::ssize(rules.schema.nodes); ++id) {
    const NodeInfo& node = rules.schema.nodes[id];
    const std::optional<CacheKernel> kernel = cache_kernel_of(model.node(id));
    if (!kernel) continue;
    const auto at = [](const std::vector<TensorId>& ids, std::size_t index) {
      return index < ids.size() ? ids[index] : kNoTensor;
    };
    std::vector<CacheWriter> own;
    for (const auto& [input, output] : kernel->caches) {
      const auto pair = std::ranges::find(pairs, at(node.inputs, input), &StatePair::input);
      if (pair == pairs.end() || pair->output != at(node.outputs, output) ||
          pair->token_axis == kNoAxis)
        continue;
      own.push_back({*pair, false, at(node.inputs, kernel->position_input),
                     kernel->is_position_of_end, at(node.inputs, kernel->new_token_input),
                     kernel->new_token_axis.value_or(pair->token_axis), kernel->wraps});
    }
    // The kernel writes in place only if it can do so for all of its caches.
    const bool appends = kernel->can_append && own.size() == kernel->caches.size() &&
                         std::ranges::all_of(own, can_be_longer, &CacheWriter::pair);
    for (CacheWriter& writer : own) {
      writer.appends = appends;
      if (appends || writer.pair.is_in_place) writers.push_back(writer);
    }
  }
  return writers;
}

absl::StatusOr<std::vector<CacheUse>> cache_uses(absl::Span<const CacheWriter> writers,
                                                 const Request& request) {
  std::vector<CacheUse> uses;
  uses.reserve(writers.size());
  const auto length_of = [&](TensorId id, std::int64_t axis) -> std::optional<std::int64_t> {
    const ResolvedTensor tensor = *request.plan.tensor(id);
    return tensor.is_exact ? std::optional((*tensor.shape)[axis]) : std::nullopt;
  };
  for (const CacheWriter& writer : writers) {
    CacheUse& use = uses.emplace_back(writer.pair.output, writer.appends);
    const auto positions = known_values(writer.position, request);
    const auto added = length_of(writer.new_tokens, writer.new_token_axis);
    const auto held = length_of(writer.pair.input, writer.pair.token_axis);
    if (!positions || positions->empty() || !added || !held) continue;
    const std::int64_t position =
        std::clamp<std::int64_t>(std::ranges::max(*positions), 0, INT32_MAX);
    use.tokens = position + (writer.is_position_of_end ? 0 : *added);
    if (writer.wraps || *use.tokens <= *held + (writer.appends ? *added : 0)) continue;
    return absl::OutOfRangeError(
        absl::StrCat(writer.appends ? "the total length leaves a gap: " : "the state is full: ",
                     quote(request.plan.schema().tensors[writer.pair.input].name), " has ", *held,
                     " tokens, and the run adds ", *added, " that end at ", *use.tokens));
  }
  return uses;
}

}  // namespace memplan::session
