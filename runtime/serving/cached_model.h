#pragma once

#include <memplan/inference_session.h>

#include "runtime/serving/compiler_process.h"
#include "runtime/serving/model_files.h"

namespace memplan::serving {

inline bool asks_for_a_plan(const InferenceOptions& options) {
  return !options.dims.empty() || !options.state.empty() || !options.memory.empty();
}

// A model with its options, and its entry in the cache. Thread-safe.
class CachedModel {
 public:
  // A small model gets no entry until it needs one.
  static absl::StatusOr<std::unique_ptr<CachedModel>> open(const ModelSource& source,
                                                           const InferenceOptions& options);
  CachedModel(const CachedModel&) = delete;
  CachedModel& operator=(const CachedModel&) = delete;
  ~CachedModel();

  const InferenceOptions& options() const { return options_; }
  const ModelFiles& files() const { return files_; }
  CacheEntry& entry() const { return *entry_; }
  // Whether stock ONNX Runtime holds it in about the memory that a Session takes itself.
  bool is_small() const;

  // The model's copy or its original, whichever is as it was read.
  absl::StatusOr<const Path*> intact_path() const;

  // For the entry's writer. It gives the job the model's copy, and has the cache trimmed
  // afterwards.
  absl::StatusOr<message::AnswerT> do_job(message::JobT job, const Path& work,
                                          const WaitLimit& limit) const;
  // The entry then has the models of tools/export/interface_models.h.
  absl::Status ensure_interface(const WaitLimit& limit) const;

 private:
  CachedModel(ModelFiles files, InferenceOptions options)
      : files_(std::move(files)), options_(std::move(options)) {}
  absl::Status enter(const Path& cache, const std::string& key);

  const ModelFiles files_;
  const InferenceOptions options_;
  std::unique_ptr<CacheEntry> entry_;
  Path copy_;
  Path own_cache_;     // A temporary one, if the user's cannot be used.
  pid_t process_ = 0;  // That made that.
};

}  // namespace memplan::serving
