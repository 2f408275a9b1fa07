#include "tools/report/compiled.h"

#include <absl/strings/str_format.h>
#include <nlohmann/json.hpp>

#include "schema/base/text.h"
#include "schema/plan/describe.h"
#include "schema/plan/stages.h"
#include "tools/report/bill.h"
#include "tools/report/report.h"
#include "tools/report/stages.h"

namespace memplan::report {
namespace {

std::string item(absl::string_view name, Bytes bytes, absl::string_view remark) {
  return absl::StrFormat("  %-10s %12s%s%s\n", name, format_bytes(bytes),
                         remark.empty() ? "" : "  ", remark);
}

std::string how_it_runs(const CompiledModel& compiled) {
  std::string text;
  if (!compiled.row_inputs.empty()) {
    absl::StrAppendFormat(
        &text,
        "the rows of %s are independent: of up to %d, as many run at once as fit the arena\n",
        printable(compiled.row_dim), compiled.most_rows);
  }
  if (compiled.bill.streamed_bytes > 0 &&
      (!compiled.row_inputs.empty() || compiled.prompt_tokens_at_once > 0))
    text += "each part of a request reads the streamed weights again\n";
  if (compiled.prompt_tokens_at_once > 0)
    absl::StrAppend(&text, "with a State and a batch of 1, a long prompt runs ",
                    compiled.prompt_tokens_at_once, " tokens at a time\n");
  const Profile& profile = compiled.graphs.back().plan.profiles.front();
  if (!profile.stages.empty()) {
    absl::StrAppend(
        &text,
        compiled.graphs.back().is_split ? "a large request runs in pieces, and each" : "each",
        " request runs\n", stages_text(profile));
    if (has_data_dims(profile))
      text +=
          "the data decides how much a request takes; the bill is for those that were tried, and "
          "--data gives others\n";
  } else if (compiled.graphs.back().is_split) {
    absl::StrAppend(&text, compiled.row_inputs.empty() ? "a request" : "a row",
                    compiled.graphs.size() > 1 ? " that does not fit whole runs in pieces\n"
                                               : " runs in pieces\n");
  }
  return text;
}

}  // namespace

std::string compiled_text(const CompiledModel& compiled) {
  const MemoryBill& bill = compiled.bill;
  const bool is_on_host = compiled.device == "cpu";
  std::string text =
      absl::StrCat("compiled for ", is_on_host ? "the CPU" : "CUDA", " with ONNX Runtime ",
                   compiled.onnxruntime_version,
                   compiled.block_channels > 0
                       ? absl::StrCat(", in blocks of ", compiled.block_channels, " channels")
                       : "",
                   "\n");
  text += item("weights", bill.weight_bytes, is_on_host ? "mapped, so workers share them" : "");
  if (bill.held_weight_bytes() != bill.weight_bytes) {
    text += item("  held", bill.held_weight_bytes(),
                 streaming_text({bill.weight_bytes, bill.streamed_bytes, bill.gathered_bytes},
                                bill.window_bytes));
  }
  text += item("working", bill.working_bytes(),
               absl::StrCat("arena ", format_bytes(bill.arena_bytes), ", other scratch ",
                            format_bytes(bill.scratch_bytes), ", outputs ",
                            format_bytes(bill.output_bytes)));
  if (bill.state_bytes > 0) text += item("state", bill.state_bytes, "for a State that is full");
  return text + item("total", bill.total_bytes(), "") + how_it_runs(compiled);
}

std::string bill_line(const MemoryBill& bill) {
  return absl::StrCat("weights ", format_bytes(bill.held_weight_bytes()), ", working memory ",
                      format_bytes(bill.working_bytes()),
                      bill.state_bytes > 0 ? ", state " + format_bytes(bill.state_bytes) : "");
}

std::string compiled_json(const CompileResult& result, std::optional<Bytes> memory) {
  const CompiledModel& compiled = result.compiled;
  const MemoryBill& bill = compiled.bill;
  nlohmann::ordered_json json = {{"weight_bytes", bill.weight_bytes},
                                 {"working_bytes", bill.working_bytes()},
                                 {"state_bytes", bill.state_bytes},
                                 {"total_bytes", bill.total_bytes()},
                                 {"arena_bytes", bill.arena_bytes},
                                 {"scratch_bytes", bill.scratch_bytes},
                                 {"output_bytes", bill.output_bytes},
                                 {"held_weight_bytes", bill.held_weight_bytes()},
                                 {"streamed_bytes", bill.streamed_bytes},
                                 {"gathered_bytes", bill.gathered_bytes},
                                 {"window_bytes", bill.window_bytes},
                                 {"device", compiled.device},
                                 {"threads", compiled.threads},
                                 {"onnxruntime_version", compiled.onnxruntime_version},
                                 {"row_dim", nullptr},
                                 {"is_split", compiled.graphs.back().is_split},
                                 {"prompt_tokens_at_once", compiled.prompt_tokens_at_once},
                                 {"findings", result.findings},
                                 {"warnings", result.warnings},
                                 {"graphs", nlohmann::json::array()}};
  if (!compiled.row_inputs.empty()) json["row_dim"] = compiled.row_dim;
  if (result.lowest_memory > 0) json["lowest_memory_bytes"] = result.lowest_memory;
  if (memory) json["memory_bytes"] = *memory;
  for (const CompiledModel::Graph& graph : compiled.graphs) {
    json["graphs"].push_back(
        {{"file", graph.file}, {"is_split", graph.is_split}, {"nodes", graph.plan.nodes.size()}});
  }
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace memplan::report
