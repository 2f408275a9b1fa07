#include <chrono>

#include <absl/strings/str_format.h>

#include <memplan/export.h>
#include <memplan/session.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"
#include "tools/export/running/corners.h"
#include "tools/export/running/test_data.h"

namespace memplan::running {
namespace {

absl::StatusOr<std::vector<TestData>> requests_for(const ShapeInference& inference,
                                                   const DeviceResolvedMemSchema& schema,
                                                   const RunRequests& requests) {
  if (!requests.data_folder.empty()) return read_test_data(requests.data_folder, inference.model());
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<Corners> all,
                           corners_of(inference, schema, requests.dims));
  std::vector<TestData> sets;
  for (const Corners& corners : all) {
    const std::string& sizes = corners.top.description;
    TestData& data =
        sets.emplace_back(sizes.empty() ? "seeded inputs" : "seeded inputs at " + sizes);
    MEMPLAN_ASSIGN_OR_RETURN(data.inputs, seeded_inputs(inference, corners.top));
  }
  return sets;
}

std::string describe(const SessionValue& value) {
  switch (value.kind) {
    case SessionValue::Kind::kSequence: return absl::StrCat("a sequence of ", value.items.size());
    case SessionValue::Kind::kMap: return "a map";
    case SessionValue::Kind::kNone: return "absent";
    default: return absl::StrCat(name_of(value.dtype), format_shape(value.shape));
  }
}

absl::Status serve(const Session& session, const DeviceResolvedMemSchema& schema,
                   const TestData& data, std::vector<std::string>& lines) {
  std::vector<NamedValue> inputs;
  RunOptions options;
  std::vector<std::size_t> output_ids;
  for (std::size_t id = 0; id < schema.tensors.size(); ++id) {
    if (const DeviceTensor& input = data.inputs[id])
      inputs.push_back({schema.tensors[id].name, SessionValue::of(input)});
    if (!schema.tensors[id].is_graph_output) continue;
    options.outputs.push_back(schema.tensors[id].name);
    output_ids.push_back(id);
  }
  const std::int64_t calls_before = session.stats().kernel_calls;
  const auto start = std::chrono::steady_clock::now();
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<SessionValue> outputs,
                           session.run_values(inputs, options));
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;

  lines.push_back(absl::StrFormat("%s: %d nodes in %d kernel calls, %.1f ms",
                                  printable(data.folder), schema.nodes.size(),
                                  session.stats().kernel_calls - calls_before, time.count()));
  Values by_id(schema.tensors.size());
  for (std::size_t i = 0; i < output_ids.size(); ++i) {
    by_id[output_ids[i]] = outputs[i].owner;
    lines.push_back(absl::StrCat("  ", printable(options.outputs[i]), "  ", describe(outputs[i])));
  }
  MEMPLAN_ASSIGN_OR_RETURN(const std::optional<double> error, compare_with(data, by_id, schema));
  if (error) lines.push_back(absl::StrFormat("  within %.1g of the output files", *error));
  return absl::OkStatus();
}

}  // namespace
}  // namespace memplan::running

namespace memplan {

using namespace running;

absl::StatusOr<std::vector<std::string>> run_session(const std::string& model_path,
                                                     const DeviceResolvedMemSchema& schema,
                                                     const RunRequests& requests,
                                                     const RunKernels& kernels, int threads) {
  return without_exceptions([&]() -> absl::StatusOr<std::vector<std::string>> {
    MEMPLAN_ASSIGN_OR_RETURN(const Device device, Device::named(kernels.device));
    MEMPLAN_ASSIGN_OR_RETURN(const Session session,
                             Session::create(model_path, schema,
                                             {.threads = threads,
                                              .device = device,
                                              .custom_op_libraries = kernels.custom_op_libraries,
                                              .cuda_options = kernels.cuda_options}));
    MEMPLAN_ASSIGN_OR_RETURN(const auto inference, inference_for_plan(schema, {model_path}));
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<TestData> sets,
                             requests_for(inference, schema, requests));
    std::vector<std::string> lines;
    for (const TestData& data : sets)
      MEMPLAN_RETURN_IF_ERROR(
          with_context(printable(data.folder), serve(session, schema, data, lines)));
    const ArenaSetStats stats = session.arenas().stats();
    lines.push_back(absl::StrCat("at most ", format_bytes(stats.peak_leased_bytes),
                                 " of the arena, and ", format_bytes(stats.fallback_peak_bytes),
                                 " for outputs, dynamic tensors and scratch"));
    if (const std::int64_t unbound = session.stats().unbound_tensors; unbound > 0)
      lines.push_back(absl::StrCat(
          unbound, " tensor(s) could not be bound to their slots, and came from the pool"));
    return lines;
  });
}

}  // namespace memplan
