#pragma once

#include "planner/shapes/call.h"
#include "planner/symbolic/slice.h"

// Where ONNX's inference lacks a rule, loses ranks, or errs.
namespace memplan::shapes::rules {

void constant(Call& call);
void shape(Call& call);
void size(Call& call);
void cast(Call& call);
void compare(Call& call);
void dropout(Call& call);
void reshape(Call& call);
void slice(Call& call);
void split(Call& call);
void expand(Call& call);
void constant_of_shape(Call& call);
void tile(Call& call);
void range(Call& call);
void top_k(Call& call);
void reduce(Call& call);
void non_zero(Call& call);
void compress(Call& call);
void unique(Call& call);
void stft(Call& call);
void max_unpool(Call& call);
void resize(Call& call);
void pool(Call& call);
void conv_transpose(Call& call);
void squeeze(Call& call);
void like_input(Call& call);

// Kernels divide in double, but some take the span in the tensor's own type and some in double.
std::optional<std::pair<std::int64_t, std::int64_t>> range_lengths(const Call& call);

// A Slice on each axis of its input; `count` is kUnknownDim where it cannot be known.
absl::InlinedVector<SliceAxis, 5> resolve_slice(const Call& call);

}  // namespace memplan::shapes::rules
