#pragma once

#include <optional>

#include "runtime/bind/bindings.h"

namespace memplan::session {

// In a profile with a state, the first axis of the tensor whose size is a dim that no state has.
std::optional<std::size_t> token_axis_of(const Profile& profile, TensorId id);

// A decoder's last product, which makes its logits of one token at a time. It can be given only the
// last tokens, since nothing else reads its output.
struct Head {
  NodeId node = 0;
  TensorId input = kNoTensor;  // Both have the tokens on the axis before their last.
  TensorId output = kNoTensor;
};
inline constexpr const char* kInputOfTheHead = "memplan's tokens for the head";
std::optional<Head> find_head(const BindingRules& rules, const Bindings& bindings);

}  // namespace memplan::session
