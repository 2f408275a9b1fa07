#include "runtime/c_api/boundary.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"

namespace memplan::c {
namespace {

Plan load(DeviceResolvedMemSchema schema) {
  const Resolver resolver = must(Resolver::create(std::move(schema)));
  return {resolver, &resolver.schema().profiles.front()};
}

template <typename Item>
const Item& item_of(const std::vector<Item>& items, std::int64_t index, const char* kind) {
  if (!is_index(index, items)) {
    must(absl::OutOfRangeError(
        absl::StrCat("there is no ", kind, " ", index, ": the plan has ", items.size())));
  }
  return items[index];
}

std::optional<std::vector<std::int64_t>> values_of(const Plan& plan, TensorId tensor) {
  return plan.resolved ? plan.resolved->values(tensor) : std::nullopt;
}

}  // namespace

DeviceResolvedMemSchema Plan::to_schema() const {
  DeviceResolvedMemSchema schema = resolver.schema();
  if (resolved) schema.profiles = {resolved->exact_profile()};
  return schema;
}

ResolvedTensor Plan::tensor(TensorId id) const {
  const TensorSlot& slot = item_of(profile->tensors, id, "tensor");
  if (resolved) return must(resolved->tensor(id));
  const bool is_fixed = profile->formulas && profile->formulas->tensors[id].shape.empty() &&
                        !profile->formulas->tensors[id].is_sampled;
  return {slot.dtype, slot.shape, slot.bytes, slot.offset, is_fixed};
}

}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_plan_load(const char* path, memplan_plan** plan) {
  return creating(plan, [&] { return load(must(load_schema(required(path, "the path")))); });
}

memplan_status* memplan_plan_parse(const void* bytes, size_t size, memplan_plan** plan) {
  return creating(plan, [&] {
    return load(must(parse_schema({static_cast<const char*>(required(bytes, "bytes")), size})));
  });
}

memplan_status* memplan_plan_profile(const memplan_plan* plan, int64_t index,
                                     memplan_plan** profile) {
  return creating(profile, [&] {
    const Resolver& resolver = value_of(plan).resolver;
    return Plan{resolver, &item_of(resolver.schema().profiles, index, "profile")};
  });
}

memplan_status* memplan_plan_stage(const memplan_plan* plan, int64_t index, memplan_plan** stage) {
  return creating(
      stage, [&] { return load(item_of(value_of(plan).profile->stages, index, "stage").plan); });
}

memplan_status* memplan_plan_resolve(const memplan_plan* plan, const memplan_dim* dims,
                                     size_t dim_count, memplan_plan** resolved) {
  return creating(resolved, [&] {
    const Resolver& resolver = value_of(plan).resolver;
    const ResolvedPlan exact = must(resolver.resolve(dims_of(dims, dim_count)));
    return Plan{resolver, &exact.ranged_profile(), exact};
  });
}

memplan_status* memplan_plan_describe(const memplan_plan* plan, memplan_plan_info* info) {
  return guarded([&] {
    const auto& [resolver, profile, resolved] = value_of(plan);
    const DeviceResolvedMemSchema& schema = resolver.schema();
    fill(info, {.fingerprint = schema.fingerprint,
                .alignment = schema.alignment,
                .arena_bytes = resolved ? resolved->arena_bytes() : profile->arena_bytes,
                .profile_count = std::ssize(schema.profiles),
                .dim_count = std::ssize(profile->dims),
                .tensor_count = std::ssize(schema.tensors),
                .node_count = std::ssize(schema.nodes),
                .order = profile->order.data(),
                .stage_count = std::ssize(profile->stages)});
  });
}

memplan_status* memplan_plan_dim(const memplan_plan* plan, int64_t index, memplan_dim_info* info) {
  return guarded([&] {
    const auto& [resolver, profile, resolved] = value_of(plan);
    const DimRange& dim =
        item_of((resolved ? resolved->exact_profile() : *profile).dims, index, "dim");
    fill(info, {.name = dim.name.c_str(),
                .min = dim.min,
                .max = dim.max,
                .expression = dim.expression.c_str()});
  });
}

memplan_status* memplan_plan_node(const memplan_plan* plan, int64_t node, memplan_node_info* info) {
  return guarded([&] {
    const Plan& own = value_of(plan);
    const NodeInfo& found = item_of(own.resolver.schema().nodes, node, "node");
    const NodeSlot& slot = own.profile->nodes[node];
    fill(info, {.name = found.name.c_str(),
                .op = found.op.c_str(),
                .action = static_cast<std::int64_t>(slot.action),
                .inputs = found.inputs.data(),
                .input_count = std::ssize(found.inputs),
                .outputs = found.outputs.data(),
                .output_count = std::ssize(found.outputs),
                .inputs_in_place = slot.inputs_in_place.data(),
                .in_place_count = std::ssize(slot.inputs_in_place)});
  });
}

memplan_status* memplan_plan_slot(const memplan_plan* plan, int64_t tensor,
                                  memplan_slot_info* info) {
  return guarded([&] {
    const Plan& own = value_of(plan);
    const ResolvedTensor sized = own.tensor(tensor);
    const TensorInfo& named = own.resolver.schema().tensors[tensor];
    const TensorSlot& slot = own.profile->tensors[tensor];
    const auto values = values_of(own, tensor);
    fill(info, {.name = named.name.c_str(),
                .origin = static_cast<std::int32_t>(named.origin),
                .is_graph_output = named.is_graph_output,
                .dtype = static_cast<std::int32_t>(sized.dtype),
                .is_exact = sized.is_exact && slot.placement != Placement::kDynamic,
                .shape = sized.shape ? sized.shape->data() : nullptr,
                .rank = sized.shape ? std::ssize(*sized.shape) : -1,
                .bytes = sized.bytes,
                .offset = sized.offset,
                .placement = static_cast<std::int32_t>(slot.placement),
                .sharing = static_cast<std::int32_t>(slot.sharing),
                .alias_of = slot.alias_of,
                .value_count = values ? std::ssize(*values) : -1});
  });
}

memplan_status* memplan_plan_find(const memplan_plan* plan, const char* name, int64_t* tensor) {
  return guarded([&] {
    const TensorId found = must(value_of(plan).resolver.find_tensor(required(name, "the name")));
    *required(tensor, "the place for the result") = found;
  });
}

memplan_status* memplan_plan_values(const memplan_plan* plan, int64_t tensor, int64_t* values,
                                    size_t capacity) {
  return guarded([&] {
    const Plan& own = value_of(plan);
    const std::string name = quote(item_of(own.resolver.schema().tensors, tensor, "tensor").name);
    const auto found = values_of(own, tensor);
    if (!found) must(refused(name, " is not shape arithmetic in a resolved plan"));
    if (found->size() > capacity)
      must(invalid(name, " has ", found->size(), " values, and there is room for ", capacity));
    if (!found->empty()) std::ranges::copy(*found, required(values, "the place for the result"));
  });
}
