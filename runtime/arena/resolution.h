#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <memplan/device_memory_pool.h>

#include "schema/plan/profile_resolver.h"

namespace memplan::internal {

// What resolving needs of a profile, worked out once.
struct PreparedProfile {
  PreparedProfile(std::shared_ptr<const DeviceResolvedMemSchema> owner, const Profile& profile);

  std::shared_ptr<const DeviceResolvedMemSchema> schema;
  const Profile& ranged;
  ProfileResolver resolver;
  // By NodeId: its first output and that tensor's type, if it is in the arena.
  std::vector<std::pair<TensorId, DatumType>> first_outputs;
};

// A profile at one request's sizes, with the table for fast lookups. Thread-safe.
class Resolution {
 public:
  Resolution(std::shared_ptr<const PreparedProfile> prepared, ResolvedSizes sizes,
             absl::Span<const DimSize> dims);

  const PreparedProfile& prepared() const { return *prepared_; }
  const ProfileResolver& resolver() const { return prepared_->resolver; }
  const ResolvedSizes& sizes() const { return sizes_; }
  absl::Span<const DimSize> dims() const { return dims_; }
  absl::Span<const FastSlot> first_outputs() const { return first_outputs_; }
  // Made on first use, since it costs far more than the rest.
  const Profile& profile() const;

 private:
  std::shared_ptr<const PreparedProfile> prepared_;
  ResolvedSizes sizes_;
  std::vector<DimSize> dims_;  // With the profile's own strings.
  std::vector<FastSlot> first_outputs_;
  mutable std::once_flag has_profile_;
  mutable Profile profile_;
};

// Resolves a valid plan, and keeps the resolutions that were used last. Thread-safe.
class ResolutionCache {
 public:
  explicit ResolutionCache(std::shared_ptr<const DeviceResolvedMemSchema> schema);

  absl::StatusOr<std::shared_ptr<const Resolution>> resolve(absl::Span<const DimSize> dims);
  const DeviceResolvedMemSchema& schema() const { return *schema_; }
  absl::StatusOr<TensorId> find_tensor(absl::string_view name) const;

 private:
  using Key = absl::InlinedVector<std::pair<std::size_t, std::int64_t>, 4>;  // Names and sizes.
  struct Entry {
    std::shared_ptr<const Resolution> resolution;
    std::uint64_t last_use = 0;
  };

  absl::StatusOr<std::shared_ptr<const Resolution>> make(absl::Span<const DimSize> dims);

  std::shared_ptr<const DeviceResolvedMemSchema> schema_;
  std::vector<absl::string_view> dim_names_;
  absl::flat_hash_map<absl::string_view, TensorId> tensor_ids_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const PreparedProfile>> prepared_;  // Each on its first use.
  absl::flat_hash_map<Key, Entry> entries_;
  std::uint64_t uses_ = 0;
};

}  // namespace memplan::internal
