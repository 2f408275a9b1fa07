#include <cmath>
#include <functional>
#include <iostream>
#include <ranges>

#include <CLI/CLI.hpp>

#include "schema/base/errors.h"
#include "schema/plan/parse_bytes.h"
#include "tools/cli/commands.h"
#include "tools/export/cache_jobs.h"

namespace memplan::cli {
namespace {

enum ExitStatus : std::uint8_t { kDone = 0, kFailed = 1, kWrongUsage = 2, kOverBudget = 3 };

template <typename T>
T or_usage_error(const std::string& flag, absl::StatusOr<T> value) {
  if (!value.ok()) throw CLI::ValidationError(flag, std::string(value.status().message()));
  return *std::move(value);
}

template <typename Target>
CLI::Option* add_size(CLI::App& command, const std::string& flag, Target& target,
                      const std::string& help) {
  return command
      .add_option_function<std::string>(
          flag,
          [flag, &target](const std::string& text) {
            target = or_usage_error(flag, parse_bytes(text));
          },
          help)
      ->type_name("SIZE");
}

CLI::Option* add_repeatable(CLI::App& command, const std::string& flag,
                            std::vector<std::string>& target, const std::string& form,
                            const std::string& help) {
  return command.add_option(flag, target, help)->allow_extra_args(false)->type_name(form);
}

CLI::Option* add_pairs(CLI::App& command, const std::string& flag,
                       std::map<std::string, std::string>& target, const std::string& help) {
  const auto add = [flag, &target](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const std::size_t sign = text.find('=');
      if (sign == std::string::npos) throw CLI::ValidationError(flag, "expected KEY=VALUE");
      target[text.substr(0, sign)] = text.substr(sign + 1);
    }
  };
  return command.add_option_function<std::vector<std::string>>(flag, add, help)
      ->allow_extra_args(false)
      ->type_name("KEY=VALUE");
}

void add_input_sizes(CLI::App& command, std::vector<std::string>& dims,
                     std::vector<std::string>& shapes) {
  add_repeatable(command, "--dim", dims, "NAME=SIZE",
                 "Bind a named input dim: batch=8, seq=1..512 or total=past+seq");
  add_repeatable(command, "--shape", shapes, "INPUT=SHAPE",
                 "Give an input's shape: image=1x3x224x224");
}

template <typename Options>
void add_sizes_and_state(CLI::App& command, Options& options) {
  add_input_sizes(command, options.dims, options.shapes);
  add_repeatable(command, "--profile", options.profiles, "DIMS",
                 "Add a profile: batch=1,seq=1..128");
  add_repeatable(command, "--limit", options.limits, "LIMIT",
                 "Cut the ranges down: \"batch*seq<=4096\"");
  add_repeatable(command, "--state", options.state, "INPUT=OUTPUT",
                 "Hold an output as the next run's input: \"past_key_values.*=present.*\"");
}

void add_place(CLI::App& command, const std::string& flag, bool& in_arena,
               const std::string& help) {
  command
      .add_option_function<std::string>(
          flag, [&in_arena](const std::string& place) { in_arena = place == "arena"; }, help)
      ->check(CLI::IsMember({"arena", "external"}));
}

class CommandLine {
 public:
  CommandLine() : app_("Plans the memory of static inference graphs ahead of time.", "memplan") {
    app_.set_version_flag(
        "--version", absl::StrCat("memplan " MEMPLAN_VERSION ", plan format ", kFormatVersion));
    app_.footer(
        "Example:\n  memplan compile model.onnx --dim batch=1..8 -o compiled\n\n"
        "Exit status: 0 done, 1 bad input or a failed check, 2 wrong usage, 3 over budget.");
    app_.get_formatter()->enable_footer_formatting(false);
    app_.failure_message([](const CLI::App*, const CLI::Error& error) {
      return absl::StrCat("error: ", error.what(), "\n  see --help\n");
    });
    app_.require_subcommand(0, 1);
    add_compile();
    add_plan();
    add_split();
    add_resolve();
    add_run();
    add_record();
    add_plan_readers();
    add_pack();
    add_files();
    add_cache();
    add_exec();
    add_job();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? kDone : kWrongUsage;
    }
    if (!action_) {
      std::cerr << app_.help();
      return kWrongUsage;
    }
    // ONNX Runtime starts its telemetry with its environment, before its API can turn that off.
    if (program_.empty()) setenv("ORT_DISABLE_TELEMETRY", "1", /*overwrite=*/0);
    absl::Status status = without_exceptions(action_);
    if (!std::cout) status.Update(refused("cannot write to standard output"));
    if (status.ok()) return kDone;
    std::cerr << "error: " << status.message() << "\n";
    return is_over_budget(status) ? kOverBudget : kFailed;
  }

 private:
  CLI::App& add_command(const std::string& name, const std::string& purpose,
                        const std::string& example, const std::function<absl::Status()>& action) {
    return *app_.add_subcommand(name, purpose)
                ->footer("Example:\n  memplan " + name + " " + example)
                ->callback([this, action] { action_ = action; });
  }

  // Those that `plan` and `split` share.
  void add_plan_options(CLI::App& command, PlanArguments& arguments) {
    PlanOptions& options = arguments.options;
    command.add_option("MODEL", arguments.model, "An ONNX file; its weights need not be there")
        ->required();
    add_sizes_and_state(command, options);
    add_repeatable(
        command, "--allow", allowed_, "LIST",
        "What the engine supports: views, inplace, inplace-norm, concat, reorder, fold, or all")
        ->each([&options](const std::string& list) {
          const FeatureSet named = or_usage_error("features", FeatureSet::parse(list));
          for (const auto& entry : named.entries()) options.allow.add(entry.first);
        });
    command.add_option("--engine", arguments.engine_file,
                       "A JSON file of what the engine needs and permits");
    add_place(command, "--inputs", options.inputs_in_arena, "Where graph inputs live (external)");
    add_place(command, "--outputs", options.outputs_in_arena, "Where graph outputs live (arena)");
    add_size(command, "--align", options.alignment, "The alignment of every offset (256)");
    command.add_flag("--strict", options.strict, "Fail if any tensor is dynamic");
    command.add_flag("--bound-dynamic", options.bound_dynamic,
                     "Plan data-dependent tensors at their operators' bounds");
  }

  void add_plan() {
    CLI::App& command = add_command(
        "plan", "Plan an ONNX model's memory",
        "bert.onnx --dim batch=1..8 --dim seq=1..512 --allow views,inplace -o bert.memplan",
        [this] { return plan(plan_); });
    PlanOptions& options = plan_.options;
    command.add_option("-o,--output", plan_.output,
                       "The plan file; without it, only the summary is printed");
    add_plan_options(command, plan_);
    command.add_flag_callback(
        "--no-reuse", [&options] { options.reuse = false; },
        "Never reuse a dead tensor's bytes, for debugging an engine");
    CLI::Option* budget = add_size(command, "--budget", options.budget,
                                   "Exit with 3 and write nothing if the arena is larger: 64MiB");
    command
        .add_option("--maximize", options.maximize,
                    "Lower this dim's top to the largest that fits the budget")
        ->type_name("DIM")
        ->needs(budget);
    add_size(command, "--memory", options.memory,
             "Stream weights until they and the arena fit this, or exit with 3: 64MiB")
        ->excludes(budget);
    command.add_flag("--json", plan_.json, "Print the plan as JSON");
  }

  void add_split() {
    CLI::App& command =
        add_command("split", "Rewrite a model into tiles and chunks, for a smaller arena",
                    "bert.onnx --dim batch=1 --dim seq=1..512 --allow all -o small.onnx",
                    [this] { return split(split_); });
    PlanArguments& arguments = split_.plan;
    command.add_option("-o,--output", arguments.output,
                       "The new model; without it, only the summary is printed");
    add_plan_options(command, arguments);
    add_size(command, "--budget", arguments.options.budget,
             "Split only as far as this arena needs, or exit with 3: 64MiB");
    command
        .add_option_function<double>(
            "--max-extra-work",
            [this](double share) {
              if (!std::isfinite(share) || share < 0)
                throw CLI::ValidationError("--max-extra-work",
                                           "it must be 0 or more, such as 0.1 for 10%");
              split_.max_extra_work = share;
            },
            "The share of the multiply-adds that may be repeated (0.1)")
        ->type_name("SHARE");
    command.add_flag("--run", split_.runs, "Compare both models in ONNX Runtime before writing");
    command.add_flag("--json", arguments.json, "Print the summary as JSON");
  }

  void add_resolve() {
    CLI::App& command =
        add_command("resolve", "Give a ranged plan's exact shapes and offsets at some sizes",
                    "bert.memplan --dim batch=2 --dim seq=77 -o exact.memplan",
                    [this] { return resolve_plan(resolve_); });
    command.add_option("PLAN", resolve_.plan_file)->required();
    add_repeatable(command, "--dim", resolve_.dims, "NAME=SIZE", "The size of a dim: batch=2");
    CLI::Option* stage = command.add_option("--stage", resolve_.stage,
                                            "Resolve this stage, at sizes of its own dims");
    command
        .add_option("--profile", resolve_.profile,
                    "The profile that has the stage; by default the first")
        ->needs(stage);
    command.add_option("-o,--output", resolve_.output,
                       "A plan with one exact profile; without it, only the summary is printed");
    command.add_flag("--json", resolve_.json, "Print the resolved plan as JSON");
  }

  std::vector<CLI::Option*> add_kernel_options(CLI::App& command, RunKernels& kernels,
                                               const std::string& by_default) {
    CLI::Option* device =
        command.add_option("--device", kernels.device, "cpu, cuda or cuda:N (" + by_default + ")");
    CLI::Option* libraries = add_repeatable(command, "--custom-ops", kernels.custom_op_libraries,
                                            "LIBRARY", "A library of custom operators");
    CLI::Option* cuda_options = add_pairs(command, "--cuda-option", kernels.cuda_options,
                                          "An option of ONNX Runtime's CUDA provider: use_tf32=0")
                                    ->needs(device);
    CLI::Option* entries =
        add_pairs(command, "--config-entry", kernels.config_entries,
                  "One of ONNX Runtime's session config entries: session.disable_prepacking=1");
    return {device, libraries, cuda_options, entries};
  }

  // How stock ONNX Runtime would open the model.
  void add_stock_options(CLI::App& command, CompileOptions& options) {
    add_kernel_options(command, options.kernels, "cpu");
    command
        .add_option("--threads", options.threads,
                    "As the server's session has them (one for each core)")
        ->check(CLI::Range(0, 4096));
    command
        .add_option("--optimization-level", options.optimization_level,
                    "ONNX Runtime's: 0 none, 1 basic, 2 extended, 3 layout (99, all)")
        ->check(CLI::IsMember({0, 1, 2, 3, 99}));
  }

  void add_compile() {
    CLI::App& command =
        add_command("compile", "Split, fuse, plan and check a model, for a Session to open",
                    "bert.onnx --dim batch=1..8 --dim seq=1..512 -o bert",
                    [this] { return compile(compile_); });
    CompileOptions& options = compile_.options;
    command.add_option("MODEL", compile_.model, "An ONNX file, with its weights")->required();
    command.add_option("-o,--output", compile_.output, "The folder to write")
        ->type_name("FOLDER")
        ->required();
    add_sizes_and_state(command, options);
    add_stock_options(command, options);
    add_size(command, "--memory", options.memory,
             "Fit the weights, the working memory and one state into this, or exit with 3: 200MiB");
    command
        .add_option("--data", options.data_folder,
                    "Compare on real requests: input_N.pb, in each test_data_set_N")
        ->type_name("FOLDER");
    command
        .add_flag("--find-ranges", options.finds_ranges,
                  "Find the ranges that --dim leaves open, around the first request of --data")
        ->excludes("--shape", "--profile", "--limit");
    command
        .add_flag_callback(
            "--no-state", [&options] { options.finds_state = false; },
            "Do not look for a decoder's caches")
        ->excludes("--state");
    command.add_flag("--json", compile_.json, "Print the bill as JSON");
  }

  // Those that `run` and `verify --run` share.
  std::vector<CLI::Option*> add_run_options(CLI::App& command, const std::string& by_default) {
    CLI::Option* dims = add_repeatable(command, "--dim", requests_.dims, "NAME=SIZE",
                                       "Run at these sizes, not at each profile's " + by_default);
    CLI::Option* data = command
                            .add_option("--data", requests_.data_folder,
                                        "Run on input_N.pb, and compare with any output_N.pb")
                            ->type_name("FOLDER")
                            ->excludes(dims);
    std::vector<CLI::Option*> options =
        add_kernel_options(command, kernels_, "cpu, or a compiled folder's");
    options.insert(options.end(), {dims, data});
    return options;
  }

  void add_model_and_plan(CLI::App& command) {
    command.add_option("MODEL", other_file_, "An ONNX file, or a compiled folder")->required();
    command.add_option("PLAN", plan_file_, "The ONNX file's plan");
    command.parse_complete_callback([this] {
      if (plan_file_.empty() && std::filesystem::is_regular_file(other_file_))
        throw CLI::RequiredError("PLAN");
    });
  }

  void add_run() {
    CLI::App& command = add_command(
        "run", "Run a model from its plan, as a server would",
        "bert.onnx bert.memplan --data test_data_set_0",
        [this] { return run_model(other_file_, plan_file_, requests_, kernels_, threads_); });
    add_model_and_plan(command);
    add_run_options(command, "largest");
    command.add_option("--threads", threads_, "For each kernel (one for each core)")
        ->check(CLI::Range(1, 4096));
  }

  void add_record() {
    CLI::App& command =
        add_command("record", "Record stock ONNX Runtime's allocations, for an OrtArena",
                    "bert.onnx --dim batch=1..8 --dim seq=1..512 -o bert.recording",
                    [this] { return record(record_); });
    command.add_option("MODEL", record_.model, "An ONNX file, with its weights")->required();
    CLI::Option* output = command.add_option("-o,--output", record_.output,
                                             "The file; without it, only the summary is printed");
    add_input_sizes(command, record_.options.dims, record_.options.shapes);
    command
        .add_option("--threads", record_.options.threads,
                    "As the server's session has them (one for each core)")
        ->check(CLI::Range(0, 4096));
    command
        .add_flag("--sizes", record_.lists_sizes,
                  "Only print the inputs that would be run, as JSON")
        ->excludes(output);
    command
        .add_option("--data", record_.options.data_folder,
                    "Record real requests: input_N.pb, in each test_data_set_N")
        ->type_name("FOLDER")
        ->excludes("--dim", "--shape", "--sizes");
  }

  void add_files() {
    CLI::App& command = add_command("files", "List a model's file and its external data, as JSON",
                                    "bert.onnx", [this] { return list_files(other_file_); });
    command.add_option("MODEL", other_file_)->required();
  }

  void add_cache() {
    CLI::App& command = add_command(
        "cache", "List, fill or clear what InferenceSession has compiled",
        "add bert.onnx --dim batch=1..8 --dim seq=1..512", [this] { return manage_cache(cache_); });
    command
        .add_option("ACTION", cache_.action,
                    "list, add, clear, or trim to $MEMPLAN_CACHE_SIZE (list)")
        ->check(CLI::IsMember({"list", "add", "clear", "trim"}));
    CLI::Option* model = command.add_option("MODEL", cache_.model,
                                            "The ONNX file to add; the options below are for that");
    command.add_flag("--json", cache_.json, "Print what it then holds as JSON");
    const std::size_t for_all = command.get_options().size();
    CompileOptions& options = cache_.options;
    add_input_sizes(command, options.dims, options.shapes);
    add_repeatable(command, "--state", options.state, "INPUT=OUTPUT",
                   "As the session's state= has it")
        ->excludes("--shape");
    add_size(command, "--memory", options.memory, "As the session's memory= has it");
    add_stock_options(command, options);
    for (CLI::Option* option : command.get_options() | std::views::drop(for_all))
      option->needs(model);
    command.parse_complete_callback([this] {
      if ((cache_.action == "add") == cache_.model.empty())
        throw CLI::ValidationError("MODEL", "it goes with add, and with nothing else");
    });
  }

  void add_exec() {
    CLI::App& exec =
        add_command("exec", "Run a program with its ONNX Runtime sessions served by memplan",
                    "-- node server.js", [this] { return exec_program(program_); });
    exec.positionals_at_end()->add_option("PROGRAM", program_, "With its arguments")->required();
    add_command("path", "Print where a part of memplan is installed", "triton-backends",
                [this] { return print_path(other_file_); })
        .add_option("PART", other_file_)
        ->required()
        ->check(CLI::IsMember({"onnxruntime", "triton-backends"}));
  }

  // Only an InferenceSession runs it, so the help leaves it out.
  void add_job() {
    add_command("job", "Work for a serving process", "", [] {
      return work_on_job(missed_memory);
    }).group("");
  }

  void add_plan_readers() {
    CLI::App& show = add_command("inspect", "Show a plan", "bert.memplan --json",
                                 [this] { return inspect(plan_file_, json_); });
    show.add_option("PLAN", plan_file_, "A plan, or a compiled folder")->required();
    show.add_flag("--json", json_, "Print every tensor and node as JSON");

    CLI::App& check =
        add_command("verify", "Check a plan against its model", "bert.onnx bert.memplan --run",
                    [this] { return verify(other_file_, plan_file_, runs_, requests_, kernels_); });
    add_model_and_plan(check);
    CLI::Option* run = check.add_flag(
        "--run", runs_, "Also run the model out of the arena, with ONNX Runtime's kernels");
    for (CLI::Option* option : add_run_options(check, "top and bottom corners")) option->needs(run);

    CLI::App& draw = add_command("report", "Draw a plan", "bert.memplan -o bert.html", [this] {
      return write_report(plan_file_, other_file_, profile_);
    });
    draw.add_option("PLAN", plan_file_, "A plan, or a compiled folder")->required();
    draw.add_option("-o,--output", other_file_, "An interactive .html page or a still .svg")
        ->required()
        ->check([](const std::string& path) {
          const std::string lower = CLI::detail::to_lower(path);
          return lower.ends_with(".html") || lower.ends_with(".htm") || lower.ends_with(".svg")
                     ? ""
                     : "the name must end in .html or .svg";
        });
    draw.add_option("--profile", profile_,
                    "Only this profile, counted from 0; a picture shows the largest otherwise")
        ->check(CLI::NonNegativeNumber);

    CLI::App& compare = add_command("diff", "Say what grew between two plans, and why",
                                    "main.memplan branch.memplan --budget 64MiB",
                                    [this] { return diff(other_file_, plan_file_, budget_); });
    compare.add_option("OLD", other_file_)->required();
    compare.add_option("NEW", plan_file_)->required();
    add_size(compare, "--budget", budget_, "Exit with 3 if the new arena is larger");
  }

  void add_pack() {
    CLI::App& command =
        add_command("pack", "Pack buffers with known lifetimes, from and to CSV",
                    "trace.csv -o packed.csv --time-limit 10", [this] { return pack_csv(pack_); });
    command
        .add_option("INPUT", pack_.input,
                    "Columns id,lower,upper,size; optionally alignment and offset")
        ->required();
    command.add_option("-o,--output", pack_.output, "The same rows, with offsets")->required();
    add_size(command, "--capacity", pack_.capacity,
             "Stop at the first packing that fits; exit with 3 if none is found");
    command.add_option("--align", pack_.alignment, "Align every offset (1)")
        ->check(CLI::PositiveNumber);
    command.add_option("--threads", pack_.threads, "Changes the speed, not the result (1)")
        ->check(CLI::Range(1, 4096));
    CLI::Option* effort = command
                              .add_option("--effort", pack_.effort,
                                          "Scale the work, which is the same on any machine (1)")
                              ->check(CLI::NonNegativeNumber);
    command.add_option("--time-limit", pack_.time_limit, "Search for this many seconds instead")
        ->check(CLI::NonNegativeNumber)
        ->excludes(effort);
    command.add_flag("--json", pack_.json, "Print the result as JSON");
  }

  CLI::App app_;
  std::function<absl::Status()> action_;
  PlanArguments plan_;
  SplitArguments split_;
  ResolveArguments resolve_;
  RecordArguments record_;
  PackArguments pack_;
  std::string plan_file_;
  std::string other_file_;
  std::vector<std::string> allowed_;
  RunRequests requests_;
  RunKernels kernels_{.device = ""};
  CompileArguments compile_;
  int threads_ = 0;
  std::optional<Bytes> budget_;
  std::optional<int> profile_;
  bool json_ = false;
  bool runs_ = false;
  CacheArguments cache_;
  std::vector<std::string> program_;
};

}  // namespace
}  // namespace memplan::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in the option tables can throw.
int main(int argc, char** argv) { return memplan::cli::CommandLine().run(argc, argv); }
