#include "tools/export/record.h"

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "planner/operators/table.h"
#include "runtime/engines/ort_arena/recorded_model.h"
#include "runtime/engines/session/ort_values.h"
#include "schema/base/text.h"
#include "tools/export/corners.h"
#include "tools/export/size_grid.h"
#include "tools/export/test_data.h"

namespace memplan::execute {
namespace {

absl::StatusOr<ShapeInference> prepare_inference(const std::string& path) {
  MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model({path}));
  return ShapeInference::create(std::move(model), "", /*bounds_dynamic=*/false, look_up_operator);
}

struct Request {
  std::string label;
  std::function<absl::StatusOr<Values>()> inputs;
};

absl::StatusOr<std::vector<Request>> requests_to_record(const ShapeInference& inference,
                                                        const RecordOptions& options) {
  std::vector<Request> requests;
  if (!options.data_folder.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<TestData> sets,
                             read_test_data(options.data_folder, inference.model()));
    for (const TestData& set : sets)
      requests.push_back({printable(set.folder), [inputs = set.inputs] { return inputs; }});
    return requests;
  }
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimPoint> points,
                           size_grid(inference, options.dims, options.shapes));
  for (const DimPoint& point : points)
    requests.push_back(
        {label_of(point), [&inference, point] { return seeded_inputs(inference, point); }});
  return requests;
}

class Recorder {
 public:
  Recorder(const ShapeInference& inference, const session::OrtLibrary& ort, OrtArena arena,
           int threads)
      : inference_(inference), ort_(ort), arena_(std::move(arena)) {
    environment_.RegisterAllocator(arena_.allocator());
    Ort::SessionOptions options;
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL)
        .SetIntraOpNumThreads(threads)
        .DisableMemPattern()
        .AddConfigEntry("session.use_env_allocators", "1");
    session_ = Ort::Session(environment_, inference.model().source.path.c_str(), options);
    environment_.UnregisterAllocator(arena_.allocator()->Info(arena_.allocator()));
  }

  // Records it if `model` is given.
  absl::Status run(const Request& request, internal::OrtModelCore* model) {
    MEMPLAN_ASSIGN_OR_RETURN(const Values values, request.inputs());
    std::vector<OrtInputShape> shapes;
    std::vector<const char*> input_names;
    std::vector<session::Owned<OrtValue>> owners;
    std::vector<const OrtValue*> inputs;
    for (const GraphInput& input : inference_.graph().inputs) {
      const SessionValue value = SessionValue::of(values[input.tensor]);
      input_names.push_back(inference_.graph().tensors[input.tensor].name.c_str());
      shapes.push_back({input_names.back(), value.shape});
      MEMPLAN_ASSIGN_OR_RETURN(owners.emplace_back(), session::to_ort(ort_, value));
      inputs.push_back(owners.back().get());
    }
    std::vector<const char*> output_names;
    for (const TensorInfo& tensor : inference_.graph().tensors) {
      if (tensor.is_graph_output) output_names.push_back(tensor.name.c_str());
    }
    std::vector<Ort::Value> outputs(output_names.size());  // They must outlive the run.
    std::optional<OrtArena::Run> scope;
    if (model != nullptr) {
      MEMPLAN_ASSIGN_OR_RETURN(OrtArena::Run begun,
                               model->begin_recording(shapes, /*is_bound=*/false));
      scope.emplace(std::move(begun));
    }
    absl::Status status = ort_.check(ort_.api().Run(
        session_, nullptr, input_names.data(), inputs.data(), inputs.size(), output_names.data(),
        outputs.size(), reinterpret_cast<OrtValue**>(outputs.data())));
    scope.reset();
    if (!status.ok() && model != nullptr) model->forget(shapes);
    return status;
  }

 private:
  const ShapeInference& inference_;
  const session::OrtLibrary& ort_;
  OrtArena arena_;
  Ort::Env environment_{ORT_LOGGING_LEVEL_FATAL};
  Ort::Session session_{nullptr};
};

std::string summary_of(const internal::RecordingFile& file) {
  const auto arena_of = [](const internal::RecordingFile::Item& item) {
    return item.recording->arena_bytes;
  };
  const internal::Recording& largest = *std::ranges::max(file.items, {}, arena_of).recording;
  return absl::StrCat(file.items.size(), " size(s) recorded with ONNX Runtime ",
                      file.session.onnxruntime_version, "\n  arena           ",
                      format_bytes(largest.arena_bytes), " for ", largest.entries.size(),
                      " allocations, of which ", format_bytes(largest.peak_bytes),
                      " are live at once\n  smallest lease  ",
                      format_bytes(arena_of(std::ranges::min(file.items, {}, arena_of))), "\n");
}

absl::StatusOr<Recorded> record_all(const std::string& path, const RecordOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto inference, prepare_inference(path));
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<Request> requests,
                           requests_to_record(inference, options));
  MEMPLAN_ASSIGN_OR_RETURN(const session::OrtLibrary* ort, session::OrtLibrary::open(""));
  Ort::InitApi(&ort->api());
  MEMPLAN_ASSIGN_OR_RETURN(const OrtArena arena,
                           OrtArena::create(ort->api(), {.device = Device::host()}));
  const OrtSessionFacts facts{path,
                              std::nullopt,
                              ort->version(),
                              "CPUExecutionProvider",
                              options.threads,
                              /*reuses_buffers=*/true};
  MEMPLAN_ASSIGN_OR_RETURN(const auto model,
                           internal::OrtModelCore::start(internal::OrtAccess::core(arena), facts));
  Recorder recorder(inference, *ort, arena, options.threads);
  MEMPLAN_RETURN_IF_ERROR(with_context(requests[0].label, recorder.run(requests[0], nullptr)));
  Recorded result;
  for (const Request& request : requests) {
    if (options.on_progress) options.on_progress("recording: " + request.label);
    const absl::Status status = recorder.run(request, model.get());
    if (!options.data_folder.empty()) MEMPLAN_RETURN_IF_ERROR(with_context(request.label, status));
    if (!status.ok())
      result.warnings.push_back(absl::StrCat(request.label, " is left out: ", status.message()));
  }
  const internal::RecordingFile file = model->to_file();
  if (file.items.empty()) return refused("no size could be recorded");
  result.file_bytes = serialize_recordings(file);
  result.summary = summary_of(file);
  return result;
}

}  // namespace

absl::StatusOr<std::vector<std::vector<RecordedInput>>> sizes_to_record(
    const std::string& model_path, const RecordOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto inference, prepare_inference(model_path));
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

absl::StatusOr<Recorded> record(const std::string& model_path, const RecordOptions& options) {
  return without_exceptions([&] { return record_all(model_path, options); });
}

}  // namespace memplan::execute
