#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/graph/graph.h"
#include "schema/dim_expression.h"

namespace memplan {

// One size for every dim.
struct DimPoint {
  DimValues values;
  std::vector<Dims> input_dims;  // Parallel to Graph::inputs.
  std::string description;       // "batch=2, seq=7"
};

// Refuses a negative or empty range, a malformed expression, and a name given twice.
absl::Status check_dim_ranges(const std::vector<DimRange>& dims);

// `value` is "8", "1..512" or an expression.
absl::StatusOr<DimRange> parse_dim_range(const std::string& name, absl::string_view value);

// Bindings such as "batch=1,seq=1..128", one or more to a text.
absl::StatusOr<std::vector<DimRange>> parse_dim_bindings(const std::vector<std::string>& texts);

// All the input sizes that one profile stands for.
class DimSpace {
 public:
  // `input_shapes` are overrides such as "x=1x3x224x224". `bounded_dims` vary like input dims, but
  // callers never give them, so they are not part of dims().
  static absl::StatusOr<DimSpace> create(const Graph& graph, std::vector<DimRange> bindings,
                                         const std::vector<std::string>& input_shapes,
                                         const std::vector<DimRange>& bounded_dims);

  // Independent dims first, then each expression after those it uses.
  const std::vector<DimRange>& dims() const { return dims_; }

  // The points to evaluate, top corner first and bottom corner second: every point if there are
  // few, otherwise corners and a spread of inner points. Each lists the sizes of the independent
  // dims.
  std::vector<std::vector<std::int64_t>> sample(std::int64_t node_count) const;

  // Fails where an expression is negative or undefined.
  absl::StatusOr<DimPoint> point(const std::vector<std::int64_t>& sizes) const;

 private:
  absl::Status add_override(const Graph& graph, const std::string& text);
  absl::Status check_names(const Graph& graph) const;
  absl::Status order_dims();

  std::vector<DimRange> dims_;
  std::vector<DimRange> independent_;
  std::vector<std::optional<std::vector<std::string>>> input_expressions_;
};

}  // namespace memplan
