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

bool hides_nothing(const Request::Input& mask) {
  if (mask.is_on_gpu) return false;
  switch (mask.value->dtype) {
    case DatumType::kInt64: return is_all_ones<std::int64_t>(*mask.value);
    case DatumType::kInt32: return is_all_ones<std::int32_t>(*mask.value);
    case DatumType::kFloat32: return is_all_ones<float>(*mask.value);
    case DatumType::kBool: return is_all_ones<std::uint8_t>(*mask.value);
    default: return false;
  }
}

std::int64_t past_of(const Request& request) {
  const StatePair& cache = request.plan.ranged_profile().states.front();
  return request.plan.tensor(cache.input)->shape->at(cache.token_axis);
}

}  // namespace

bool can_run_in_pieces(const Dispatch& dispatch, const Request& whole, const RunOptions& options) {
  const Prompt& prompt = dispatch.prompt;
  if (!options.state || prompt.inputs.empty()) return false;
  const Request::Input* tokens = find_input(whole, prompt.inputs.front());
  if (tokens == nullptr || tokens->value->shape.at(1) <= prompt.tokens_at_once ||
      tokens->value->shape[0] != 1)
    return false;
  const Profile& profile = whole.plan.ranged_profile();
  const auto is_state = [&](TensorId id) {
    return std::ranges::count(profile.states, id, &StatePair::output) > 0;
  };
  if (std::ranges::any_of(whole.outputs, is_state)) return false;
  // The last piece starts from more tokens than the whole prompt does.
  const std::int64_t longest_past =
      profile.tensors[profile.states.front().input].shape->at(profile.states.front().token_axis);
  const std::int64_t before_last_piece =
      (tokens->value->shape[1] - 1) / prompt.tokens_at_once * prompt.tokens_at_once;
  if (past_of(whole) + before_last_piece > longest_past) return false;
  const Request::Input* mask = find_input(whole, prompt.mask);
  return mask != nullptr ? hides_nothing(*mask) : prompt.mask.empty();
}

absl::StatusOr<std::vector<SessionValue>> run_in_pieces(const Dispatch& dispatch,
                                                        const Request& whole,
                                                        absl::Span<const NamedValue> inputs,
                                                        const RunOptions& options,
                                                        Dispatch::Serve serve) {
  const Prompt& prompt = dispatch.prompt;
  const LoadedModel& model = dispatch.variants.front();
  const std::int64_t tokens = find_input(whole, prompt.inputs.front())->value->shape[1];
  const std::int64_t kept = std::min(tokens, whole.last_tokens.value_or(tokens));
  const std::int64_t past = past_of(whole);
  WholeOutputs outputs;
  std::vector<NamedValue> piece(inputs.begin(), inputs.end());
  // Only a new state holds no memory. It has yet to get its batch, so truncating would not do.
  const bool was_new = options.state->bytes() == 0;
  std::int64_t first = 0;
  absl::Cleanup undo_pieces = [&] {
    if (first > 0) (was_new ? options.state->reset() : options.state->truncate(past)).IgnoreError();
  };
  for (; first < tokens; first += prompt.tokens_at_once) {
    const std::int64_t end = std::min(first + prompt.tokens_at_once, tokens);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto& [name, value] = inputs[i];
      if (name == prompt.mask) piece[i].value.shape[1] = past + end;
      if (std::ranges::count(prompt.inputs, name) == 0) continue;
      const Bytes token_bytes = *tensor_bytes(value.dtype, value.shape) / tokens;
      piece[i].value.shape[1] = end - first;
      piece[i].value.data = static_cast<const std::byte*>(value.data) + first * token_bytes;
    }
    MEMPLAN_ASSIGN_OR_RETURN(Request request, model.signature.check(piece, options));
    const std::int64_t first_kept = std::clamp(tokens - kept, first, end);
    request.last_tokens = end - first_kept;
    if (first_kept == end) request.outputs.clear();
    const RowSlice slice{outputs, first_kept - (tokens - kept), end - first_kept, kept, /*axis=*/1};
    MEMPLAN_RETURN_IF_ERROR(serve(model, request, &slice).status());
  }
  std::move(undo_pieces).Cancel();
  return outputs.in_order(whole.outputs);
}

}  // namespace memplan::session
