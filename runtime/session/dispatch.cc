// Decides how a request runs, so that it fits the arena at the least cost.
//
// A request that fits runs whole, on the first variant. Otherwise, if its rows are independent, it
// runs as many rows at a time as fit, in parts of nearly equal size. If one row is too large, each
// runs on the last variant, which has been split within the row.
//
// If there is a row for each thread, and room for all their parts, each thread runs its own (see
// lanes.cc). That is faster than sharing each small kernel.
//
// On CUDA all parts have one size, since a convolution builds a plan for each new shape. The last
// part then repeats a few rows of the one before.
//
// With room for 256 tokens, a batch of 8 x 16 runs whole, 8 x 96 runs two rows at a time, and 8 x
// 256 one at a time.

#include "runtime/session/dispatch.h"

#include <algorithm>

#include "runtime/session/lanes.h"
#include "runtime/session/prompt_run.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"

namespace memplan::session {
namespace {

// For a row, or a request without rows, that needs more than the arena on the first variant.
absl::StatusOr<const LoadedModel*> variant_for_large(const Dispatch& dispatch, const Room& room,
                                                     Bytes needed,
                                                     absl::Span<const NamedValue> inputs,
                                                     const RunOptions& options) {
  const LoadedModel& last = dispatch.variants.back();
  if (!room.open_ranges ||
      (dispatch.variants.size() > 1 && last.signature.check(inputs, options).ok()))
    return &last;
  if (needed <= room.open_ranges->most_row_bytes) return &dispatch.variants.front();
  return absl::OutOfRangeError(
      absl::StrCat("the request needs an arena of ", format_bytes(needed),
                   ", and the model was compiled for smaller ones; compile it for this one"));
}

class RowRun {
 public:
  RowRun(const Dispatch& dispatch, absl::Span<const NamedValue> inputs, const RunOptions& options)
      : dispatch_(dispatch),
        inputs_(inputs),
        options_(options),
        part_(inputs.begin(), inputs.end()) {}

  // 0 if the inputs do not tell; a variant's own check then names the fault.
  absl::StatusOr<std::int64_t> count_rows() const {
    const NamedValue* first = nullptr;
    for (const NamedValue& input : inputs_) {
      if (!has_rows(input)) continue;
      const SessionValue& value = input.value;
      if (!value.holds_numbers() || value.shape.empty() ||
          !tensor_bytes(value.dtype, value.shape).ok())
        return 0;
      if (first == nullptr) first = &input;
      if (value.shape[0] == first->value.shape[0]) continue;
      return invalid(describe(input), " and ", describe(*first), ", but they share the dim ",
                     printable(dispatch_.rows.dim));
    }
    if (first == nullptr) return 0;
    const std::int64_t rows = first->value.shape[0];
    if (rows <= dispatch_.rows.most) return rows;
    return absl::OutOfRangeError(
        absl::StrCat(describe(*first), ", so ", printable(dispatch_.rows.dim), " is ", rows,
                     ", and the model was compiled for up to ", dispatch_.rows.most));
  }

  // `whole_bytes` is what all the rows would need on the first variant, if that takes several.
  absl::StatusOr<Dispatch::ByRows> choose(const Room& room, std::int64_t rows,
                                          std::optional<Bytes> whole_bytes) {
    const LoadedModel* model = &dispatch_.variants.front();
    std::int64_t at_once = whole_bytes ? rows : 1;
    for (Bytes needed = whole_bytes.value_or(0); needed > room.arena_bytes;) {
      if (at_once == 1) {
        MEMPLAN_ASSIGN_OR_RETURN(model,
                                 variant_for_large(dispatch_, room, needed, part_, options_));
        break;
      }
      const double share = static_cast<double>(room.arena_bytes) / static_cast<double>(needed);
      at_once = std::clamp<std::int64_t>(std::llround(static_cast<double>(at_once) * share), 1,
                                         at_once - 1);
      MEMPLAN_ASSIGN_OR_RETURN(const Request trial, check(*model, 0, at_once));
      needed = trial.plan.window_offset();
    }

    MEMPLAN_RETURN_IF_ERROR(check(*model, 0, at_once).status());
    return Dispatch::ByRows{model, rows, at_once};
  }

  // Nothing if the threads had better share each kernel.
  std::optional<Dispatch::ByRows> choose_lanes(const Room& room, std::optional<Bytes> whole_bytes) {
    const std::int64_t rows = count_rows().value_or(0);
    if (rows < room.lanes) return std::nullopt;
    const Bytes most = room.bytes_of_all_lanes / room.lanes;
    Room lane = room;
    lane.arena_bytes = std::min(room.arena_bytes, most);
    absl::StatusOr<Dispatch::ByRows> choice = choose(lane, rows, whole_bytes);
    if (!choice.ok() || choice->model->program == nullptr) return std::nullopt;
    choice->lanes = room.lanes;
    const absl::StatusOr<Request> part = check(*choice->model, 0, largest_part(*choice));
    const bool suits = part.ok() && part->plan.ranged_profile().streamed.empty() &&
                       part->plan.arena_bytes() >= room.least_lane_bytes &&
                       part->plan.arena_bytes() <= most;
    return suits ? std::optional(*choice) : std::nullopt;
  }

  absl::StatusOr<std::vector<SessionValue>> run(const Dispatch::ByRows& choice,
                                                Dispatch::Serve serve) const {
    const LoadedModel& model = *choice.model;
    const std::int64_t parts = count_parts(choice);
    WholeOutputs outputs;
    std::vector<TensorId> output_ids;
    const auto run_part = [&](std::int64_t index) -> absl::Status {
      const RowSlice slice = slice_for(index, choice, outputs);
      std::vector<NamedValue> part(inputs_.begin(), inputs_.end());
      take_rows(inputs_, dispatch_.rows.inputs, slice.first_row, slice.rows, part);
      MEMPLAN_ASSIGN_OR_RETURN(const Request request, model.signature.check(part, options_));
      if (index == 0) output_ids = request.outputs;
      return serve(model, request, &slice).status();
    };
    if (choice.lanes > 1) {
      MEMPLAN_RETURN_IF_ERROR(
          run_in_lanes(*model.program->profiles().front().session, choice.lanes, parts, run_part));
    } else {
      for (std::int64_t index = 0; index < parts; ++index) MEMPLAN_RETURN_IF_ERROR(run_part(index));
    }
    return outputs.in_order(output_ids);
  }

 private:
  static std::int64_t count_parts(const Dispatch::ByRows& choice) {
    return std::min(choice.rows,
                    round_up(choice.rows, choice.at_once * choice.lanes) / choice.at_once);
  }
  static std::int64_t largest_part(const Dispatch::ByRows& choice) {
    return (choice.rows - 1) / count_parts(choice) + 1;
  }

  // The larger parts come first, so each later one fits where an earlier one was.
  static RowSlice slice_for(std::int64_t index, const Dispatch::ByRows& choice,
                            WholeOutputs& outputs) {
    const std::int64_t all = choice.rows;
    if (choice.model->provider().device().is_cuda()) {
      const std::int64_t rows = largest_part(choice);
      return {outputs, std::min(index * rows, all - rows), rows, all};
    }
    const auto [rows, larger] = std::div(all, count_parts(choice));
    return {outputs, index * rows + std::min(index, larger), rows + (index < larger ? 1 : 0), all};
  }

  static std::string describe(const NamedValue& input) {
    return absl::StrCat("input ", quote(input.name), " is ", format_shape(input.value.shape));
  }
  bool has_rows(const NamedValue& input) const {
    return std::ranges::count(dispatch_.rows.inputs, input.name) > 0;
  }

  // The request borrows `part_`, so it lasts until the next call.
  absl::StatusOr<Request> check(const LoadedModel& model, std::int64_t first_row,
                                std::int64_t rows) {
    take_rows(inputs_, dispatch_.rows.inputs, first_row, rows, part_);
    return model.signature.check(part_, options_);
  }

  const Dispatch& dispatch_;
  absl::Span<const NamedValue> inputs_;
  const RunOptions& options_;
  std::vector<NamedValue> part_;
};

bool takes_several_rows(const LoadedModel& model, const Rows& rows) {
  const std::vector<DimRange>& dims = model.resolver.schema().profiles.front().dims;
  const auto found = std::ranges::find(dims, rows.dim, &DimRange::name);
  return found != dims.end() && found->max > 1;
}

}  // namespace

void take_rows(absl::Span<const NamedValue> whole, const std::vector<std::string>& row_inputs,
               std::int64_t first_row, std::int64_t rows, std::vector<NamedValue>& part) {
  for (std::size_t i = 0; i < whole.size(); ++i) {
    const auto& [name, value] = whole[i];
    if (std::ranges::count(row_inputs, name) == 0) continue;
    const Bytes row_bytes = *tensor_bytes(value.dtype, value.shape) / value.shape[0];
    part[i].value.shape[0] = rows;
    part[i].value.data = static_cast<const std::byte*>(value.data) + first_row * row_bytes;
  }
}

absl::StatusOr<Dispatch::Choice> Dispatch::choose(absl::Span<const NamedValue> inputs,
                                                  const RunOptions& options,
                                                  const Room& within) const {
  const LoadedModel& first = variants.front();
  absl::StatusOr<Request> whole = first.signature.check(inputs, options);
  if (whole.ok() && can_run_in_pieces(*this, *whole, options))
    return PromptInPieces{*std::move(whole)};
  if (!whole.ok() && (rows.inputs.empty() || takes_several_rows(first, rows)))
    return whole.status();
  const auto whole_bytes = whole.ok() ? std::optional(whole->plan.window_offset()) : std::nullopt;
  Bytes most_whole_bytes = within.arena_bytes;
  if (within.lanes > 1) {
    if (whole_bytes.value_or(INT64_MAX) / within.lanes < within.least_lane_bytes) {
      // Its rows would each read the weights again, so it takes the room of all the lanes.
      const Bytes together = std::min(within.bytes_of_all_lanes, within.arena_bytes * within.lanes);
      most_whole_bytes = std::max(most_whole_bytes, together);
    } else if (auto in_lanes = RowRun(*this, inputs, options).choose_lanes(within, whole_bytes)) {
      return *in_lanes;
    }
  }
  if (whole_bytes && *whole_bytes <= most_whole_bytes) return Whole{&first, *std::move(whole)};

  RowRun by_rows(*this, inputs, options);
  MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t count, by_rows.count_rows());
  if (count > 1) return by_rows.choose(within, count, whole_bytes);
  MEMPLAN_RETURN_IF_ERROR(whole.status());
  MEMPLAN_ASSIGN_OR_RETURN(
      const LoadedModel* model,
      variant_for_large(*this, within, whole->plan.window_offset(), inputs, options));
  MEMPLAN_ASSIGN_OR_RETURN(Request request, model->signature.check(inputs, options));
  return Whole{model, std::move(request)};
}

const LoadedModel& Dispatch::model_of(const Choice& choice) const {
  if (const auto* whole = std::get_if<Whole>(&choice)) return *whole->model;
  const auto* by_rows = std::get_if<ByRows>(&choice);
  return by_rows != nullptr ? *by_rows->model : variants.front();
}

absl::StatusOr<std::vector<SessionValue>> Dispatch::run(const Choice& choice,
                                                        absl::Span<const NamedValue> inputs,
                                                        const RunOptions& options,
                                                        Serve serve) const {
  if (const auto* whole = std::get_if<Whole>(&choice))
    return serve(*whole->model, whole->request, nullptr);
  if (const auto* prompt = std::get_if<PromptInPieces>(&choice))
    return run_in_pieces(*this, prompt->whole, inputs, options, serve);
  return RowRun(*this, inputs, options).run(std::get<ByRows>(choice), serve);
}

}  // namespace memplan::session
