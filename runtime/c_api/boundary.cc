#include "runtime/c_api/boundary.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_split.h>

#include "schema/plan/describe.h"

namespace memplan::c {
namespace {

struct Status {
  std::int32_t code = 0;
  std::string message;
};

// Stands in where not even a status can be made. No handle has its value, since no kind is 0.
// NOLINTNEXTLINE(performance-no-int-to-ptr)
auto* const kOutOfMemory = reinterpret_cast<memplan_status*>(std::uintptr_t{1} << 8);

std::size_t size_of_struct(const void* theirs) {
  constexpr std::size_t kLargestStruct = 4096;
  std::size_t size = 0;
  std::memcpy(&size, theirs, sizeof(size));
  if (size < sizeof(size) || size > kLargestStruct || size % sizeof(size) != 0)
    must(invalid("struct_size is ", size, "; set it to the size of the struct"));
  return size;
}

absl::Status current_exception() {
  try {
    return without_exceptions([]() -> absl::Status { throw; });
  } catch (const Failure& failure) {
    return failure.status;
  } catch (...) {
    return absl::InternalError("an unknown exception");
  }
}

}  // namespace

template <>
struct HandleTraits<memplan_status> : HandleOf<Status, Kind::kStatus> {};

memplan_status* status_of_current_exception() noexcept {
  try {
    const absl::Status status = current_exception();
    return make_handle<memplan_status>(status.raw_code(), std::string(status.message()));
  } catch (...) {
    return kOutOfMemory;
  }
}

void refuse_null(const char* name) { throw Failure{invalid(name, " is null")}; }

void read_struct(const void* theirs, void* ours, std::size_t our_size) {
  const absl::Span<const char> bytes(static_cast<const char*>(theirs), size_of_struct(theirs));
  const std::size_t known = std::min(bytes.size(), our_size);
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; }))
    must(invalid("an option is set that memplan ", MEMPLAN_VERSION, " does not have"));
  std::memcpy(ours, theirs, known);
}

void write_struct(const void* ours, std::size_t our_size, void* theirs) {
  const std::size_t size = size_of_struct(theirs);
  std::memset(theirs, 0, size);
  std::memcpy(theirs, ours, std::min(size, our_size));
  std::memcpy(theirs, &size, sizeof(size));
}

absl::InlinedVector<DimSize, 4> dims_of(const memplan_dim* dims, std::size_t count) {
  absl::InlinedVector<DimSize, 4> sizes;
  for (const memplan_dim& dim : span_of(dims, count, "the list of dims"))
    sizes.push_back({required(dim.name, "a dim's name"), dim.size});
  return sizes;
}

int small_count(std::int64_t count, const char* name) {
  if (!std::in_range<int>(count)) must(invalid(name, " cannot be ", count));
  return static_cast<int>(count);
}

Device device_of(const char* name) { return must(Device::named(name != nullptr ? name : "cuda")); }

FeatureSet features_of(const char* list) {
  FeatureSet features;
  for (const absl::string_view entry :
       absl::StrSplit(list != nullptr ? list : "", ',', absl::SkipEmpty())) {
    const std::pair<absl::string_view, std::string> parts = absl::StrSplit(entry, '=');
    const FeatureSet named = must(FeatureSet::parse(parts.first));
    for (const auto& [feature, operators] : named.entries()) {
      features.add(feature);
      if (!parts.second.empty()) features.add_operator(feature, parts.second);
    }
  }
  return features;
}

std::optional<MemoryBudget> budget_of(const memplan_budget* budget) {
  return budget != nullptr ? std::optional(value_of(budget)) : std::nullopt;
}

// cudaStreamLegacy and null are one stream, and must compare equal.
Stream stream_of(void* stream) {
  return reinterpret_cast<std::uintptr_t>(stream) == 1 ? nullptr : static_cast<Stream>(stream);
}

std::chrono::steady_clock::time_point deadline_of(double timeout_seconds) {
  using Clock = std::chrono::steady_clock;
  constexpr double kLongestSeconds = 1e9;  // More would overflow the clock.
  if (std::isnan(timeout_seconds)) must(invalid("the timeout is not a number"));
  if (timeout_seconds < 0 || timeout_seconds > kLongestSeconds) return Clock::time_point::max();
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(
                            std::chrono::duration<double>(timeout_seconds));
}

std::vector<NamedTensor> inputs_of(const memplan_input* inputs, std::size_t count) {
  std::vector<NamedTensor> own;
  for (const memplan_input& input : span_of(inputs, count, "the list of inputs")) {
    const ShapeView shape = shape_of(input.shape, input.rank);
    own.push_back({required(input.name, "an input's name"),
                   static_cast<DatumType>(small_count(input.dtype, "a dtype")),
                   {shape.begin(), shape.end()},
                   input.data});
  }
  return own;
}

}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

const char* memplan_version() { return MEMPLAN_VERSION; }
int32_t memplan_abi_version() { return MEMPLAN_ABI_VERSION; }

int32_t memplan_status_code(const memplan_status* status) {
  if (status == nullptr) return MEMPLAN_OK;
  if (status == kOutOfMemory) return MEMPLAN_RESOURCE_EXHAUSTED;
  const auto* found = find(status);
  return found != nullptr ? found->code : MEMPLAN_INVALID_ARGUMENT;
}

const char* memplan_status_message(const memplan_status* status) {
  if (status == nullptr) return "";
  if (status == kOutOfMemory) return "out of host memory";
  const auto* found = find(status);
  return found != nullptr ? found->message.c_str()
                          : "the memplan_status has been freed, or never was one";
}

int32_t memplan_free(void* handle) {
  if (handle == nullptr || handle == kOutOfMemory) return MEMPLAN_OK;
  return HandleTable::remove(reinterpret_cast<HandleTable::Id>(handle)) ? MEMPLAN_OK
                                                                        : MEMPLAN_INVALID_ARGUMENT;
}

const char* memplan_dtype_name(int32_t dtype) {
  if (dtype < 0 || dtype >= kDatumTypeCount) return nullptr;
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals.
  return name_of(static_cast<DatumType>(dtype)).data();
}

static memplan_status* create_budget(int64_t limit_bytes, bool covers_weights,
                                     memplan_budget** budget) {
  return creating(budget, [&] {
    if (limit_bytes < 0) must(invalid("a budget cannot be ", limit_bytes, " bytes"));
    return MemoryBudget(limit_bytes, covers_weights);
  });
}

memplan_status* memplan_budget_create(int64_t limit_bytes, memplan_budget** budget) {
  return create_budget(limit_bytes, /*covers_weights=*/false, budget);
}

memplan_status* memplan_budget_create_covering_weights(int64_t limit_bytes,
                                                       memplan_budget** budget) {
  return create_budget(limit_bytes, /*covers_weights=*/true, budget);
}

memplan_status* memplan_budget_held_bytes(const memplan_budget* budget, int64_t* bytes) {
  return guarded([&] { *required(bytes, "bytes") = value_of(budget).held_bytes(); });
}
