#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/strings/string_view.h>

#include <memplan/schema.h>

// The parts of a plan as messages show them.
namespace memplan {

std::string format_shape(ShapeView shape);                   // "[1, ?, 64]"
std::string format_dims(const std::vector<DimRange>& dims);  // "batch=1, seq=1..128"
std::string format_range(const Profile& profile);            // Its dims and its limits.
std::string format_sizes(absl::Span<const DimSize> dims);
std::string format_fingerprint(std::uint64_t fingerprint);
std::string describe_node(NodeId id, const NodeInfo& node);  // `node 3 (Relu "act")`

absl::string_view name_of(Placement placement);
inline constexpr int kDatumTypeCount = std::size(internal::kElementBits);
std::optional<DatumType> datum_type_named(absl::string_view name);

}  // namespace memplan
