#pragma once

#include <optional>
#include <string>
#include <vector>

#include <memplan/planner.h>

#include <memplan/export.h>

// Each command prints its result on standard output. over_budget() is exit status 3; any other
// error, 1.
namespace memplan::cli {

absl::Status over_budget(const std::string& message);
bool is_over_budget(const absl::Status& status);

void print(const std::string& text);
void warn(const std::vector<std::string>& warnings);
// Refuses to overwrite an input. If the output is standard output, print() moves to standard error.
absl::Status claim_output(const std::string& output, const std::vector<std::string>& inputs);

absl::Status list_files(const std::string& model);
struct CacheArguments {
  std::string action = "list";  // Or "add", "trim" or "clear".
  std::string model;
  CompileOptions options;
  bool json = false;
};
absl::Status manage_cache(const CacheArguments& arguments);

struct PlanArguments {
  std::string model;
  std::string output;
  std::string engine_file;
  PlanOptions options;
  bool json = false;
};
absl::Status plan(PlanArguments arguments);
// Claims the output, and reads the engine file into the options.
absl::Status prepare_to_plan(PlanArguments& arguments);
std::optional<std::string> what_the_budget_omits(const DeviceResolvedMemSchema& schema,
                                                 std::optional<Bytes> budget);

struct SplitArguments {
  PlanArguments plan;
  double max_extra_work = 0.1;
  bool runs = false;
};
absl::Status split(SplitArguments arguments);

struct CompileArguments {
  std::string model;
  std::string output;
  CompileOptions options;
  bool json = false;
};
absl::Status compile(const CompileArguments& arguments);
absl::Status missed_memory(const CompileResult& result, Bytes memory);

struct ResolveArguments {
  std::string plan_file;
  std::string output;
  std::vector<std::string> dims;
  bool json = false;
  std::optional<int> stage;
  int profile = 0;  // That has the stage.
};
absl::Status resolve_plan(const ResolveArguments& arguments);

// These four also take a compiled folder: as the plan, or as the model with no plan.
absl::Status inspect(const std::string& plan_file, bool json);
absl::Status verify(const std::string& model, const std::string& plan_file, bool run,
                    const RunRequests& requests, const RunKernels& kernels);
absl::Status run_model(const std::string& model, const std::string& plan_file,
                       const RunRequests& requests, const RunKernels& kernels, int threads);
absl::Status write_report(const std::string& plan_file, const std::string& output,
                          std::optional<int> profile);
absl::Status diff(const std::string& old_file, const std::string& new_file,
                  std::optional<Bytes> budget);

// It returns only if it has failed before the program was tried.
absl::Status exec_program(std::vector<std::string> command);
absl::Status print_path(const std::string& part);

struct RecordArguments {
  std::string model;
  std::string output;
  RecordOptions options;
  bool lists_sizes = false;
};
absl::Status record(const RecordArguments& arguments);

struct PackArguments {
  std::string input;
  std::string output;
  std::optional<Bytes> capacity;
  std::optional<double> time_limit;
  Bytes alignment = 1;
  double effort = 1;
  int threads = 1;
  bool json = false;
};
absl::Status pack_csv(const PackArguments& arguments);

}  // namespace memplan::cli
