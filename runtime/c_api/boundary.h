#pragma once

#include <optional>

#include <absl/container/inlined_vector.h>

#include <memplan/arena_set.h>
#include <memplan/c_api.h>
#include <memplan/state.h>

#include "runtime/c_api/handles.h"
#include "schema/base/errors.h"

// What every function of the C interface does with its arguments, results and failures.
namespace memplan::c {

struct Tensor {
  DeviceTensor tensor;
  // The one it was taken on. A view of a pool's own arena need not have any.
  std::optional<Stream> stream;
};

struct Plan {
  Resolver resolver;
  const Profile* profile = nullptr;  // Its ranged one.
  std::optional<ResolvedPlan> resolved;

  DeviceResolvedMemSchema to_schema() const;
  ResolvedTensor tensor(TensorId id) const;
};

template <>
struct HandleTraits<memplan_tensor> : HandleOf<Tensor, Kind::kTensor> {};
template <>
struct HandleTraits<memplan_plan> : HandleOf<Plan, Kind::kPlan> {};
template <>
struct HandleTraits<memplan_budget> : HandleOf<MemoryBudget, Kind::kBudget> {};
template <>
struct HandleTraits<memplan_arena_set> : HandleOf<ArenaSet, Kind::kArenaSet> {};
template <>
struct HandleTraits<memplan_state> : HandleOf<State, Kind::kState> {};

// Only within a handler.
memplan_status* status_of_current_exception() noexcept;

template <typename Body>
memplan_status* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return status_of_current_exception();
  }
}

inline void must(const absl::Status& status) {
  if (!status.ok()) [[unlikely]]
    throw Failure{status};
}

template <typename T>
T must(absl::StatusOr<T> result) {
  must(result.status());
  return *std::move(result);
}

[[noreturn]] void refuse_null(const char* name);

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) [[unlikely]]
    refuse_null(name);
  return pointer;
}

// For a function that makes a handle. The place for it is checked before anything is done.
template <typename Handle, typename Make>
memplan_status* creating(Handle** result, const Make& make) noexcept {
  return guarded([&] {
    required(result, "the place for the result");
    *result = make_handle<Handle>(make());
  });
}

template <typename T>
absl::Span<const T> span_of(const T* items, std::size_t count, const char* name) {
  return {count == 0 ? items : required(items, name), count};
}

inline ShapeView shape_of(const std::int64_t* shape, std::int64_t rank) {
  if (rank < 0) [[unlikely]]
    must(invalid("the rank is negative"));
  return span_of(shape, rank, "the shape");
}

// Copies between structs that start with their size, of which the caller's may be older or newer.
void read_struct(const void* theirs, void* ours, std::size_t our_size);
void write_struct(const void* ours, std::size_t our_size, void* theirs);

template <typename Options>
Options options_of(const Options* given) {
  Options options{};
  if (given != nullptr) read_struct(given, &options, sizeof(options));
  return options;
}

template <typename Info>
void fill(Info* theirs, const Info& ours) {
  write_struct(&ours, sizeof(ours), required(theirs, "the place for the result"));
}

absl::InlinedVector<DimSize, 4> dims_of(const memplan_dim* dims, std::size_t count);
int small_count(std::int64_t count, const char* name);
Device device_of(const char* name);
FeatureSet features_of(const char* list);
std::optional<MemoryBudget> budget_of(const memplan_budget* budget);
Stream stream_of(void* stream);
std::chrono::steady_clock::time_point deadline_of(double timeout_seconds);

std::vector<NamedTensor> inputs_of(const memplan_input* inputs, std::size_t count);

}  // namespace memplan::c
