#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planner/shapes/shape_inference.h"

namespace memplan {

// Which UnusualSizes count as valid.
enum class Unusual : std::uint8_t { kNone, kThoseThatRun, kAll };

// The sizes of a model's inputs, as sums of the few dims that can change by themselves.
struct FreeDims {
  struct Dim {
    std::string name;
    std::int64_t requested = 0;  // In the request that they were found from.
    std::int64_t valid = 0;      // No less than that, and where possible not 1.
    bool is_on_state = false;    // Whether a state's input has it as an axis,
    bool is_on_others = false;   // and whether another input has.
  };
  struct Axis {
    std::int64_t constant = 0;
    std::vector<std::size_t> dims = {};  // Those that are added to it.
  };

  std::vector<Dim> dims;
  std::vector<std::vector<Axis>> inputs;  // Parallel to Graph::inputs.
  Unusual unusual = Unusual::kNone;       // All, if the request has some.

  std::vector<Dims> input_dims_at(const Point& sizes) const;
  std::string expression_of(const Axis& axis) const;
  // As --shape takes them: "mask=batch,past+seq,".
  std::vector<std::string> input_shapes(const Graph& graph) const;
};

bool is_valid_at(const ShapeInference& inference, std::vector<Dims> input_dims,
                 Unusual allowed = Unusual::kNone);

// `request` has the shape of each input. Fails if the model is invalid there.
absl::StatusOr<FreeDims> find_free_dims(const ShapeInference& inference,
                                        const std::vector<Dims>& request);

// Small shapes at which the model is valid, with the named dims of `given` within their ranges.
absl::StatusOr<std::vector<Dims>> find_valid_request(const ShapeInference& inference,
                                                     std::vector<DimRange> given);

}  // namespace memplan
