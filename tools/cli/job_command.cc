// The compiler's side of runtime/serving/compiler_process.cc.

#include <sys/stat.h>
#include <unistd.h>

#include <iostream>

#include <absl/strings/str_replace.h>

#include "schema/base/errors.h"
#include "schema/compiled/message_bytes.h"
#include "schema/plan/parse_bytes.h"
#include "serving_generated.h"
#include "tools/cli/commands.h"
#include "tools/export/interface_models.h"

namespace memplan::cli {
namespace {

absl::StatusOr<CompileOptions> options_of(const message::JobT& job) {
  CompileOptions options{.dims = job.dims,
                         .state = job.state,
                         .kernels = {job.device, job.custom_op_libraries},
                         .threads = job.threads,
                         .data_folder = job.data_folder,
                         .finds_ranges = true,
                         .optimization_level = job.optimization_level};
  for (const auto& entry : job.cuda_options)
    options.kernels.cuda_options[entry->key] = entry->value;
  for (const auto& entry : job.config_entries)
    options.kernels.config_entries[entry->key] = entry->value;
  if (!job.memory.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(options.memory, parse_bytes(job.memory));
  }
  return options;
}

absl::StatusOr<Bytes> arena_of_request(const message::JobT& job) {
  PlanOptions options{.allow = {Feature::kViews}, .outputs_in_arena = false};
  for (const auto& input : job.inputs) {
    std::string& shape = options.shapes.emplace_back(input->name + "=");
    for (const std::int64_t size : input->dims) absl::StrAppend(&shape, size, ",");
  }
  MEMPLAN_ASSIGN_OR_RETURN(const PlanResult planned, plan_model(job.model, options));
  const Profile& profile = planned.schema.profiles.front();
  Bytes most = profile.arena_bytes;
  for (const Stage& stage : profile.stages) {
    // The range of a data dim says nothing of a request.
    if (stage.data_dims.empty()) most = std::max(most, stage.plan.profiles.front().arena_bytes);
  }
  return most;
}

absl::Status work_on(const message::JobT& job, message::AnswerT& answer) {
  if (job.task == message::Task_MeasureArena) {
    MEMPLAN_ASSIGN_OR_RETURN(answer.needed_bytes, arena_of_request(job));
    return absl::OkStatus();
  }
  MEMPLAN_ASSIGN_OR_RETURN(const CompileOptions options, options_of(job));
  if (job.task == message::Task_Describe)
    return write_interface_models(job.model, job.folder, options);
  MEMPLAN_ASSIGN_OR_RETURN(const CompileResult result,
                           compile_model(job.model, job.folder, options));
  answer.needed_bytes = result.compiled.bill.total_bytes();
  if (result.is_within_memory) return absl::OkStatus();
  answer.missed_memory_bytes = *options.memory;
  return missed_memory(result, *options.memory);
}

}  // namespace

absl::Status do_job() {
  umask(S_IRWXG | S_IRWXO);  // The cache is the user's alone.
  const auto job =
      parse_message<message::JobT>(std::string(std::istreambuf_iterator(std::cin), {}));
  if (!job) return invalid("standard input holds no job of this release");
  message::AnswerT answer;
  const absl::Status status = without_exceptions([&] { return work_on(*job, answer); });
  answer.error = absl::StrReplaceAll(status.message(), {{job->model, job->model_name}});
  without_exceptions([&] { return trim_cache(job->cache); }).IgnoreError();
  const std::string bytes = serialize_message(answer);
  if (::write(STDIN_FILENO, bytes.data(), bytes.size()) == std::ssize(bytes))
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write the answer");
}

}  // namespace memplan::cli
