#pragma once

#include <absl/status/statusor.h>

#include "runtime/ort/provider.h"

// Where ONNX Runtime's fusing depends on the processor that it runs on. Each is found by trying it.
namespace memplan::session {

// How many channels its blocked layout takes together.
absl::StatusOr<std::int64_t> block_channels_of(const OrtLibrary& ort);

// The config entry that asks for products of 8-bit integers that cannot saturate.
inline constexpr const char* kExactProducts = "session.x64quantprecision";
bool asks_for_exact_products(const Provider& provider);
// Whether that entry has signed weights rewritten as unsigned ones, which only some processors
// need.
absl::StatusOr<bool> rewrites_signed_weights(const OrtLibrary& ort);

}  // namespace memplan::session
