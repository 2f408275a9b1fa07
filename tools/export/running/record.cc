#include <memplan/export.h>
#include <memplan/onnxruntime.h>

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "planner/operators/table.h"
#include "runtime/ort/ort_values.h"
#include "schema/base/text.h"
#include "tools/export/output_files.h"
#include "tools/export/running/corners.h"
#include "tools/export/running/size_grid.h"
#include "tools/export/running/test_data.h"

namespace memplan::running {
namespace {

absl::StatusOr<ShapeInference> read_for_inference(const std::string& path) {
  MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model({path}));
  return ShapeInference::create(std::move(model), "", /*bounds_dynamic=*/false, look_up_operator);
}

// Made-up inputs are made only when they are run, since all of them together can be large.
struct Request {
  OrtRequests::Request described;
  std::function<absl::StatusOr<Values>()> values;
};

absl::StatusOr<std::vector<Request>> requests_to_record(const ShapeInference& inference,
                                                        const RecordOptions& options) {
  const Graph& graph = inference.graph();
  std::vector<Request> requests;
  const auto add = [&](std::string label, const auto& shape_of, auto values) {
    requests.push_back({{std::move(label)}, std::move(values)});
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const ShapeView shape = shape_of(i);
      requests.back().described.inputs.push_back(
          {graph.tensors[graph.inputs[i].tensor].name, {shape.begin(), shape.end()}});
    }
  };
  if (!options.data_folder.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<TestData> sets,
                             read_test_data(options.data_folder, inference.model()));
    for (const TestData& set : sets) {
      const auto shape_of = [&](std::size_t i) {
        return set.inputs[graph.inputs[i].tensor].shape();
      };
      add(printable(set.folder), shape_of, [inputs = set.inputs] { return inputs; });
    }
    return requests;
  }
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimPoint> points,
                           size_grid(inference, options.dims, options.shapes));
  for (const DimPoint& point : points) {
    const auto shape_of = [&](std::size_t i) { return ShapeView(point.input_dims[i]); };
    add(label_of(point), shape_of, [inference, point] { return seeded_inputs(inference, point); });
  }
  return requests;
}

// A stock session that takes its memory from an OrtArena.
class StockSession {
 public:
  StockSession(const Model& model, const session::OrtLibrary& ort, OrtArena arena, int threads)
      : graph_(model.graph), ort_(ort), arena_(std::move(arena)) {
    environment_.RegisterAllocator(arena_.allocator());
    Ort::SessionOptions options;
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL)
        .SetIntraOpNumThreads(threads)
        .DisableMemPattern()
        .AddConfigEntry("session.use_env_allocators", "1");
    session_ = Ort::Session(environment_, model.source.path.c_str(), options);
    environment_.UnregisterAllocator(arena_.allocator()->Info(arena_.allocator()));
  }

  // It keeps the outputs until the next run.
  absl::Status run(const Values& values) {
    std::vector<const char*> input_names;
    std::vector<session::Owned<OrtValue>> owners;
    std::vector<const OrtValue*> inputs;
    for (const GraphInput& input : graph_.inputs) {
      input_names.push_back(graph_.tensors[input.tensor].name.c_str());
      MEMPLAN_ASSIGN_OR_RETURN(owners.emplace_back(),
                               session::to_ort(ort_, SessionValue::of(values[input.tensor])));
      inputs.push_back(owners.back().get());
    }
    std::vector<const char*> output_names;
    for (const TensorInfo& tensor : graph_.tensors) {
      if (tensor.is_graph_output) output_names.push_back(tensor.name.c_str());
    }
    outputs_ = std::vector<Ort::Value>(output_names.size());
    return ort_.check(ort_.api().Run(session_, nullptr, input_names.data(), inputs.data(),
                                     inputs.size(), output_names.data(), outputs_.size(),
                                     reinterpret_cast<OrtValue**>(outputs_.data())));
  }

 private:
  const Graph& graph_;
  const session::OrtLibrary& ort_;
  OrtArena arena_;
  Ort::Env environment_{ORT_LOGGING_LEVEL_FATAL};
  Ort::Session session_{nullptr};
  std::vector<Ort::Value> outputs_;
};

std::string text_of(const OrtModelSummary& summary, const char* version) {
  return absl::StrCat(summary.recordings, " size(s) recorded with ONNX Runtime ", version,
                      "\n  arena           ", format_bytes(summary.arena_bytes), " for ",
                      summary.allocations, " allocations, of which ",
                      format_bytes(summary.peak_bytes), " are live at once\n  smallest lease  ",
                      format_bytes(summary.smallest_arena_bytes), "\n");
}

absl::StatusOr<RecordResult> record_on_cpu(const std::string& path, const std::string& output_path,
                                           const RecordOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto inference, read_for_inference(path));
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<Request> requests,
                           requests_to_record(inference, options));
  MEMPLAN_ASSIGN_OR_RETURN(const session::OrtLibrary* ort, session::OrtLibrary::open(""));
  Ort::InitApi(&ort->api());
  MEMPLAN_ASSIGN_OR_RETURN(
      const OrtArena arena,
      OrtArena::create(ort->api(), {.device = Device::host(), .keeps_other_allocator = true}));
  MEMPLAN_ASSIGN_OR_RETURN(const OrtArena::Model model,
                           arena.start_model({.model_path = path,
                                              .onnxruntime_version = ort->version(),
                                              .provider = "CPUExecutionProvider",
                                              .threads = options.threads,
                                              .reuses_buffers = true}));
  StockSession session(inference.model(), *ort, arena, options.threads);

  OrtRequests given{.are_made_up = options.data_folder.empty()};
  for (const Request& request : requests) given.requests.push_back(request.described);
  given.perform = [&](std::size_t index, OrtRequests::Step /*step*/) {
    if (options.on_progress) options.on_progress("recording: " + given.requests[index].label);
    MEMPLAN_ASSIGN_OR_RETURN(const Values values, requests[index].values());
    return session.run(values);
  };
  MEMPLAN_ASSIGN_OR_RETURN(std::vector<std::string> warnings, model.record(given));
  if (!output_path.empty()) MEMPLAN_RETURN_IF_ERROR(model.save(output_path));
  return RecordResult{text_of(model.summary(), ort->version()), std::move(warnings)};
}

absl::StatusOr<std::vector<std::vector<RecordedInput>>> list_sizes(const std::string& model_path,
                                                                   const RecordOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto inference, read_for_inference(model_path));
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimPoint> points,
                           size_grid(inference, options.dims, options.shapes));
  std::vector<std::vector<RecordedInput>> sizes;
  for (const DimPoint& point : points) {
    MEMPLAN_ASSIGN_OR_RETURN(const Shapes shapes, inference.run(point));
    std::vector<RecordedInput>& inputs = sizes.emplace_back();
    for (const GraphInput& input : inference.graph().inputs) {
      const TensorShape& shape = shapes[input.tensor];
      const std::string& name = inference.graph().tensors[input.tensor].name;
      if (!shape.is_sized())
        return refused("no value can be made up for input ", quote(name),
                       ", which is not a tensor of numbers");
      inputs.push_back({name, shape.dtype, {shape.dims->begin(), shape.dims->end()}});
    }
  }
  return sizes;
}

}  // namespace
}  // namespace memplan::running

namespace memplan {

using namespace running;

absl::StatusOr<std::vector<std::vector<RecordedInput>>> sizes_to_record(
    const std::string& model_path, const RecordOptions& options) {
  auto sizes = without_exceptions([&] { return list_sizes(model_path, options); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), sizes.status()));
  return sizes;
}

absl::StatusOr<RecordResult> record_model(const std::string& model_path,
                                          const std::string& output_path,
                                          const RecordOptions& options) {
  MEMPLAN_RETURN_IF_ERROR(check_not_an_input(output_path, files_of_model(model_path, output_path)));
  absl::StatusOr<RecordResult> result =
      without_exceptions([&] { return record_on_cpu(model_path, output_path, options); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), result.status()));
  return result;
}

}  // namespace memplan
