#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/bill.h>
#include <memplan/planner.h>
#include <memplan/split_region.h>

// The commands that write models or run them, as library calls. docs/command-line.md describes
// their options. None writes over the model that it reads, and an empty `output_path` writes
// nothing.
namespace memplan {

struct SplitOptions {
  PlanOptions plan;  // With a budget, the model is split only as far as that needs.
  double max_extra_work = 0.1;
  bool run = false;  // Compares both models' outputs before writing.
};

struct SplitResult {
  DeviceResolvedMemSchema before;
  PlanResult after;
  std::vector<SplitRegion> regions;      // Empty if the model is unchanged.
  double extra_work = 0;                 // As a share of the original's multiply-adds.
  bool is_within_budget = true;          // If not, nothing is written; that is no error.
  std::vector<std::string> comparisons;  // A line about each run.
};

absl::StatusOr<SplitResult> split_model(const std::string& model_path,
                                        const std::string& output_path,
                                        const SplitOptions& options = {});

struct RecordOptions {
  std::vector<std::string> dims;  // These two are as in PlanOptions.
  std::vector<std::string> shapes;
  std::string data_folder;  // Real requests, in place of the two above.
  int threads = 0;
  std::function<void(const std::string& activity)> on_progress;
};

struct RecordResult {
  std::string summary;
  std::vector<std::string> warnings;
};

// Runs the model in stock ONNX Runtime, with its default optimizations, on the CPU. For a session
// of your own, give sizes_to_record() to OrtArena::Model::record.
absl::StatusOr<RecordResult> record_model(const std::string& model_path,
                                          const std::string& output_path,
                                          const RecordOptions& options = {});

struct RecordedInput {
  std::string name;
  DatumType dtype = DatumType::kUndefined;
  std::vector<std::int64_t> shape;
};

// The inputs at each size that record_model() runs at, the largest first.
absl::StatusOr<std::vector<std::vector<RecordedInput>>> sizes_to_record(
    const std::string& model_path, const RecordOptions& options);

// What to run on. With neither, each profile's corners, on made-up inputs.
struct RunRequests {
  std::vector<std::string> dims;  // "batch=2"
  std::string data_folder;  // It has input_N.pb and output_N.pb, or test_data_set_N with those.
};

// Which kernels to run.
struct RunKernels {
  std::string device = "cpu";
  std::vector<std::string> custom_op_libraries;
  std::map<std::string, std::string> cuda_options;
  std::map<std::string, std::string> config_entries;  // Of ONNX Runtime's sessions.
};

// Runs the model out of the plan's arena. Every tensor must equal, bit for bit, that of a run with
// private buffers, and the outputs must be close to a run without a plan. A plan with state also
// runs a short conversation. Returns a line about each run.
absl::StatusOr<std::vector<std::string>> verify_by_running(const std::string& model_path,
                                                           const DeviceResolvedMemSchema& schema,
                                                           const RunRequests& requests = {},
                                                           const RunKernels& kernels = {});

// Runs a Session as a server would, and returns lines about the outputs, memory and time.
absl::StatusOr<std::vector<std::string>> run_session(const std::string& model_path,
                                                     const DeviceResolvedMemSchema& schema,
                                                     const RunRequests& requests = {},
                                                     const RunKernels& kernels = {},
                                                     int threads = 0);

// A folder of compile_model(), as `memplan inspect` shows it.
struct CompiledModel {
  struct Graph {
    std::string file;  // An ONNX model in the folder.
    bool is_split = false;
    DeviceResolvedMemSchema plan;
  };

  MemoryBill bill;
  std::string device;
  int threads = 0;
  std::string onnxruntime_version;
  std::int64_t block_channels = 0;  // Not 0 if it suits only processors with such vectors.
  std::string row_dim;
  std::vector<std::string> row_inputs;  // Empty unless the rows of `row_dim` are independent.
  std::int64_t most_rows = 0;
  std::int64_t prompt_tokens_at_once = 0;  // Not 0 if a longer prompt runs in pieces.
  std::vector<Graph> graphs;               // A request runs on the first that fits the arena.
};

struct CompileOptions {
  std::vector<std::string> dims;  // These five are as in PlanOptions.
  std::vector<std::string> shapes;
  std::vector<std::string> profiles;
  std::vector<std::string> limits;
  std::vector<std::string> state;
  RunKernels kernels;
  int threads = 0;              // As the server's session will have them.
  std::optional<Bytes> memory;  // For the bill's total. Weights are streamed if need be.
  std::string data_folder;      // Real requests to compare on, in place of made-up ones.
  // Finds the ranges that `dims` leave open, far around the first request of `data_folder`.
  bool finds_ranges = false;
  bool finds_state = true;      // Unless `state` is given or the ranges are found.
  int optimization_level = 99;  // ONNX Runtime's GraphOptimizationLevel; by default all.
  std::function<void(const std::string& activity)> on_progress;
};

struct CompileResult {
  CompiledModel compiled;
  bool is_within_memory = true;       // If not, nothing is written; that is no error.
  std::string why_rows_mix;           // Empty if they do not, or if the model has no batch.
  std::vector<std::string> findings;  // Lines on a decoder, and on what limits rewriting.
  std::string comparison;             // A line on how close the outputs were to the original's.
  std::vector<std::string> warnings;
  // About the lowest `memory` for these graphs, with all streamed that can be.
  Bytes lowest_memory = 0;
};

// Writes the folder that Session::create opens. It takes the place of an earlier one in one step.
absl::StatusOr<CompileResult> compile_model(const std::string& model_path,
                                            const std::string& folder,
                                            const CompileOptions& options = {});

// It fails if any file of the folder is damaged.
absl::StatusOr<CompiledModel> describe_compiled(const std::string& folder);

// As run_session(). The kernels must be for the folder's device.
absl::StatusOr<std::vector<std::string>> run_compiled(const std::string& folder,
                                                      const RunRequests& requests = {},
                                                      const RunKernels& kernels = {},
                                                      int threads = 0);

}  // namespace memplan
