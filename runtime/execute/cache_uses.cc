#include "runtime/execute/cache_uses.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::session {
namespace {

using Integers = std::vector<std::int64_t>;  // Empty if only the run will tell.

// Each layer of a decoder has the same positions, so they are worked out once.
class Positions {
 public:
  Positions(const Request& request, const DeviceStream& stream, const WaitLimit& limit)
      : request_(request), stream_(stream), limit_(limit) {}

  absl::StatusOr<Integers> of(TensorId id) {
    if (id == kNoTensor) return Integers{0};
    if (!known_.contains(id)) {
      MEMPLAN_ASSIGN_OR_RETURN(Integers read, read_integers(id));
      known_[id] = std::move(read);
    }
    return known_[id];
  }

  // For each row.
  absl::StatusOr<Integers> of_last_tokens(const CacheWriter& writer) {
    if (writer.mask == kNoTensor || known_.contains(writer.last_tokens))
      return of(writer.last_tokens);
    MEMPLAN_ASSIGN_OR_RETURN(const Integers mask, read_integers(writer.mask));
    Integers& last = known_[writer.last_tokens];
    if (mask.empty()) return last;
    const std::int64_t length = request_.plan.tensor(writer.mask)->shape->back();
    // A caller's mask may hold anything, and an unsigned sum wraps as the kernel's does.
    const auto add = [](std::uint64_t sum, std::int64_t item) { return sum + item; };
    for (auto row = mask.begin(); row != mask.end(); row += length) {
      const std::uint64_t sum = std::accumulate(row, row + length, std::uint64_t{0}, add);
      last.push_back(static_cast<std::int64_t>(sum - 1));
    }
    return last;
  }

 private:
  template <typename Number>
  absl::StatusOr<Integers> read_as(const Request::Input& input) const {
    const Bytes bytes = *tensor_bytes(input.value->dtype, input.value->shape);
    std::vector<Number> numbers(bytes / sizeof(Number));
    if (input.is_on_gpu) {
      // The copy would wait too, but without a limit.
      MEMPLAN_RETURN_IF_ERROR(stream_.synchronize(limit_));
      MEMPLAN_RETURN_IF_ERROR(stream_.copy(numbers.data(), input.value->data, bytes));
    } else {
      std::copy_n(static_cast<const Number*>(input.value->data), numbers.size(), numbers.begin());
    }
    return Integers(numbers.begin(), numbers.end());
  }

  absl::StatusOr<Integers> read_integers(TensorId id) const {
    const auto fed = std::ranges::find(request_.inputs, id, &Request::Input::tensor);
    if (fed == request_.inputs.end()) return request_.plan.values(id).value_or(Integers());
    if (fed->value->dtype == DatumType::kInt64) return read_as<std::int64_t>(*fed);
    if (fed->value->dtype == DatumType::kInt32) return read_as<std::int32_t>(*fed);
    return Integers();
  }

  const Request& request_;
  const DeviceStream& stream_;
  const WaitLimit& limit_;
  std::map<TensorId, Integers> known_;
};

std::int64_t as_position(std::int64_t given) {
  return std::clamp<std::int64_t>(given, 0, INT32_MAX);
}

constexpr TokenRange kAllTokens = {0, INT64_MAX};

// A row that is shorter than the new tokens is padded, and the kernel writes its padding too.
absl::StatusOr<std::vector<TokenRange>> tokens_written(const CacheWriter& writer,
                                                       std::int64_t added, std::int64_t held,
                                                       Positions& positions) {
  MEMPLAN_ASSIGN_OR_RETURN(const Integers places, writer.is_position_of_end
                                                      ? positions.of_last_tokens(writer)
                                                      : positions.of(writer.position));
  std::vector<TokenRange> written;
  for (const std::int64_t place : places) {
    const std::int64_t first =
        as_position(as_position(place) + (writer.is_position_of_end ? 1 - added : 0));
    const bool wraps = writer.wraps && (place < 0 || first + added > held);
    written.push_back(wraps ? kAllTokens : TokenRange{first, first + added});
  }
  if (written.empty()) written.push_back(kAllTokens);
  return written;
}

}  // namespace

absl::StatusOr<std::vector<CacheUse>> cache_uses(const CacheWriters& writers,
                                                 const Request& request, const DeviceStream& stream,
                                                 const WaitLimit& limit) {
  std::vector<CacheUse> uses;
  uses.reserve(writers.in_place.size() + writers.extended.size());
  for (const ExtendedCache& cache : writers.extended)
    uses.push_back({.output = cache.output, .is_extended = true});
  const auto length_of = [&](TensorId id, std::int64_t axis) -> std::optional<std::int64_t> {
    const ResolvedTensor tensor = *request.plan.tensor(id);
    return tensor.is_exact ? std::optional((*tensor.shape)[axis]) : std::nullopt;
  };
  Positions positions(request, stream, limit);
  for (const CacheWriter& writer : writers.in_place) {
    CacheUse& use = uses.emplace_back(writer.pair.output, writer.appends);
    use.written = {kAllTokens};
    const auto added = length_of(writer.new_tokens, writer.new_token_axis);
    const auto held = length_of(writer.pair.input, writer.pair.token_axis);
    if (!added || !held) continue;
    MEMPLAN_ASSIGN_OR_RETURN(use.written, tokens_written(writer, *added, *held, positions));
    MEMPLAN_ASSIGN_OR_RETURN(const Integers places, positions.of(writer.position));
    if (places.empty()) continue;
    use.tokens = as_position(std::ranges::max(places)) + (writer.is_position_of_end ? 0 : *added);
    if (writer.wraps || *use.tokens <= *held + (writer.appends ? *added : 0)) continue;
    return absl::OutOfRangeError(
        absl::StrCat(writer.appends ? "the total length leaves a gap: " : "the state is full: ",
                     quote(request.plan.schema().tensors[writer.pair.input].name), " has ", *held,
                     " tokens, and the run adds ", *added, " that end at ", *use.tokens));
  }
  return uses;
}

}  // namespace memplan::session
