#include "schema/plan/describe.h"

#include <array>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "schema/base/text.h"

namespace memplan {

std::string format_shape(ShapeView shape) {
  const auto append = [](std::string* out, std::int64_t dim) {
    absl::StrAppend(out, dim == kUnknownDim ? "?" : absl::StrCat(dim));
  };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", append), "]");
}

std::string format_dims(const std::vector<DimRange>& dims) {
  return absl::StrJoin(dims, ", ", [](std::string* out, const DimRange& dim) {
    absl::StrAppend(out, printable(dim.name), "=");
    if (!dim.expression.empty()) return absl::StrAppend(out, printable(dim.expression));
    absl::StrAppend(out, dim.min, dim.max == dim.min ? "" : absl::StrCat("..", dim.max));
  });
}

std::string format_range(const Profile& profile) {
  std::string text = format_dims(profile.dims);
  for (const std::string& limit : profile.limits) absl::StrAppend(&text, ", ", printable(limit));
  return text;
}

std::string format_sizes(absl::Span<const DimSize> dims) {
  return absl::StrJoin(dims, ", ", [](std::string* out, const DimSize& dim) {
    absl::StrAppend(out, printable(dim.name), "=", dim.size);
  });
}

std::string format_fingerprint(std::uint64_t fingerprint) {
  return absl::StrFormat("%016x", fingerprint);
}

std::string describe_node(NodeId id, const NodeInfo& node) {
  return absl::StrCat("node ", id, " (", printable(node.op),
                      node.name.empty() ? "" : " " + quote(node.name), ")");
}

absl::string_view name_of(Placement placement) {
  constexpr std::array kNames = {"arena", "external", "constant", "dynamic"};
  return kNames[static_cast<std::size_t>(placement)];
}

}  // namespace memplan
