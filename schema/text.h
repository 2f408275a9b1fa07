#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/strings/string_view.h>

#include <memplan/schema.h>

namespace memplan {

// Escapes control characters, bidirectional overrides and broken UTF-8: names come from the model,
// and must not steer a terminal.
std::string printable(absl::string_view text);
std::string quote(absl::string_view name);

std::string format_bytes(Bytes bytes);                       // "9.19 MiB"
std::string format_shape(ShapeView shape);                   // "[1, ?, 64]"
std::string format_dims(const std::vector<DimRange>& dims);  // "batch=1, seq=1..128"
std::string format_fingerprint(std::uint64_t fingerprint);
std::string describe_node(NodeId id, const NodeInfo& node);  // `node 3 (Relu "act")`

absl::string_view name_of(Placement placement);
std::optional<DatumType> datum_type_named(absl::string_view name);

// `; did you mean "x"?` for the closest candidate, or nothing if none is close.
std::string suggestion(absl::string_view word, const std::vector<std::string>& candidates);

}  // namespace memplan
