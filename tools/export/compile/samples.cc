#include "tools/export/compile/samples.h"

#include <algorithm>
#include <cmath>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "tools/export/compile/cheap_point.h"
#include "tools/export/running/test_data.h"

namespace memplan::compiling {
namespace {

// The original would take as much memory for all of them as compiling is meant to save.
void keep_first_rows(Sample& sample, const Rows& rows, std::int64_t count) {
  for (NamedValue& input : sample.inputs) {
    if (std::ranges::count(rows.inputs, input.name) > 0)
      input.value.shape.front() = std::min(input.value.shape.front(), count);
  }
}

// A request of zeros, as a server warms up with, would hide any fault.
absl::StatusOr<Sample> made_up_like(const Sample& real) {
  Sample sample{
      .label = real.label + ", with made-up values", .is_made_up = true, .may_be_invalid = true};
  for (const auto& [name, value] : real.inputs) {
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor tensor,
                             running::seeded_input(name, value.dtype, value.shape));
    sample.inputs.push_back({name, SessionValue::of(tensor)});
  }
  return sample;
}

std::optional<DimPoint> point_between(const SourceModel& source_model, const DimPoint& bottom,
                                      const DimPoint& top) {
  DimValues middle = top.values;
  for (auto& [name, size] : middle)
    size = std::llround(
        std::sqrt(static_cast<double>(size) *
                  static_cast<double>(std::max<std::int64_t>(bottom.values.at(name), 1))));
  return source_model.point_at(middle);
}

}  // namespace

absl::StatusOr<std::vector<Sample>> samples_for(const SourceModel& source_model,
                                                const std::string& data_folder,
                                                std::int64_t rows_at_once, bool bills_the_top) {
  std::vector<Sample> samples;
  if (!data_folder.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(const auto sets,
                             running::read_test_data(data_folder, source_model.inference.model()));
    for (const running::TestData& set : sets)
      samples.push_back(
          {printable(set.folder), named_inputs(source_model.inference.graph(), set.inputs)});
    if (!source_model.focus.empty())
      keep_first_rows(samples.front(), source_model.rows, rows_at_once + 1);
    MEMPLAN_ASSIGN_OR_RETURN(Sample twin, made_up_like(samples.front()));
    samples.push_back(std::move(twin));
    return samples;
  }
  for (std::size_t profile = 0; profile < source_model.plan.profiles.size(); ++profile) {
    absl::StatusOr<running::Corners> corners = source_model.corners(profile, rows_at_once + 1);
    if (!corners.ok())
      corners = source_model.corners(profile, 1);  // A limit may rule that many out.
    MEMPLAN_RETURN_IF_ERROR(corners.status());
    const CheapPoint top = cheap_point(source_model, source_model.plan, corners->top);
    const ServedRequest* request = source_model.request;
    const bool has_real_one =
        request != nullptr && request->has_values && top.is_cheap && top.factor == 1;
    if (has_real_one) {
      samples.push_back({.label = "the request", .inputs = request->inputs, .is_private = true});
      keep_first_rows(samples.back(), source_model.rows, rows_at_once + 1);
    }
    const std::optional<DimPoint>& bottom = corners->bottom;
    for (const std::optional<DimPoint>& point :
         {bottom, bottom ? point_between(source_model, *bottom, top.point) : std::nullopt,
          std::optional(top.point)}) {
      if (!point) continue;
      MEMPLAN_ASSIGN_OR_RETURN(samples.emplace_back(), source_model.made_up_sample(*point));
      samples.back().may_be_invalid = request != nullptr || point->sizes != top.point.sizes;
    }
    samples.back().share = top.share;
    if (has_real_one) samples.back().point.reset();
    if (top.factor == 1 || !bills_the_top) continue;
    MEMPLAN_ASSIGN_OR_RETURN(samples.emplace_back(), source_model.made_up_sample(corners->top));
    samples.back().is_compared = false;
  }
  return samples;
}

std::optional<Sample> prompt_sample(const SourceModel& source_model) {
  if (source_model.prompt.inputs.empty()) return std::nullopt;
  DimValues values;
  for (const DimRange& dim : source_model.plan.profiles.front().dims)
    values[dim.name] = dim.name == source_model.prompt_dim
                           ? std::min(dim.max, 2 * source_model.prompt.tokens_at_once + 3)
                           : dim.min;
  const std::optional<DimPoint> point = source_model.point_at(values);
  absl::StatusOr<Sample> sample =
      point ? source_model.made_up_sample(*point) : absl::NotFoundError("");
  return sample.ok() ? std::optional(*std::move(sample)) : std::nullopt;
}

}  // namespace memplan::compiling
