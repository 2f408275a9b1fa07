// The compiler's side of runtime/serving/compilations.cc.
#include <iostream>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_replace.h>

#include "runtime/ort/ort_values.h"
#include "runtime/serving/cache/compiled_folders.h"
#include "runtime/serving/model_files.h"
#include "schema/base/errors.h"
#include "schema/compiled/cache_folder.h"
#include "schema/compiled/message_bytes.h"
#include "tools/export/cache_jobs.h"
#include "tools/export/compile/served_request.h"
#include "tools/export/compile/write_folder.h"
#include "tools/export/jobs/job_process.h"

namespace memplan::compiling {
namespace {

namespace fs = std::filesystem;
using serving::CacheEntry;

CompileOptions options_of(const message::JobT& job) {
  CompileOptions options{.dims = job.dims,
                         .state = job.state,
                         .kernels = {job.device, job.custom_op_libraries},
                         .threads = job.threads,
                         .memory = job.memory > 0 ? std::optional(job.memory) : std::nullopt,
                         .finds_ranges = true,
                         .optimization_level = job.optimization_level};
  for (const auto& entry : job.cuda_options)
    options.kernels.cuda_options[entry->key] = entry->value;
  for (const auto& entry : job.config_entries)
    options.kernels.config_entries[entry->key] = entry->value;
  return options;
}

absl::StatusOr<ServedRequest> request_of(const message::JobT& job, const CacheEntry& entry) {
  ServedRequest request{.has_values = job.has_values};
  for (const auto& tensor : job.request) {
    SessionValue value{.dtype = static_cast<DatumType>(tensor->dtype), .shape = tensor->dims};
    if (job.has_values) {
      MEMPLAN_ASSIGN_OR_RETURN(
          const DeviceTensor copy,
          session::copy_on_host(
              {value.dtype, value.shape, reinterpret_cast<std::byte*>(tensor->data.data())}));
      value = SessionValue::of(copy);
    }
    request.inputs.push_back({tensor->name, std::move(value)});
  }
  request.on_rows = [&entry](const Rows& rows, const DeviceResolvedMemSchema& plan) {
    message::RowsT told;
    told.inputs = rows.inputs;
    told.plan = serialize_schema(plan).value_or("");
    entry.write(serving::kRowsName, serialize_message(told)).IgnoreError();
  };
  return request;
}

// Folders often have the same weights, also in other entries. They then take disk and memory only
// once.
void share_weights(const fs::path& folder, const StoredFile& weights, const fs::path& cache) {
  for (const CacheListing& listed : list_cache(cache)) {
    const absl::StatusOr<CacheEntry::Held> other = CacheEntry::open(listed.folder);
    if (!other.ok() || !(*other)->is_own()) continue;
    for (const std::string& name : serving::folder_names(**other, "")) {
      const fs::path own = (*other)->folder() / name;
      if (!check_stored_file(own, weights).ok()) continue;
      std::error_code error;
      fs::create_hard_link(own / weights.name, folder / "link", error);
      if (!error) return fs::rename(folder / "link", folder / weights.name);
    }
  }
}

absl::Status publish(const fs::path& compiled, const serving::WorkFolder& work,
                     const message::JobT& job, const CacheEntry& entry,
                     const serving::Shapes& shapes) {
  // The folder serves sessions with any number of threads.
  MEMPLAN_ASSIGN_OR_RETURN(Manifest manifest, load_manifest(compiled));
  manifest.threads = 0;
  MEMPLAN_RETURN_IF_ERROR(write_manifest(manifest, compiled));

  const fs::path arrived = entry.folder() / "plan.new";
  fs::remove_all(arrived);
  const absl::Cleanup remove_if_left = [&] {
    std::error_code ignored;
    fs::remove_all(arrived, ignored);
  };
  if (::rename(compiled.c_str(), arrived.c_str()) != 0) fs::copy(compiled, arrived);
  MEMPLAN_RETURN_IF_ERROR(work.check_unmoved());
  share_weights(arrived, manifest.weights, entry.path().parent_path());
  std::vector<std::string> outgrown;
  if (job.has_request) {
    outgrown = serving::outgrown_folders(entry, job.prefix, shapes);
    MEMPLAN_RETURN_IF_ERROR(serving::note_request(entry, job.name, shapes));
  }
  fs::rename(arrived, entry.folder() / job.name);
  for (const std::string& name : outgrown) serving::remove_folder(entry, name);
  return absl::OkStatus();
}

// Streaming is worth its time only if the weights are much of what has to be saved. A state seldom
// grows to its full size, so it gets a quarter of the limit.
std::optional<Bytes> limit_after_missing(const MemoryBill& lowest, Bytes limit) {
  if (lowest.weight_bytes <= limit - limit / 4) return std::nullopt;
  const Bytes with_room_to_fetch =
      lowest.total_bytes() + lowest.window_bytes + lowest.working_bytes() / 4;
  return std::max(with_room_to_fetch, limit + std::max<Bytes>(lowest.state_bytes - limit / 4, 0));
}

// An error is one that may pass. Those of the model go into the answer.
absl::Status make_folder(const message::JobT& job, const CacheEntry& entry,
                         DescribeMiss describe_miss, message::AnswerT& answer) {
  const fs::path cache = entry.path().parent_path();
  const std::string disk = job.server != 0 ? "" : folder_on_disk(cache);
  MEMPLAN_ASSIGN_OR_RETURN(
      const auto work,
      serving::WorkFolder::create(is_in_memory(cache) && !disk.empty() ? fs::path(disk) : cache));
  std::vector<message::FileT> files;
  files.reserve(job.files.size());
  for (const auto& file : job.files) files.push_back(*file);
  MEMPLAN_ASSIGN_OR_RETURN(const fs::path model,
                           serving::copy_model(files, work->path() / "model"));
  MEMPLAN_ASSIGN_OR_RETURN(const ServedRequest request, request_of(job, entry));
  const serving::Shapes shapes = serving::shapes_of(request.inputs);

  const fs::path compiled = work->path() / "compiled";
  CompileOptions options = options_of(job);
  MemoryBill lowest;
  const auto compile = [&]() -> absl::Status {
    MEMPLAN_ASSIGN_OR_RETURN(
        const CompileResult result,
        compile_for_server(model, compiled, options, job.has_request ? &request : nullptr, disk));
    lowest = result.compiled.bill;
    answer.total_bytes = lowest.total_bytes();
    answer.has_missed_memory = !result.is_within_memory;
    return result.is_within_memory ? absl::OkStatus() : describe_miss(result, *options.memory);
  };
  absl::Status status = compile();
  // A request that cannot fit the user's memory would take still more of stock ONNX Runtime.
  if (answer.has_missed_memory && (job.has_request || job.is_memory_of_budget)) {
    if (!job.is_memory_of_budget)
      answer.warning =
          absl::StrCat("a request is served with more than `memory`, since ", status.message());
    options.memory = limit_after_missing(lowest, job.memory);
    status = compile();
    answer.has_missed_memory = false;
  }
  if (absl::IsResourceExhausted(status) && !answer.has_missed_memory) return status;
  if (!status.ok() && !fs::exists(model))
    return absl::AbortedError("the cache was removed meanwhile");
  if (!status.ok()) {
    answer.error = absl::StrReplaceAll(status.message(), {{model.string(), job.model_name}});
    // A request that has been served is a valid one, and its server may have ended by now.
    if (job.is_in_background) serving::remember_failure(entry, shapes, answer.error);
    return absl::OkStatus();
  }
  fs::remove_all(work->path() / "model");
  MEMPLAN_RETURN_IF_ERROR(publish(compiled, *work, job, entry, shapes));
  answer.is_made = true;
  return absl::OkStatus();
}

absl::Status work_on(const message::JobT& job, DescribeMiss describe_miss,
                     message::AnswerT& answer) {
  const CacheEntry entry(Descriptor(job.entry_descriptor), job.entry);
  MEMPLAN_ASSIGN_OR_RETURN(const Descriptor claim,
                           serving::try_to_lock(entry.folder() / serving::kClaimName));
  if (!claim || serving::folder_names(entry, job.prefix) != job.known) return absl::OkStatus();
  const fs::path cache = entry.path().parent_path();
  const Descriptor turn = take_turn_in(cache);
  absl::Status status =
      without_exceptions([&] { return make_folder(job, entry, describe_miss, answer); });
  ::unlink((entry.folder() / serving::kRowsName).c_str());
  if (job.server != 0 && job.server != getppid()) fs::remove_all(cache.parent_path());
  if (const absl::StatusOr<Bytes> limit = cache_limit(); limit.ok()) shrink_cache(cache, *limit);
  return status;
}

}  // namespace
}  // namespace memplan::compiling

absl::Status memplan::work_on_job(DescribeMiss describe_miss) {
  const auto job =
      parse_message<message::JobT>(std::string(std::istreambuf_iterator(std::cin), {}));
  if (!job) return invalid("standard input holds no job of this release");
  compiling::set_up_process_for(*job);
  message::AnswerT answer;
  const absl::Status status =
      without_exceptions([&] { return compiling::work_on(*job, describe_miss, answer); });
  answer.may_pass = !status.ok();
  if (answer.may_pass) answer.error = status.message();
  const std::string bytes = serialize_message(answer);
  if (::write(STDIN_FILENO, bytes.data(), bytes.size()) == std::ssize(bytes))
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write the answer");
}
