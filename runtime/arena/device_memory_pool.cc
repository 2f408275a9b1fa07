// A pool is a small handle on an arena, a loaded plan, and one layout of that plan: a profile or a
// resolution. Choosing another layout makes another handle, so lookups need no lock. The header
// serves the usual lookup from a flat table, and everything else comes here for the full checks.

#include <memplan/device_memory_pool.h>

#include "runtime/arena/loaded_plan.h"
#include "runtime/arena/step_checker.h"
#include "runtime/device/owned_storage.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/describe.h"
#include "schema/plan/streaming.h"

namespace memplan {
namespace {

using internal::Allocation;
using internal::StepChecker;

absl::Status check_adopted(absl::Span<std::byte> memory, const internal::LoadedPlan& plan,
                           internal::Backend& backend) {
  if (std::ssize(memory) < plan.arena_bytes)
    return invalid("the adopted memory has ", memory.size(), " bytes, and the arena needs ",
                   plan.arena_bytes);
  if (plan.arena_bytes == 0) return absl::OkStatus();
  const Bytes alignment = std::max(plan.schema->alignment, kElementAlignment);
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  if (address == 0 || address % alignment != 0)
    return invalid("the adopted memory at 0x", absl::Hex(address), " is null or not aligned to ",
                   alignment);
  MEMPLAN_ASSIGN_OR_RETURN(const internal::MemoryKind kind, backend.kind_of(memory.data()));
  return kind != internal::MemoryKind::kPageable
             ? absl::OkStatus()
             : invalid("the memory does not belong to cuda:", backend.ordinal());
}

absl::Status not_in_arena(const DeviceResolvedMemSchema& schema, const TensorSlot& slot,
                          TensorId tensor) {
  const std::string name = quote(schema.tensors[tensor].name);
  if (slot.sharing == Sharing::kView) {
    return refused(name, " is a view of ", quote(schema.tensors[slot.alias_of].name), " at byte ",
                   slot.offset, ", which is ", name_of(slot.placement));
  }
  if (slot.placement == Placement::kExternal)
    return refused(name, " is external: the caller provides its memory");
  if (slot.placement == Placement::kConstant)
    return refused(name, " is constant: the engine keeps it with the weights");
  return refused(name, " is dynamic, so it has no fixed address: use tensor_for_node");
}

}  // namespace

DeviceMemoryPool::DeviceMemoryPool(std::shared_ptr<const internal::LoadedPlan> plan,
                                   internal::StorageRef storage, std::byte* base,
                                   std::shared_ptr<StepChecker> checker)
    : base_(base),
      storage_(std::move(storage)),
      plan_(std::move(plan)),
      checker_(std::move(checker)) {
  if (plan_->profiles.size() == 1) select(plan_->profiles.front());
}

void DeviceMemoryPool::select(const internal::LoadedProfile& profile) {
  profile_ = &profile;
  // Checked mode sends every lookup down the slow path, so the fast one need not ask.
  if (checker_ == nullptr) fast_ = profile.first_outputs;
}

void DeviceMemoryPool::select(std::shared_ptr<const internal::Resolution> resolution) {
  resolution_ = std::move(resolution);
  profile_ = &plan_->profiles[&resolution_->prepared().ranged - schema().profiles.data()];
  if (checker_ == nullptr) fast_ = resolution_->first_outputs();
}

absl::StatusOr<DeviceMemoryPool> DeviceMemoryPool::from_schema(DeviceResolvedMemSchema schema,
                                                               const ArenaOptions& options) {
  return without_exceptions([&]() -> absl::StatusOr<DeviceMemoryPool> {
    MEMPLAN_ASSIGN_OR_RETURN(internal::Backend * backend, internal::backend_for(options.device));
    const Allocation::Source source{backend, internal::account_of(options.budget),
                                    schema.alignment};
    auto fallback = internal::CachingAllocator::create(
        {.device = Device(backend), .alignment = schema.alignment}, source.budget, {});
    MEMPLAN_ASSIGN_OR_RETURN(
        auto plan, internal::LoadedPlan::load(std::move(schema), options.features,
                                              options.expected_fingerprint, std::move(fallback)));

    std::unique_ptr<Allocation> memory;
    absl::Span<std::byte> arena;
    if (options.adopt) {
      MEMPLAN_RETURN_IF_ERROR(check_adopted(*options.adopt, *plan, *backend));
      arena = options.adopt->first(plan->arena_bytes);
    } else {
      const Bytes bytes = plan->arena_bytes + (options.checked ? StepChecker::kGuardBytes : 0);
      MEMPLAN_ASSIGN_OR_RETURN(
          memory, Allocation::create(source, bytes, Allocation::OnShortage::kReleaseIdleMemory));
      arena = absl::MakeSpan(memory->data(), bytes);
    }
    auto checker = options.checked ? std::make_shared<StepChecker>(backend, arena) : nullptr;
    return DeviceMemoryPool(
        std::move(plan),
        internal::StorageRef(new internal::OwnedStorage(backend, std::move(memory))), arena.data(),
        std::move(checker));
  });
}

absl::StatusOr<DeviceMemoryPool> DeviceMemoryPool::for_dims(absl::Span<const DimSize> dims) const {
  if (resolution_ != nullptr)
    return refused("this pool is laid out for one request's sizes; ask its lease for another");
  MEMPLAN_ASSIGN_OR_RETURN(const std::size_t index,
                           without_exceptions([&] { return choose_profile(schema(), dims); }));
  DeviceMemoryPool chosen = *this;
  chosen.select(plan_->profiles[index]);
  return chosen;
}

absl::Status DeviceMemoryPool::check_node(NodeId node) const {
  if (profile_ == nullptr)
    return refused("the plan has ", plan_->profiles.size(),
                   " profiles: choose one with for_dims()");
  if (node < 0 || node >= std::ssize(schema().nodes))
    return absl::OutOfRangeError(
        absl::StrCat("there is no node ", node, ": the plan has ", schema().nodes.size()));
  return absl::OkStatus();
}

absl::StatusOr<const NodeSlot*> DeviceMemoryPool::slot_for_node(NodeId node) const {
  MEMPLAN_RETURN_IF_ERROR(check_node(node));
  const NodeSlot& slot = ranged_profile().nodes[node];
  return slot.workspace_bytes == 0 ? &slot : &profile().nodes[node];
}

absl::StatusOr<TensorId> DeviceMemoryPool::output_of(NodeId node, int output) const {
  MEMPLAN_RETURN_IF_ERROR(check_node(node));
  const NodeInfo& info = schema().nodes[node];
  if (output < 0 || output >= std::ssize(info.outputs) || info.outputs[output] == kNoTensor) {
    return absl::OutOfRangeError(
        absl::StrCat(describe_node(node, info), " has no output ", output));
  }
  return info.outputs[output];
}

absl::StatusOr<const TensorSlot*> DeviceMemoryPool::slot_for_output(NodeId node, int output) const {
  MEMPLAN_ASSIGN_OR_RETURN(const TensorId tensor, output_of(node, output));
  return &profile().tensors[tensor];
}

absl::StatusOr<void*> DeviceMemoryPool::locate_in_window(TensorId tensor, Bytes bytes) const {
  const Profile& ranged = ranged_profile();
  const TensorSlot& slot = ranged.tensors[tensor];
  const StreamedWeight* weight = find_streamed(ranged, tensor);
  if (weight == nullptr || weight->is_gathered()) return not_in_arena(schema(), slot, tensor);
  if (bytes < 0 || bytes > slot.bytes)
    return absl::OutOfRangeError(absl::StrCat(quote(schema().tensors[tensor].name), ": ", bytes,
                                              " bytes asked, but its place in the window has ",
                                              slot.bytes));
  const Bytes arena_bytes = resolution_ ? resolution_->sizes().arena_bytes : ranged.arena_bytes;
  return base_ + arena_bytes - ranged.window_bytes + weight->offset;
}

absl::StatusOr<void*> DeviceMemoryPool::locate(TensorId tensor, DatumType dtype,
                                               Bytes bytes) const {
  const TensorSlot& slot = ranged_profile().tensors[tensor];
  const std::string& name = schema().tensors[tensor].name;
  if (slot.placement != Placement::kArena) return locate_in_window(tensor, bytes);
  const Bytes capacity =
      resolution_ ? resolution_->resolver().bytes_of(resolution_->sizes(), tensor) : slot.bytes;
  if (bytes < 0 || bytes > capacity) {
    const auto& shape = profile().tensors[tensor].shape;
    return absl::OutOfRangeError(absl::StrCat(
        quote(name), ": ", bytes, " bytes asked, but its slot has ", capacity,
        shape ? absl::StrCat(", for ", name_of(slot.dtype), format_shape(*shape)) : ""));
  }
  if (plan_->shares_bytes && dtype != DatumType::kUndefined &&
      bit_width(dtype) != bit_width(slot.dtype)) {
    return invalid(quote(name), " is asked for as ", name_of(dtype),
                   ", but the plan shares bytes on the basis of ", name_of(slot.dtype));
  }
  if (checker_)
    MEMPLAN_RETURN_IF_ERROR(without_exceptions(
        [&] { return checker_->on_tensor(schema(), profile(), tensor, bytes); }));
  return base_ + (resolution_ ? resolution_->resolver().offset_of(resolution_->sizes(), tensor)
                              : slot.offset);
}

bool DeviceMemoryPool::is_from_fallback(TensorId tensor) const {
  const TensorSlot& slot = ranged_profile().tensors[tensor];
  return slot.placement == Placement::kDynamic && slot.sharing != Sharing::kView;
}

absl::StatusOr<DeviceTensor> DeviceMemoryPool::dense_tensor(TensorId tensor, DatumType dtype,
                                                            ShapeView shape, Stream stream) const {
  return without_exceptions([&]() -> absl::StatusOr<DeviceTensor> {
    if (is_from_fallback(tensor))
      return plan_->fallback->allocate_tensor(dtype, shape, stream, /*zeroed=*/false);
    MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(dtype, shape));
    MEMPLAN_ASSIGN_OR_RETURN(void* data, locate(tensor, dtype, bytes));
    return DeviceTensor(storage_, data, dtype, shape, bytes);
  });
}

absl::StatusOr<DeviceTensor> DeviceMemoryPool::tensor_for_node(NodeId node, DatumType dtype,
                                                               ShapeView shape,
                                                               Stream stream) const {
  const Bytes bytes = internal::tensor_bytes_or_negative(dtype, shape);
  const internal::FastSlot* slot = fast_slot(node, dtype, bytes);
  if (slot == nullptr) [[unlikely]]
    return tensor_for_node(node, 0, dtype, shape, stream);
  return DeviceTensor(storage_, base_ + slot->offset, dtype, shape, bytes);
}

absl::StatusOr<DeviceTensor> DeviceMemoryPool::tensor_for_node(NodeId node, int output,
                                                               DatumType dtype, ShapeView shape,
                                                               Stream stream) const {
  MEMPLAN_ASSIGN_OR_RETURN(const TensorId tensor, output_of(node, output));
  return dense_tensor(tensor, dtype, shape, stream);
}

absl::StatusOr<DeviceTensor> DeviceMemoryPool::tensor_for_name(absl::string_view name,
                                                               DatumType dtype, ShapeView shape,
                                                               Stream stream) const {
  if (profile_ == nullptr) return check_node(0);
  MEMPLAN_ASSIGN_OR_RETURN(const TensorId tensor, plan_->resolutions->find_tensor(name));
  return dense_tensor(tensor, dtype, shape, stream);
}

absl::StatusOr<void*> DeviceMemoryPool::address_for_node(NodeId node, int output, DatumType dtype,
                                                         ShapeView shape) const {
  MEMPLAN_ASSIGN_OR_RETURN(const TensorId tensor, output_of(node, output));
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(dtype, shape));
  return locate(tensor, dtype, bytes);
}

absl::StatusOr<DeviceTensor> DeviceMemoryPool::scalar_opaque_tensor_for_node(NodeId node,
                                                                             const OpaqueFact& fact,
                                                                             int output,
                                                                             Stream stream) const {
  MEMPLAN_ASSIGN_OR_RETURN(const TensorId tensor, output_of(node, output));
  if (is_from_fallback(tensor)) return plan_->fallback->allocate_opaque(fact.byte_size(), stream);
  MEMPLAN_ASSIGN_OR_RETURN(void* data, locate(tensor, DatumType::kUndefined, fact.byte_size()));
  return DeviceTensor(storage_, data, DatumType::kUndefined, {}, fact.byte_size());
}

absl::StatusOr<DeviceTensor> DeviceMemoryPool::workspace_for_node(NodeId node) const {
  MEMPLAN_RETURN_IF_ERROR(check_node(node));
  Bytes offset = ranged_profile().nodes[node].workspace_offset;
  Bytes bytes = ranged_profile().nodes[node].workspace_bytes;
  if (resolution_ != nullptr) {
    offset = resolution_->resolver().workspace_offset_of(resolution_->sizes(), node);
    bytes = resolution_->resolver().workspace_bytes_of(resolution_->sizes(), node);
  }
  if (checker_ && bytes > 0)
    MEMPLAN_RETURN_IF_ERROR(
        without_exceptions([&] { return checker_->on_workspace(schema(), profile(), node); }));
  return DeviceTensor(storage_, bytes == 0 ? nullptr : base_ + offset, DatumType::kUint8, {bytes},
                      bytes);
}

const DeviceResolvedMemSchema& DeviceMemoryPool::schema() const { return *plan_->schema; }
const Profile& DeviceMemoryPool::profile() const {
  return resolution_ != nullptr ? resolution_->profile() : ranged_profile();
}
Resolver DeviceMemoryPool::resolver() const { return Resolver({plan_, plan_->resolutions.get()}); }

std::optional<ResolvedPlan> DeviceMemoryPool::resolved() const {
  return resolution_ != nullptr ? std::optional(ResolvedPlan(resolution_)) : std::nullopt;
}
const Profile& DeviceMemoryPool::ranged_profile() const {
  return profile_ != nullptr ? *profile_->profile : schema().profiles.front();
}
Device DeviceMemoryPool::device() const { return storage_.get()->device(); }
absl::Status DeviceMemoryPool::hold_until_done(Stream stream) const {
  return storage_.get()->hold_until_done(stream);
}

ArenaStats DeviceMemoryPool::stats() const {
  const PoolStatistics fallback = plan_->fallback->statistics();
  const Bytes arena_bytes = resolution_ ? resolution_->sizes().arena_bytes : plan_->arena_bytes;
  return {arena_bytes, fallback.total_allocations, fallback.peak_bytes};
}

absl::Status DeviceMemoryPool::check_step(std::optional<NodeId> node, Stream stream) const {
  return without_exceptions([&] {
    if (!node) return checker_->end_run(schema(), profile(), stream);
    MEMPLAN_RETURN_IF_ERROR(check_node(*node));
    return checker_->begin_step(schema(), profile(), *node, stream);
  });
}

}  // namespace memplan
