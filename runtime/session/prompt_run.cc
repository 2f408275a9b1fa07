#include "runtime/session/prompt_run.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "schema/base/errors.h"

namespace memplan::session {
namespace {

const Request::Input* find_input(const Request& request, const std::string& name) {
  const auto found = std::ranges::find(request.inputs, name,
                                       [&](const Request::Input& input) -> const std::string& {
                                         return request.plan.schema().tensors[input.tensor].name;
                                       });
  return found != request.inputs.end() ? &*found : nullptr;
}

template <typename Number>
bool is_all_ones(const SessionValue& mask) {
  const auto* first = static_cast<const Number*>(mask.data);
  return std::count(first, first + mask.shape[1], 1) == mask.shape[1];
}

}  // namespace

bool can_run_in_pieces(const Dispatch& dispatch, const Request& whole, const RunOptions& options) {
  const Prompt& prompt = dispatch.prompt;
  if (!options.state || prompt.inputs.empty()) return false;
  const Request::Input* tokens = find_input(whole, prompt.inputs.front());
  const Request::Input* mask = find_input(whole, prompt.mask);
  if (tokens == nullptr || mask == nullptr || tokens->value->shape.at(1) <= prompt.tokens_at_once ||
      tokens->value->shape[0] != 1 || mask->is_on_gpu)
    return false;
  const Profile& profile = whole.plan.ranged_profile();
  const auto is_state = [&](TensorId id) {
    return std::ranges::count(profile.states, id, &StatePair::output) > 0;
  };
  // The last piece starts from more tokens than the whole prompt does.
  const std::int64_t longest_past =
      profile.tensors[profile.states.front().input].shape->at(profile.states.front().token_axis);
  if (std::ranges::any_of(whole.outputs, is_state)) return false;
  const std::int64_t count = tokens->value->shape[1];
  const std::int64_t last_piece = (count - 1) % prompt.tokens_at_once + 1;
  if (mask->value->shape.at(1) - last_piece > longest_past) return false;
  if (mask->value->dtype == DatumType::kInt64) return is_all_ones<std::int64_t>(*mask->value);
  return mask->value->dtype == DatumType::kInt32 && is_all_ones<std::int32_t>(*mask->value);
}

absl::StatusOr<std::vector<SessionValue>> run_in_pieces(const Dispatch& dispatch,
                                                        const Request& whole,
                                                        absl::Span<const NamedValue> inputs,
                                                        const RunOptions& options,
                                                        Dispatch::Serve serve) {
  const Prompt& prompt = dispatch.prompt;
  const LoadedModel& model = dispatch.variants.front();
  WholeOutputs outputs;
  RowSlice slice{.whole = outputs,
                 .all_rows = find_input(whole, prompt.inputs.front())->value->shape[1],
                 .axis = 1};
  const std::int64_t past = find_input(whole, prompt.mask)->value->shape[1] - slice.all_rows;
  std::vector<NamedValue> piece(inputs.begin(), inputs.end());
  // Only a new state holds no memory. It has yet to get its batch, so truncating would not do.
  const bool was_new = options.state->bytes() == 0;
  absl::Cleanup undo_pieces = [&] {
    if (slice.first_row == 0) return;
    (was_new ? options.state->reset() : options.state->truncate(past)).IgnoreError();
  };
  for (; slice.first_row < slice.all_rows; slice.first_row += slice.rows) {
    slice.rows = std::min(prompt.tokens_at_once, slice.all_rows - slice.first_row);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto& [name, value] = inputs[i];
      if (name == prompt.mask) piece[i].value.shape[1] = past + slice.first_row + slice.rows;
      if (std::ranges::count(prompt.inputs, name) == 0) continue;
      const Bytes token_bytes = *tensor_bytes(value.dtype, value.shape) / slice.all_rows;
      piece[i].value.shape[1] = slice.rows;
      piece[i].value.data =
          static_cast<const std::byte*>(value.data) + slice.first_row * token_bytes;
    }
    MEMPLAN_ASSIGN_OR_RETURN(const Request request, model.signature.check(piece, options));
    MEMPLAN_RETURN_IF_ERROR(serve(model, request, &slice).status());
  }
  std::move(undo_pieces).Cancel();
  return outputs.in_order(whole.outputs);
}

}  // namespace memplan::session
