#include "tools/execute/run_plan.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <memplan/arena_set.h>

#include "planner/audit/audit.h"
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

std::vector<Number> numbers_of(const Value& value) {
  const DatumType dtype = is_number_type(value.dtype()) ? value.dtype() : DatumType::kUint8;
  return value.bytes <= 0
             ? std::vector<Number>()
             : decode_numbers(
                   dtype, std::string(reinterpret_cast<const char*>(value.data()), value.bytes));
}

absl::Status compare_outputs(const Graph& graph, const Values& stepped, const Values& whole) {
  bool is_informative = false;
  for (std::size_t id = 0; id < whole.size(); ++id) {
    if (!whole[id].ort) continue;
    const std::vector<Number> expected = numbers_of(whole[id]);
    Number scale = 0;
    for (const Number number : expected)
      scale = std::isfinite(number) ? std::max(scale, std::abs(number)) : scale;
    is_informative |= scale > 0 || whole[id].bytes < 0;
    if (have_same_bits(stepped[id], whole[id])) continue;
    const auto is_close = [&](Number a, Number b) {
      return a == b || std::abs(a - b) <= kTolerance * scale || (std::isnan(a) && std::isnan(b));
    };
    if (stepped[id].shape != whole[id].shape ||
        !std::ranges::equal(numbers_of(stepped[id]), expected, is_close)) {
      return absl::DataLossError(absl::StrCat("output ", quote(graph.tensors[id].name),
                                              " differs from a run of the whole model"));
    }
  }
  return is_informative ? absl::OkStatus()
                        : refused("every output is empty, zero or NaN, so the run proves nothing");
}

class Runner {
 public:
  Runner(const Subject& subject, const DeviceResolvedMemSchema& schema)
      : model_(subject.model()),
        schema_(schema),
        engine_(subject.engine()),
        inference_(subject.inference()),
        kernels_(model_) {}

  // OutOfRange if the model itself cannot run at this point.
  absl::StatusOr<std::string> run(const Profile& profile, const DimPoint& point) {
    MEMPLAN_ASSIGN_OR_RETURN(const Shapes shapes, inference_.run(point));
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
    MEMPLAN_RETURN_IF_ERROR(compare_outputs(model_.graph, stepped->outputs, whole));
    return absl::StrCat(profile.order.size(), " nodes ran out of a ",
                        format_bytes(profile.arena_bytes),
                        " arena, bit-identical to private buffers",
                        stepped->slots_were_exact ? "; every slot was filled exactly" : "");
  }

  absl::Status run_corners(const Profile& profile, const std::vector<DimRange>& dims,
                           std::vector<std::string>& lines) {
    MEMPLAN_ASSIGN_OR_RETURN(
        const DimSpace space,
        DimSpace::create(model_.graph, dims, schema_.input_shapes, engine_.bounded_dims));
    const std::vector<std::vector<std::int64_t>> samples =
        space.sample(std::ssize(model_.graph.nodes));
    std::vector<Dims> top_inputs;
    for (std::size_t corner = 0; corner < std::min<std::size_t>(samples.size(), 2); ++corner) {
      const absl::StatusOr<DimPoint> point = space.point(samples[corner]);
      if (corner == 1 && (!point.ok() || point->input_dims == top_inputs)) break;
      MEMPLAN_RETURN_IF_ERROR(point.status());
      top_inputs = point->input_dims;
      const absl::StatusOr<std::string> line = run(profile, *point);
      const std::string label = point->description.empty() ? "run" : "run at " + point->description;
      if (!line.ok() && !(corner == 1 && absl::IsOutOfRange(line.status())))
        return with_context(label, line.status());
      lines.push_back(absl::StrCat(
          label, ": ",
          line.ok() ? *line : absl::StrCat("skipped, since ", line.status().message())));
    }
    return absl::OkStatus();
  }

 private:
  const Model& model_;
  const DeviceResolvedMemSchema& schema_;
  const Engine& engine_;
  const ShapeInference& inference_;
  Kernels kernels_;
};

// The profile that a server would pick, with its ranges narrowed to the sizes given.
absl::StatusOr<std::pair<Profile, std::vector<DimRange>>> choose(
    const DeviceResolvedMemSchema& schema, const std::vector<std::string>& texts) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimRange> given, parse_dim_bindings(texts));
  std::vector<DimSize> sizes;
  for (const DimRange& dim : given) {
    if (dim.min != dim.max || !dim.expression.empty())
      return invalid("--dim ", format_dims({dim}), ": a run needs one size");
    sizes.push_back({dim.name, dim.min});
  }
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceMemoryPool all,
                           DeviceMemoryPool::from_schema(
                               schema, {.device = Device::host(), .features = schema.features}));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceMemoryPool chosen, all.for_dims(sizes));
  std::vector<DimRange> dims = chosen.profile().dims;
  for (DimRange& dim : dims) {
    const auto found = std::ranges::find(given, dim.name, &DimRange::name);
    if (found != given.end() && dim.expression.empty()) dim = *found;
  }
  return std::pair(chosen.profile(), dims);
}

absl::StatusOr<std::vector<std::string>> run_all(const std::string& path,
                                                 const DeviceResolvedMemSchema& schema,
                                                 const std::vector<std::string>& dims) {
  MEMPLAN_RETURN_IF_ERROR(load_onnx_runtime());
  MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model({path}));
  MEMPLAN_ASSIGN_OR_RETURN(const auto subject, open_subject_of(schema, std::move(model)));
  Runner runner(*subject, schema);
  std::vector<std::string> lines;
  if (dims.empty()) {
    for (const Profile& profile : schema.profiles)
      MEMPLAN_RETURN_IF_ERROR(runner.run_corners(profile, profile.dims, lines));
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
