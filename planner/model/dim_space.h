#pragma once

#include <map>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/model/graph.h"
#include "planner/symbolic/algebra.h"
#include "schema/plan/dim_expression.h"

namespace memplan {

// One size for every dim.
struct DimPoint {
  Point sizes;  // Of the independent dims.
  DimValues values;
  std::vector<Dims> input_dims;     // Parallel to Graph::inputs.
  std::string description;          // "batch=2, seq=7"
  bool covers_open_choices = true;  // If not, a size that is one of several stays unknown.
};

// A formula for every dim.
struct DimFormulas {
  Algebra* algebra = nullptr;  // Its dims are the independent ones.
  absl::flat_hash_map<std::string, Formula> values;
  std::vector<Formulas> input_dims;

  absl::StatusOr<Formula> evaluate(const std::string& text,
                                   Division division = Division::kRoundsDown) const;
};

// What the user says of a profile.
struct DimOptions {
  std::vector<DimRange> dims;
  std::vector<std::string> input_shapes;  // Overrides such as "x=1x3x224x224".
  std::vector<std::string> limits;
  // These vary like input dims, but the data decides them, so they are not part of dims().
  std::vector<DimRange> data_dims;
};

// All the input sizes that one profile stands for.
class DimSpace {
 public:
  // `ties` are expressions to suggest, by name, if dims are unbound.
  static absl::StatusOr<DimSpace> create(const Graph& graph, const DimOptions& options,
                                         const std::map<std::string, std::string>& ties = {});
  // Those that create() would complain of.
  static std::vector<std::string> unbound_dims(const Graph& graph, const DimOptions& options);

  // Independent dims first, then each expression after those it uses.
  const std::vector<DimRange>& dims() const { return dims_; }
  // The independent ones of dims(), then the data dims.
  const std::vector<DimRange>& independent() const { return independent_; }
  std::size_t first_data_dim() const { return first_data_dim_; }
  const std::vector<std::string>& limits() const { return limits_; }
  void add_data_dim(DimRange dim) { independent_.push_back(std::move(dim)); }
  void leave_open_choices_unknown() { covers_open_choices_ = false; }

  // Fails where an expression is negative or undefined.
  absl::StatusOr<DimPoint> point(const Point& sizes) const;
  Point top_corner() const;
  // Adds the dims and the limits to an empty algebra.
  absl::StatusOr<DimFormulas> formulas(Algebra& algebra) const;

 private:
  struct InputDims {
    std::vector<std::string> expressions;
    Division division = Division::kRoundsDown;
  };
  struct Usage {
    std::vector<std::string> used;
    std::vector<std::string> unbound;
    std::vector<std::string> inputs_with_unbound;
  };

  absl::Status read_inputs(const Graph& graph, const DimOptions& options);
  absl::Status add_override(const Graph& graph, const std::string& text);
  Usage usage_of_names(const Graph& graph) const;
  absl::Status check_names(const Graph& graph,
                           const std::map<std::string, std::string>& ties) const;
  absl::Status order_dims();

  std::vector<DimRange> dims_;
  std::vector<DimRange> independent_;
  std::size_t first_data_dim_ = 0;
  bool covers_open_choices_ = true;
  std::vector<std::string> limits_;
  std::vector<std::optional<InputDims>> inputs_;
};

}  // namespace memplan
