// GroupQueryAttention takes a cache's length from its other inputs, and where the past and the
// present have one address, it writes only the new tokens. So a cache that grows in the plan can be
// given to it as one longer tensor, provided that no other node would see that tensor's shape.

#include "runtime/bind/cache_writers.h"

#include <algorithm>

#include "runtime/ort/kernel_facts.h"
#include "schema/base/errors.h"
#include "schema/onnx/tensor_data.h"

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

TensorId at(const std::vector<TensorId>& ids, std::size_t index) {
  return index < ids.size() ? ids[index] : kNoTensor;
}

const NodeInfo* producer_of(const DeviceResolvedMemSchema& schema, TensorId id) {
  const auto found = std::ranges::find_if(
      schema.nodes, [&](const NodeInfo& node) { return std::ranges::count(node.outputs, id) > 0; });
  return found != schema.nodes.end() ? &*found : nullptr;
}

absl::StatusOr<bool> is_constant_one(const Constants& constants, TensorId id) {
  if (constants.model().schema.tensors[id].origin == TensorOrigin::kGraphInput) return false;
  MEMPLAN_ASSIGN_OR_RETURN(const std::optional<SessionValue> stored, constants.initializer(id));
  if (!stored || !is_number_type(stored->dtype)) return false;
  const std::string bytes(stored->owner.data_as<char>(), stored->owner.bytes());
  return decode_numbers(stored->dtype, bytes) == std::vector<Number>{1};
}

// The input `mask` of Cast(ReduceSum(mask) - 1), as exporters write each row's last token.
absl::StatusOr<TensorId> find_summed_mask(const Constants& constants, TensorId id) {
  const DeviceResolvedMemSchema& schema = constants.model().schema;
  std::vector<std::string> arithmetic;
  while (const NodeInfo* node = producer_of(schema, id)) {
    if (!may_alias_input(node->op) && !only_converts_type(node->op)) arithmetic.push_back(node->op);
    if (node->inputs.empty() || is_custom_op(node->op)) return kNoTensor;
    if (subtracts(node->op)) {
      MEMPLAN_ASSIGN_OR_RETURN(const bool takes_one, is_constant_one(constants, node->inputs[1]));
      if (!takes_one) return kNoTensor;
    }
    id = node->inputs.front();
    if (id == kNoTensor) return kNoTensor;
  }
  const bool is_summed =
      arithmetic.size() == 2 && subtracts(arithmetic[0]) && sums_axes(arithmetic[1]);
  return is_summed && schema.tensors[id].origin == TensorOrigin::kGraphInput ? id : kNoTensor;
}

absl::StatusOr<std::vector<CacheWriter>> find_in_place(const Constants& constants,
                                                       const BindingRules& rules,
                                                       const Bindings& bindings,
                                                       const FixedDims& fixed_dims) {
  const std::vector<StatePair>& pairs = rules.profile.states;
  const std::vector<int> readers = count_readers(rules.schema, bindings);
  const auto can_be_longer = [&](const StatePair& pair) {
    const auto& fixed = fixed_dims[pair.input];
    return !pair.is_in_place && readers[pair.input] == 1 && readers[pair.output] == 0 &&
           bindings.roles[pair.output] == Role::kWritten && !rules.keeps_graph_as_given && fixed &&
           fixed->at(pair.token_axis) == kUnknownDim &&
           bit_width(rules.profile.tensors[pair.input].dtype) >= 8;
  };
  std::vector<CacheWriter> writers;
  for (NodeId id = 0; id < std::ssize(rules.schema.nodes); ++id) {
    const NodeInfo& node = rules.schema.nodes[id];
    const std::optional<CacheKernel> kernel = cache_kernel_of(constants.model().node(id));
    if (!kernel) continue;
    CacheWriter writer{.position = at(node.inputs, kernel->position_input),
                       .is_position_of_end = kernel->is_position_of_end,
                       .new_tokens = at(node.inputs, kernel->new_token_input),
                       .wraps = kernel->wraps};
    if (kernel->last_tokens_input) {
      writer.last_tokens = at(node.inputs, *kernel->last_tokens_input);
      MEMPLAN_ASSIGN_OR_RETURN(writer.mask, find_summed_mask(constants, writer.last_tokens));
    }
    std::vector<StatePair> own;
    for (const auto& [input, output] : kernel->caches) {
      const auto pair = std::ranges::find(pairs, at(node.inputs, input), &StatePair::input);
      if (pair != pairs.end() && pair->output == at(node.outputs, output) &&
          pair->token_axis != kNoAxis)
        own.push_back(*pair);
    }
    // The kernel writes in place only if it can do so for all of its caches.
    writer.appends = kernel->can_append && own.size() == kernel->caches.size() &&
                     std::ranges::all_of(own, can_be_longer);
    for (const StatePair& pair : own) {
      writer.pair = pair;
      writer.new_token_axis = kernel->new_token_axis.value_or(pair.token_axis);
      if (writer.appends || pair.is_in_place) writers.push_back(writer);
    }
  }
  return writers;
}

bool is_extended(const BindingRules& rules, const StatePair& pair) {
  if (pair.is_in_place || pair.token_axis == kNoAxis ||
      bit_width(rules.profile.tensors[pair.input].dtype) < 8 ||
      !rules.guarantees[pair.output].has_exact_shape)
    return false;
  const NodeInfo& node = *producer_of(rules.schema, pair.output);
  return extends_input(node.op, std::ranges::find(node.inputs, pair.input) - node.inputs.begin(),
                       std::ranges::find(node.outputs, pair.output) - node.outputs.begin());
}

// A run tells only in which step it has failed. Within a step of several kernels, one output may by
// then have taken the slot of another's input.
std::vector<ExtendedCache> find_extended(const BindingRules& rules, absl::Span<const Step> steps) {
  std::vector<ExtendedCache> extended;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    std::vector<StatePair> written;
    std::ranges::copy_if(rules.profile.states, std::back_inserter(written), [&](const auto& pair) {
      return std::ranges::count(steps[step].writes, pair.output) > 0;
    });
    if (written.size() > 1 && steps[step].kernel_calls > 1) continue;
    for (const StatePair& pair : written) {
      if (is_extended(rules, pair)) extended.push_back({pair.output, step});
    }
  }
  return extended;
}

}  // namespace

absl::StatusOr<CacheWriters> find_cache_writers(const Constants& constants,
                                                const BindingRules& rules, const Bindings& bindings,
                                                const FixedDims& fixed_dims,
                                                absl::Span<const Step> steps) {
  CacheWriters writers;
  const std::vector<StatePair>& pairs = rules.profile.states;
  if (pairs.empty()) return writers;
  MEMPLAN_ASSIGN_OR_RETURN(writers.in_place, find_in_place(constants, rules, bindings, fixed_dims));
  writers.extended = find_extended(rules, steps);
  const auto is_told_ahead = [&](TensorId id) {
    return id == kNoTensor || rules.guarantees[id].has_values ||
           rules.schema.tensors[id].origin == TensorOrigin::kGraphInput;
  };
  for (const StatePair& pair : pairs) {
    const bool has_known_tokens = std::ranges::any_of(writers.in_place, [&](const auto& writer) {
      return writer.pair == pair &&
             (writer.mask != kNoTensor ||
              is_told_ahead(writer.is_position_of_end ? writer.last_tokens : writer.position));
    });
    const bool is_alone =
        pairs.size() == 1 && !pair.is_in_place;  // No other output takes its slot.
    if (!has_known_tokens && !is_alone &&
        std::ranges::count(writers.extended, pair.output, &ExtendedCache::output) == 0)
      writers.backed_up.push_back(pair.input);
  }
  return writers;
}

}  // namespace memplan::session
