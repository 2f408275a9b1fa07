#include "tools/execute/run_plan.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <absl/strings/str_format.h>

#include <memplan/arena_set.h>

#include "planner/audit/audit.h"
#include "planner/dims/dim_text.h"
#include "planner/read/tensor_data.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/describe.h"
#include "tools/execute/arena_run.h"
#include "tools/execute/seeded_data.h"

namespace memplan::execute {
namespace {

// Relative to the tensor's largest element: the two runs may take different paths in a kernel.
constexpr Number kTolerance = 1e-3;
// A whole run keeps single precision between nodes, where a stepped one rounds at each.
constexpr Number kToleranceOf16Bits = 3e-2;

Number tolerance_for(const Shapes& shapes) {
  const auto has_16_bits = [](const TensorShape& shape) {
    return shape.dtype == DatumType::kFloat16 || shape.dtype == DatumType::kBFloat16;
  };
  return std::ranges::any_of(shapes, has_16_bits) ? kToleranceOf16Bits : kTolerance;
}

std::vector<Number> numbers_of(const Value& value) {
  const DatumType dtype = is_number_type(value.dtype()) ? value.dtype() : DatumType::kUint8;
  return value.bytes <= 0
             ? std::vector<Number>()
             : decode_numbers(
                   dtype, std::string(reinterpret_cast<const char*>(value.data()), value.bytes));
}

Number largest_error(const std::vector<Number>& actual, const std::vector<Number>& expected) {
  Number largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    const Number error = std::abs(actual[i] - expected[i]);
    largest = std::isnan(error) ? INFINITY : std::max(largest, error);
  }
  return largest;
}

absl::Status compare_outputs(const Graph& graph, const Values& stepped, const Values& whole,
                             Number tolerance) {
  bool is_informative = false;
  for (std::size_t id = 0; id < whole.size(); ++id) {
    if (!whole[id].ort) continue;
    const std::vector<Number> expected = numbers_of(whole[id]);
    Number scale = 0;
    for (const Number number : expected)
      scale = std::isfinite(number) ? std::max(scale, std::abs(number)) : scale;
    is_informative |= scale > 0 || whole[id].bytes < 0;
    if (have_same_bits(stepped[id], whole[id])) continue;
    const std::string differs =
        "output " + quote(graph.tensors[id].name) + " differs from a run of the whole model";
    const std::vector<Number> actual = numbers_of(stepped[id]);
    if (stepped[id].shape != whole[id].shape || actual.size() != expected.size())
      return absl::DataLossError(differs + " in shape");
    const Number error = largest_error(actual, expected);
    if (error <= tolerance * scale) continue;
    return absl::DataLossError(
        absl::StrFormat("%s by up to %.3g; its largest element is %.3g, and %.3g is allowed",
                        differs, error, scale, tolerance * scale));
  }
  return is_informative ? absl::OkStatus()
                        : refused("every output is empty, zero or NaN, so the run proves nothing");
}

std::string label_of(const DimPoint& point) {
  return point.description.empty() ? "run" : "run at " + point.description;
}

class Runner {
 public:
  Runner(const Subject& subject, const DeviceResolvedMemSchema& schema)
      : subject_(subject), model_(subject.model()), schema_(schema), kernels_(model_) {}

  // OutOfRange if the model itself cannot run at this point.
  absl::StatusOr<std::string> run(const Profile& profile, const DimPoint& point) {
    MEMPLAN_ASSIGN_OR_RETURN(const Shapes shapes, subject_.inference().run(point));
    Values start = kernels_.constants();
    for (const GraphInput& input : model_.graph.inputs) {
      const TensorShape& shape = shapes[input.tensor];
      const std::string& name = model_.graph.tensors[input.tensor].name;
      if (!input.is_tensor)
        return refused("--run cannot make up a value for input ", quote(name),
                       ", which is not a tensor");
      Value& value = start[input.tensor] = allocate_tensor(shape.dtype, *shape.dims);
      if (value.bytes > 0)
        std::memcpy(value.data(), seeded_input(name, shape.dtype, *shape.dims).data(), value.bytes);
    }
    Values whole;
    try {
      whole = kernels_.run_whole(start);
    } catch (const Ort::Exception& error) {
      return absl::OutOfRangeError("ONNX Runtime cannot run the model: " + printable(error.what()));
    }

    DeviceResolvedMemSchema single = schema_;
    single.profiles = {profile};
    MEMPLAN_ASSIGN_OR_RETURN(
        const ArenaSet set,
        ArenaSet::create({single}, {.device = Device::host(), .features = schema_.features}));
    MEMPLAN_ASSIGN_OR_RETURN(const Lease lease, set.acquire());
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceMemoryPool pool, lease.pool(0));
    const absl::StatusOr<ArenaResult> stepped =
        run_in_arena(model_.graph, kernels_, pool, lease.block(), start);
    if (!stepped.ok()) return refused(stepped.status().message());
    MEMPLAN_RETURN_IF_ERROR(
        compare_outputs(model_.graph, stepped->outputs, whole, tolerance_for(shapes)));
    return absl::StrCat(profile.order.size(), " nodes ran out of a ",
                        format_bytes(profile.arena_bytes),
                        " arena, bit-identical to private buffers",
                        stepped->slots_were_exact ? "; every slot was filled exactly" : "");
  }

  // At the largest valid point of `range`, and at the smallest.
  absl::Status run_corners(const Profile& profile, const Profile& range,
                           std::vector<std::string>& lines) {
    MEMPLAN_ASSIGN_OR_RETURN(DimSpace space, space_of(subject_, schema_, range));
    MEMPLAN_ASSIGN_OR_RETURN(const Study study, study_profile(subject_, std::move(space), {}));
    const absl::StatusOr<std::string> top = run(profile, study.witness);
    MEMPLAN_RETURN_IF_ERROR(with_context(label_of(study.witness), top.status()));
    lines.push_back(absl::StrCat(label_of(study.witness), ": ", *top));

    Point lowest = study.witness.sizes;
    for (std::size_t i = 0; i < study.space.first_data_dim(); ++i)
      lowest[i] = study.space.independent()[i].min;
    const absl::StatusOr<DimPoint> point =
        study.space.point(nearest_valid_point(study.algebra->region(), lowest).value_or(lowest));
    if (!point.ok() || point->input_dims == study.witness.input_dims) return absl::OkStatus();
    const absl::StatusOr<std::string> bottom = run(profile, *point);
    if (!bottom.ok() && !absl::IsOutOfRange(bottom.status()))
      return with_context(label_of(*point), bottom.status());
    lines.push_back(absl::StrCat(
        label_of(*point), ": ",
        bottom.ok() ? *bottom : absl::StrCat("skipped, since ", bottom.status().message())));
    return absl::OkStatus();
  }

 private:
  const Subject& subject_;
  const Model& model_;
  const DeviceResolvedMemSchema& schema_;
  Kernels kernels_;
};

// The profile that a server would pick, and that with its ranges narrowed to the sizes given.
absl::StatusOr<std::pair<Profile, Profile>> choose(const DeviceResolvedMemSchema& schema,
                                                   const std::vector<std::string>& texts) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimRange> given, parse_dim_bindings(texts));
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimSize> sizes, single_sizes(given));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceMemoryPool all,
                           DeviceMemoryPool::from_schema(
                               schema, {.device = Device::host(), .features = schema.features}));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceMemoryPool chosen, all.for_dims(sizes));
  Profile narrowed = chosen.profile();
  for (DimRange& dim : narrowed.dims) {
    const auto found = std::ranges::find(given, dim.name, &DimRange::name);
    if (found != given.end() && dim.expression.empty()) dim = *found;
  }
  return std::pair(chosen.profile(), narrowed);
}

absl::StatusOr<std::vector<std::string>> run_all(const std::string& path,
                                                 const DeviceResolvedMemSchema& schema,
                                                 const std::vector<std::string>& dims) {
  MEMPLAN_RETURN_IF_ERROR(load_onnx_runtime());
  MEMPLAN_ASSIGN_OR_RETURN(const auto subject, open_subject_of(schema, {path}));
  Runner runner(*subject, schema);
  std::vector<std::string> lines;
  if (dims.empty()) {
    for (const Profile& profile : schema.profiles)
      MEMPLAN_RETURN_IF_ERROR(runner.run_corners(profile, profile, lines));
    return lines;
  }
  MEMPLAN_ASSIGN_OR_RETURN(const auto chosen, choose(schema, dims));
  MEMPLAN_RETURN_IF_ERROR(runner.run_corners(chosen.first, chosen.second, lines));
  return lines;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> run_plan(const std::string& model_path,
                                                  const DeviceResolvedMemSchema& schema,
                                                  const std::vector<std::string>& dims) {
  return without_exceptions([&] { return run_all(model_path, schema, dims); });
}

}  // namespace memplan::execute
