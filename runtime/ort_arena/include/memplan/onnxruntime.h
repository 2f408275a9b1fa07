#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memplan/device.h>

struct OrtAllocator;
struct OrtApi;
struct OrtApiBase;
struct OrtValue;

namespace memplan {

struct OrtArenaOptions {
  std::optional<Device> device;  // By default the current CUDA device.
  std::optional<MemoryBudget> budget;
  // Each serves as many runs as fit. One that finds no room waits up to a second, then uses the
  // dynamic pool.
  int arenas = 1;
  int max_recordings = 64;  // Of keys. The least recently used is dropped.
  // Registering it then leaves an allocator of the application's in the environment.
  bool keeps_other_allocator = false;
  bool keeps_idle_memory = false;  // By default the host gets idle pages back within two seconds.
};

struct OrtArenaStats {
  std::int64_t recordings = 0;
  std::int64_t replayed_runs = 0;
  std::int64_t runs_without_arena = 0;
  std::int64_t replayed_allocations = 0;
  std::int64_t unexpected_allocations = 0;  // In a replayed run, but served by the dynamic pool.
  Bytes trace_peak_bytes = 0;               // The most that any recording has live at once.
  Bytes arena_bytes = 0;                    // All arenas together.
  Bytes dynamic_bytes = 0;                  // Held for outputs, first runs and the unexpected.
  Bytes persistent_bytes = 0;               // Allocated outside any run: the weights.
  std::int64_t rerecordings = 0;            // Times that a run made a recording grow.
  Bytes peak_leased_bytes = 0;
};

// What the sequence of a session's allocations depends on. What is not set is not compared.
struct OrtSessionFacts {
  std::string model_path;
  std::optional<absl::string_view> model_bytes;  // In place of the path.
  std::string onnxruntime_version;
  std::string provider;  // The first, such as "CPUExecutionProvider".
  std::optional<int> threads;
  std::optional<bool> reuses_buffers;  // ONNX Runtime's own reuse, which only Python can turn off.
};

struct OrtInputShape {
  std::string name;
  std::vector<std::int64_t> shape;
};

// Requests to record, and how to make the session run them.
struct OrtRequests {
  struct Request {
    std::string label;  // For messages.
    std::vector<OrtInputShape> inputs;
  };
  // `perform` must keep a run's outputs until it is called again, as a server's caller would.
  enum class Step : std::uint8_t { kRun, kBindInputs, kRunBound };

  std::vector<Request> requests;
  std::function<absl::Status(std::size_t request, Step step)> perform;
  bool are_made_up = false;  // Then one that fails is left out with a warning, but for the first.
  bool binds = false;        // Each is also recorded with an IoBinding.
};

struct OrtModelSummary {
  std::int64_t recordings = 0;
  Bytes smallest_arena_bytes = 0;
  Bytes arena_bytes = 0;  // This and the next two are of the largest recording.
  Bytes peak_bytes = 0;
  std::int64_t allocations = 0;
  bool reuses_buffers = true;
};

namespace ort_arena {
class Allocator;
class RecordedModel;
class RunState;
}  // namespace ort_arena

// An allocator for stock ONNX Runtime, which serves runs from a leased arena as they were recorded.
// Thread-safe; copies share everything. It must outlive the environment it is registered with, and
// all sessions.
class OrtArena {
 public:
  // Marks the calling thread's allocations as one run, until it is destroyed.
  class Run {
   public:
    Run(Run&&) noexcept = default;
    Run& operator=(Run&&) = delete;
    ~Run();

   private:
    friend class OrtArena;
    static absl::StatusOr<Run> of(
        absl::FunctionRef<absl::StatusOr<std::shared_ptr<ort_arena::RunState>>()> begin);
    explicit Run(std::shared_ptr<ort_arena::RunState> run) : run_(std::move(run)) {}
    std::shared_ptr<ort_arena::RunState> run_;
  };

  // What `memplan record` found of one model, at sizes throughout its ranges.
  class Model {
   public:
    // Takes the smallest recording whose inputs are at least these, or else the largest. The first
    // form takes what Ort::Session::Run does.
    absl::StatusOr<Run> begin_run(const char* const* input_names, const OrtValue* const* inputs,
                                  std::size_t count, Stream stream = nullptr) const;
    absl::StatusOr<Run> begin_run(absl::Span<const OrtInputShape> inputs,
                                  Stream stream = nullptr) const;

    // For a run with an IoBinding, which allocates otherwise. Without shapes it takes the largest.
    absl::StatusOr<Run> begin_bound_run(absl::Span<const OrtInputShape> inputs = {},
                                        Stream stream = nullptr) const;

    // How the session differs from the one recorded. That costs memory, never correctness.
    absl::StatusOr<std::vector<std::string>> warnings(const OrtSessionFacts& session) const;
    absl::StatusOr<bool> is_for_model_of(const OrtSessionFacts& session) const;
    OrtModelSummary summary() const;

    // Runs the first request once to warm up, and then records each. Returns warnings.
    absl::StatusOr<std::vector<std::string>> record(const OrtRequests& given) const;
    // One step of that: it adds a size, or lets one grow. The session must have run before.
    absl::StatusOr<Run> begin_recording(const std::vector<OrtInputShape>& inputs) const;
    absl::Status save(const std::string& path) const;

   private:
    friend class OrtArena;
    explicit Model(std::shared_ptr<ort_arena::RecordedModel> model) : model_(std::move(model)) {}
    std::shared_ptr<ort_arena::RecordedModel> model_;
  };

  // For any release of ONNX Runtime from 1.17 on, or from 1.23 on CUDA.
  static absl::StatusOr<OrtArena> create(const OrtApi& api, const OrtArenaOptions& options = {});
  // With this form it can also tell the release of an ONNX Runtime that is linked statically.
  static absl::StatusOr<OrtArena> create(const OrtApiBase& base,
                                         const OrtArenaOptions& options = {});

  // For Ort::Env::RegisterAllocator. Sessions need "session.use_env_allocators" set to "1", and
  // the memory pattern off.
  OrtAllocator* allocator() const;

  // Reads a file of `memplan record`, and makes the arenas large enough for it.
  absl::StatusOr<Model> load_model(const std::string& path) const;
  static absl::StatusOr<bool> is_recorded_on_cuda(const std::string& path);
  // One with no recordings yet, of a session that takes this arena's allocator.
  absl::StatusOr<Model> start_model(const OrtSessionFacts& session) const;

  // Without such a file, `key` names the model. Its first run warms up, its second is recorded, and
  // later ones make its slots grow as they need. `stream` is the session's compute stream, if it
  // was given one.
  absl::StatusOr<Run> begin_run(const std::string& key, Stream stream = nullptr) const;

  // Wrap BindInput in this, so that the copies which it makes are pooled, and not taken for
  // weights.
  absl::StatusOr<Run> begin_binding() const;

  // Gives back the arenas and pooled blocks that are idle. Later runs allocate them again.
  void trim() const;
  OrtArenaStats stats() const;

  // Of keys. Loaded recordings are replayed from a key's first run on.
  absl::Status save_recordings(const std::string& path) const;
  absl::Status load_recordings(const std::string& path) const;
  // One recording as input for `memplan pack`.
  absl::Status export_csv(const std::string& key, const std::string& path) const;

 private:
  explicit OrtArena(std::shared_ptr<ort_arena::Allocator> allocator)
      : allocator_(std::move(allocator)) {}
  std::shared_ptr<ort_arena::Allocator> allocator_;
};

}  // namespace memplan
