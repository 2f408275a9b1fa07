#include <chrono>

#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <memplan/export.h>
#include <memplan/session.h>

#include "planner/model/dim_text.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"
#include "tools/export/running/corners.h"
#include "tools/export/running/kernel_options.h"
#include "tools/export/running/loop_watchdog.h"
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
                   const TestData& data, const WaitLimit& limit, std::vector<std::string>& lines) {
  std::vector<NamedValue> inputs;
  RunOptions options{.stop = limit.stop};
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

absl::StatusOr<std::vector<std::string>> serve_all(const Session& session,
                                                   const DeviceResolvedMemSchema& schema,
                                                   const Model& model,
                                                   const std::vector<TestData>& sets,
                                                   bool are_made_up) {
  std::vector<std::string> lines;
  LoopWatchdog watchdog(model);
  for (const TestData& data : sets) {
    const auto run = [&](const WaitLimit& limit) {
      return serve(session, schema, data, limit, lines);
    };
    MEMPLAN_RETURN_IF_ERROR(
        with_context(printable(data.folder), are_made_up ? watchdog.watch(run) : run({})));
  }
  const ArenaSetStats stats = session.arenas().stats();
  lines.push_back(absl::StrCat("at most ", format_bytes(stats.peak_leased_bytes),
                               " of the arena, and ", format_bytes(stats.fallback_peak_bytes),
                               " for outputs, dynamic tensors and scratch"));
  if (const std::int64_t unbound = session.stats().unbound_tensors; unbound > 0)
    lines.push_back(absl::StrCat(
        unbound, " tensor(s) could not be bound to their slots, and came from the pool"));
  return lines;
}

// A compiled folder may have only a graph for one row, so its requests are made at one row, and
// then given as many as were asked for.
absl::StatusOr<std::vector<TestData>> requests_with_rows(const CompiledModel& compiled,
                                                         const ShapeInference& inference,
                                                         RunRequests requests) {
  const DeviceResolvedMemSchema& schema = compiled.graphs.front().plan;
  if (compiled.row_inputs.empty() || !requests.data_folder.empty() ||
      !compiled.graphs.front().is_split)
    return requests_for(inference, schema, requests);
  MEMPLAN_ASSIGN_OR_RETURN(std::vector<DimRange> dims, parse_dim_bindings(requests.dims));
  std::int64_t rows = compiled.most_rows;
  for (DimRange& dim : dims) {
    if (dim.name == compiled.row_dim) rows = std::exchange(dim, {dim.name, 1, 1}).max;
  }
  if (!dims.empty()) requests.dims = {absl::StrReplaceAll(format_dims(dims), {{", ", ","}})};
  MEMPLAN_ASSIGN_OR_RETURN(std::vector<TestData> sets, requests_for(inference, schema, requests));
  for (TestData& data : sets) {
    absl::StrReplaceAll({{compiled.row_dim + "=1", absl::StrCat(compiled.row_dim, "=", rows)}},
                        &data.folder);
    for (std::size_t id = 0; id < schema.tensors.size(); ++id) {
      if (std::ranges::count(compiled.row_inputs, schema.tensors[id].name) == 0) continue;
      DeviceTensor& input = data.inputs[id];
      std::vector<std::int64_t> shape(input.shape().begin(), input.shape().end());
      shape[0] = rows;
      MEMPLAN_ASSIGN_OR_RETURN(input, seeded_input(schema.tensors[id].name, input.dtype(), shape));
    }
  }
  return sets;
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
    MEMPLAN_ASSIGN_OR_RETURN(const SessionOptions options, session_options_of(kernels, threads));
    MEMPLAN_ASSIGN_OR_RETURN(const Session session, Session::create(model_path, schema, options));
    MEMPLAN_ASSIGN_OR_RETURN(const auto inference, inference_for_plan(schema, {model_path}));
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<TestData> sets,
                             requests_for(inference, schema, requests));
    return serve_all(session, schema, inference.model(), sets, requests.data_folder.empty());
  });
}

absl::StatusOr<std::vector<std::string>> run_compiled(const std::string& folder,
                                                      const RunRequests& requests,
                                                      const RunKernels& kernels, int threads) {
  return without_exceptions([&]() -> absl::StatusOr<std::vector<std::string>> {
    MEMPLAN_ASSIGN_OR_RETURN(const CompiledModel compiled, describe_compiled(folder));
    MEMPLAN_ASSIGN_OR_RETURN(const SessionOptions options, session_options_of(kernels, threads));
    MEMPLAN_ASSIGN_OR_RETURN(const Session session, Session::create(folder, options));
    const CompiledModel::Graph& first = compiled.graphs.front();
    MEMPLAN_ASSIGN_OR_RETURN(const auto inference,
                             inference_for_plan(first.plan, {folder + "/" + first.file}));
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<TestData> sets,
                             requests_with_rows(compiled, inference, requests));
    return serve_all(session, first.plan, inference.model(), sets, requests.data_folder.empty());
  });
}

}  // namespace memplan
