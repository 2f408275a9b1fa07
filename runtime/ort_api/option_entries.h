// The entries that make and change options, as far as plans can follow them.
#pragma once

#include "runtime/ort_api/options.h"
#include "runtime/ort_api/replace_entry.h"
#include "runtime/ort_api/side_table.h"

namespace memplan::ort_api {

// If the real setter succeeds, `note` gets the record and the setter's other arguments.
template <typename Record, typename Function, typename Note>
void note_calls(Function& entry, Note /*note*/) {
  replace_entry(entry, [](auto real, auto* options, auto... rest) {
    OrtStatus* status = real(options, rest...);
    if (status == nullptr)
      SideTable<Record>::change(options, [&](Record& noted) { Note()(noted, rest...); });
    return status;
  });
}

template <typename Record>
OrtStatus* note_made(OrtStatus* status, const auto* made, std::optional<Record> record) {
  if (status == nullptr && record)
    SideTable<Record>::add(*made, std::make_unique<Record>(*std::move(record)));
  return status;
}

template <const Library* const& kLibrary>
void follow_session_options(OrtApi& table) {
  using Noted = NotedSessionOptions;
  replace_entry(table.CreateSessionOptions, [](auto real, auto* made) {
    return note_made<Noted>(real(made), made, Noted{kLibrary});
  });
  replace_entry(table.CloneSessionOptions, [](auto real, auto* options, auto* made) {
    return note_made(real(options, made), made, SideTable<Noted>::copy(options));
  });
  replace_entry(table.ReleaseSessionOptions, [](auto real, auto* options) {
    SideTable<Noted>::take(options);
    real(options);
  });

  const auto note = [](auto& entry, auto handler) { note_calls<Noted>(entry, handler); };
  note(table.SetIntraOpNumThreads,
       [](Noted& noted, int count) { noted.own.session.threads = std::max(count, 0); });
  note(table.SetSessionGraphOptimizationLevel,
       [](Noted& noted, int level) { noted.own.optimization_level = level; });
  note(table.EnableCpuMemArena, [](Noted& noted) { noted.own.trims_after_long_runs = false; });
  note(table.DisableCpuMemArena, [](Noted& noted) { noted.own.trims_after_long_runs = true; });
  note(table.AddSessionConfigEntry, [](Noted& noted, const char* key, const char* value) {
    noted.own.session.config_entries[key] = value;
  });
  note(table.RegisterCustomOpsLibrary, [](Noted& noted, const char* path, void**) {
    noted.own.session.custom_op_libraries.emplace_back(path);
  });
  note(table.RegisterCustomOpsLibrary_V2, [](Noted& noted, const char* path) {
    noted.own.session.custom_op_libraries.emplace_back(path);
  });
  note(table.SessionOptionsAppendExecutionProvider_CUDA,
       [](Noted& noted, const auto* cuda) { noted.add_cuda(*cuda); });
  note(table.SessionOptionsAppendExecutionProvider_CUDA_V2,
       [](Noted& noted, const auto* cuda) { noted.add_cuda(*cuda); });

  // Programs often call these with the default.
  note(table.EnableProfiling,
       [](Noted& noted, const char*) { noted.note_unless(false, "EnableProfiling"); });
  note(table.DisableProfiling, [](Noted& noted) { noted.note_unless(true, "EnableProfiling"); });
  note(table.SetOptimizedModelFilePath, [](Noted& noted, const char* path) {
    noted.note_unless(*path == '\0', "SetOptimizedModelFilePath");
  });
  note(table.SetDeterministicCompute,
       [](Noted& noted, bool is_set) { noted.note_unless(!is_set, "SetDeterministicCompute"); });
  note(table.SessionOptionsSetLoadCancellationFlag, [](Noted& noted, bool is_set) {
    noted.note_unless(!is_set, "SessionOptionsSetLoadCancellationFlag");
  });
}

template <const Library* const& kLibrary>
void follow_run_options(OrtApi& table) {
  using Noted = NotedRunOptions;
  replace_entry(table.CreateRunOptions,
                [](auto real, auto* made) { return note_made<Noted>(real(made), made, Noted()); });
  replace_entry(table.ReleaseRunOptions, [](auto real, auto* options) {
    SideTable<Noted>::take(options);
    real(options);
  });
  note_calls<Noted>(table.AddRunConfigEntry, [](Noted& noted, const char* key, const char* value) {
    noted.add_entry(key, value);
  });
  // On a copy, since that calls into the runs, which must not be under the table's lock.
  replace_entry(table.RunOptionsSetTerminate, [](auto real, auto* options) {
    OrtStatus* status = real(options);
    if (std::optional<Noted> noted = SideTable<Noted>::copy(options)) noted->stop.request_stop();
    return status;
  });
  note_calls<Noted>(table.RunOptionsUnsetTerminate, [](Noted& noted) {
    if (noted.stop.stop_requested()) noted.stop = {};
  });
  replace_entry(table.RunOptionsSetSyncStream, [](auto real, auto* options, OrtSyncStream* stream) {
    real(options, stream);
    std::optional<Stream> handle;
    if (stream != nullptr) handle = static_cast<Stream>(kLibrary->api.SyncStream_GetHandle(stream));
    SideTable<Noted>::change(options, [&](Noted& noted) { noted.stream = handle; });
  });
}

}  // namespace memplan::ort_api
