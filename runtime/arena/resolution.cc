#include "runtime/arena/resolution.h"

#include <algorithm>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/choose_profile.h"

namespace memplan::internal {
namespace {

constexpr std::size_t kMostResolutionsKept = 128;
constexpr std::size_t kLeastResolutionsKept = 8;
// One takes some 40 bytes for each node, and a decoder needs a new one for every token.
constexpr std::size_t kMostNodesKept = 1 << 15;

}  // namespace

PreparedProfile::PreparedProfile(std::shared_ptr<const DeviceResolvedMemSchema> owner,
                                 const Profile& profile)
    : schema(std::move(owner)), ranged(profile), resolver(*schema, profile) {
  for (const NodeInfo& node : schema->nodes) {
    const TensorId first = node.outputs.empty() ? kNoTensor : node.outputs[0];
    if (first != kNoTensor && profile.tensors[first].placement == Placement::kArena) {
      first_outputs.emplace_back(first, profile.tensors[first].dtype);
    } else {
      first_outputs.emplace_back(kNoTensor, DatumType::kUndefined);
    }
  }
}

Resolution::Resolution(std::shared_ptr<const PreparedProfile> prepared, ResolvedSizes sizes,
                       absl::Span<const DimSize> dims)
    : prepared_(std::move(prepared)),
      sizes_(std::move(sizes)),
      first_outputs_(prepared_->first_outputs.size()) {
  for (const DimRange& range : prepared_->ranged.dims)
    dims_.push_back({range.name, size_in(dims, range)});
  for (std::size_t node = 0; node < first_outputs_.size(); ++node) {
    const auto [tensor, dtype] = prepared_->first_outputs[node];
    if (tensor == kNoTensor) continue;
    first_outputs_[node] = {resolver().offset_of(sizes_, tensor),
                            resolver().bytes_of(sizes_, tensor), dtype};
  }
}

const Profile& Resolution::profile() const {
  std::call_once(has_profile_, [this] { profile_ = resolver().to_profile(sizes_, dims_); });
  return profile_;
}

ResolutionCache::ResolutionCache(std::shared_ptr<const DeviceResolvedMemSchema> schema)
    : schema_(std::move(schema)), prepared_(schema_->profiles.size()) {
  for (const Profile& profile : schema_->profiles) {
    for (const DimRange& dim : profile.dims) dim_names_.emplace_back(dim.name);
  }
  for (TensorId id = 0; id < std::ssize(schema_->tensors); ++id)
    tensor_ids_.try_emplace(schema_->tensors[id].name, id);
}

absl::StatusOr<TensorId> ResolutionCache::find_tensor(absl::string_view name) const {
  const auto found = tensor_ids_.find(name);
  if (found == tensor_ids_.end())
    return absl::NotFoundError("the plan has no tensor named " + quote(name));
  return found->second;
}

absl::StatusOr<std::shared_ptr<const Resolution>> ResolutionCache::make(
    absl::Span<const DimSize> dims) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::size_t index, choose_profile(*schema_, dims));
  const Profile& profile = schema_->profiles[index];
  if (!profile.formulas)
    return refused("the plan has no formulas, since it is of format 1; plan the model again");
  std::unique_lock lock(mutex_);
  if (prepared_[index] == nullptr)
    prepared_[index] = std::make_shared<PreparedProfile>(schema_, profile);
  std::shared_ptr<const PreparedProfile> prepared = prepared_[index];
  lock.unlock();
  MEMPLAN_ASSIGN_OR_RETURN(ResolvedSizes sizes, prepared->resolver.resolve(dims));
  return std::make_shared<Resolution>(std::move(prepared), std::move(sizes), dims);
}

absl::StatusOr<std::shared_ptr<const Resolution>> ResolutionCache::resolve(
    absl::Span<const DimSize> dims) {
  Key key;
  for (const DimSize& dim : dims)
    key.emplace_back(std::ranges::find(dim_names_, dim.name) - dim_names_.begin(), dim.size);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end()) {
      found->second.last_use = ++uses_;
      return found->second.resolution;
    }
  }
  MEMPLAN_ASSIGN_OR_RETURN(std::shared_ptr<const Resolution> resolution, make(dims));
  const std::scoped_lock lock(mutex_);
  const std::size_t nodes = std::max<std::size_t>(schema_->nodes.size(), 1);
  if (entries_.size() >=
      std::clamp(kMostNodesKept / nodes, kLeastResolutionsKept, kMostResolutionsKept)) {
    entries_.erase(std::min_element(
        entries_.begin(), entries_.end(),
        [](const auto& a, const auto& b) { return a.second.last_use < b.second.last_use; }));
  }
  entries_[key] = {resolution, ++uses_};
  return resolution;
}

}  // namespace memplan::internal
