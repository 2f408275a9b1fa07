// Serves requests from a compiled folder, beside stock ONNX Runtime on the original model.
//
// The requests are small enough to be cheap. One that stands for a larger one gets an arena that is
// smaller in proportion, so it runs by the rows and in the pieces that the larger one would.
//
// Both draw the same noise, where the model has any. A difference counts against the folder only if
// stock ONNX Runtime agrees with itself there, when it runs the model on the CPU with no
// optimizations. Otherwise the model's outputs turn on rounding or on the device, and the
// comparison proves nothing either way.

#include "tools/export/compile/trial_runs.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_format.h>

#include "planner/operators/table.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/random_nodes.h"
#include "tools/export/compile/samples.h"

namespace memplan::compiling {
namespace {

using Outputs = std::vector<SessionValue>;
using OutputNames = std::vector<std::string>;

constexpr double kToleranceOfTf32 = 1e-2;  // CUDA's default for products and convolutions.

absl::StatusOr<double> largest_difference(const SessionValue& actual, const SessionValue& expected,
                                          double tolerance, const std::string& differs) {
  if (actual.kind != expected.kind || actual.strings != expected.strings ||
      actual.items.size() != expected.items.size())
    return absl::DataLossError(differs);
  if (actual.holds_numbers())
    return running::compare_values(actual.owner, expected.owner, tolerance, differs);
  double largest = 0;
  for (std::size_t i = 0; i < actual.items.size(); ++i) {
    MEMPLAN_ASSIGN_OR_RETURN(
        const double own,
        largest_difference(actual.items[i], expected.items[i], tolerance, differs));
    largest = std::max(largest, own);
  }
  return largest;
}

bool is_random(const SourceModel& source_model) {
  return randomness_of(*source_model.inference.model().proto) != Randomness::kNone;
}

double tolerance_on(const StockOptions& stock, const DeviceResolvedMemSchema& plan) {
  return std::max(running::tolerance_for(plan),
                  stock.provider.device().is_cuda() ? kToleranceOfTf32 : 0);
}

absl::StatusOr<double> compare_outputs(const Outputs& actual, const Outputs& expected,
                                       const OutputNames& names, double tolerance) {
  double largest = 0;
  for (std::size_t i = 0; i < names.size(); ++i) {
    MEMPLAN_ASSIGN_OR_RETURN(
        const double own,
        largest_difference(actual[i], expected[i], tolerance,
                           "output " + quote(names[i]) + " differs from the original's"));
    largest = std::max(largest, own);
  }
  return largest;
}

bool could_show_a_fault(const Outputs& outputs) {
  return std::ranges::any_of(outputs, [](const SessionValue& value) {
    return !value.holds_numbers() || running::is_informative(value.owner);
  });
}

class Trials {
 public:
  Trials(std::string folder, const SourceModel& source_model, const StockOptions& stock)
      : folder_(std::move(folder)),
        source_model_(source_model),
        stock_(stock),
        tolerance_(tolerance_on(stock, source_model.plan)) {}

  // An error if the original does not take the sample.
  absl::Status run(const Sample& sample) {
    const Spill spill(sample.is_private ? "" : stock_.spill_folder);
    const OutputNames& names = compiled_->signature().output_names;
    const auto run_compiled = [&] {
      return run_within_limit(sample, [&](const WaitLimit& limit) {
        return serve(sample.inputs, {.stop = limit.stop}, sample.share);
      });
    };
    if (!sample.is_compared) {
      MEMPLAN_ASSIGN_OR_RETURN(const Outputs outputs, run_compiled());
      note_bytes(outputs, names, 1);
      return absl::OkStatus();
    }
    MEMPLAN_ASSIGN_OR_RETURN(const Outputs expected, run_stock(*reference_, sample, names));
    const absl::StatusOr<Outputs> actual = run_compiled();
    if (absl::IsOutOfRange(actual.status()) || absl::IsDeadlineExceeded(actual.status()))
      return actual.status();
    // Where the data decides sizes, real requests are what the bill is for.
    if (actual.ok() && (!sample.is_made_up || sample.point))
      note_bytes(*actual, names, sample.share);
    const absl::StatusOr<double> error =
        actual.ok() ? compare_outputs(*actual, expected, names, tolerance_) : actual.status();
    if (error.ok()) {
      compared_ += could_show_a_fault(expected) ? 1 : 0;
      largest_error_ = std::max(largest_error_, *error);
      return absl::OkStatus();
    }
    const absl::StatusOr<Outputs> plain =
        actual.ok() ? run_on_cpu(sample, names, ORT_DISABLE_ALL) : actual.status();
    const auto differs_from_plain = [&](const absl::StatusOr<Outputs>& other) {
      return plain.ok() && other.ok() && !compare_outputs(*plain, *other, names, tolerance_).ok();
    };
    if (!differs_from_plain(expected)) {
      made_.difference.Update(with_context(sample.label, error.status()));
      return absl::OkStatus();
    }
    made_.turns_on_rounding |= !stock_.provider.device().is_cuda() ||
                               differs_from_plain(run_on_cpu(sample, names, stock_.level));
    made_.why_not_compared = "ONNX Runtime's own outputs turn on its optimizations or the device";
    return absl::OkStatus();
  }

  absl::Status run_prompt(const Sample& sample) {
    const OutputNames& names = compiled_->signature().outputs_beside_state;
    MEMPLAN_ASSIGN_OR_RETURN(const Outputs expected, run_stock(*reference_, sample, names));
    MEMPLAN_ASSIGN_OR_RETURN(const State state, compiled_->new_state());
    std::vector<NamedValue> inputs = sample.inputs;
    std::erase_if(inputs, [&](const NamedValue& input) {
      return std::ranges::count(state.input_names(), input.name) > 0;
    });
    MEMPLAN_ASSIGN_OR_RETURN(const Outputs actual, serve(inputs, {.state = state}, 1));
    note_bytes(actual, names, billed_share_);
    return compare_outputs(actual, expected, names, tolerance_).status();
  }

  // Before each run. A random node goes on from its last draw, and a folder may have two of it, so
  // only first runs are alike.
  absl::Status open_sessions() {
    if (compiled_ && !is_random(source_model_)) return absl::OkStatus();
    compiled_.reset();
    reference_.reset();
    SessionOptions options = stock_.serving;
    if (is_random(source_model_)) options.config_entries[session::kFixesNoise] = "1";
    MEMPLAN_ASSIGN_OR_RETURN(
        compiled_,
        session::open_compiled(folder_, options, std::make_shared<session::Ledger>(folder_)));
    MEMPLAN_ASSIGN_OR_RETURN(reference_, Reference::open(source_model_.inference.model(), stock_));
    return absl::OkStatus();
  }

  TrialRuns finish() {
    made_.scratch_bytes = std::llround(
        static_cast<double>(std::max<Bytes>(pool_bytes_ - all_output_bytes_, 0)) / billed_share_);
    made_.comparison =
        compared_ == 0
            ? "no request gave outputs that could be compared with the original's"
            : absl::StrFormat(
                  "%d request(s) gave the original's outputs, to %.1g of their largest element",
                  compared_, largest_error_);
    if (compared_ == 0 && made_.why_not_compared.empty()) {
      made_.why_not_compared = absl::StrCat(source_model_.watchdog->has_ended_a_run()
                                                ? "a Loop does not end on made-up inputs"
                                                : made_.comparison,
                                            "; give real ones with --data");
    }
    return std::move(made_);
  }

 private:
  absl::StatusOr<Outputs> serve(absl::Span<const NamedValue> inputs, const RunOptions& options,
                                double share) const {
    session::Room room = compiled_->room();
    room.lanes = 1;
    room.arena_bytes = std::llround(static_cast<double>(room.arena_bytes) * share);
    MEMPLAN_ASSIGN_OR_RETURN(const auto choice, compiled_->choose(inputs, options, room));
    return compiled_->run(choice, inputs, options);
  }

  absl::StatusOr<Outputs> run_within_limit(
      const Sample& sample,
      absl::FunctionRef<absl::StatusOr<Outputs>(const WaitLimit&)> run) const {
    if (!sample.is_made_up) return run({});
    absl::StatusOr<Outputs> outputs;
    MEMPLAN_RETURN_IF_ERROR(source_model_.watchdog->watch([&](const WaitLimit& limit) {
      outputs = run(limit);
      return outputs.status();
    }));
    return outputs;
  }

  absl::StatusOr<Outputs> run_stock(const Reference& stock, const Sample& sample,
                                    const OutputNames& names) const {
    return run_within_limit(
        sample, [&](const WaitLimit& limit) { return stock.run(sample.inputs, names, limit); });
  }

  absl::StatusOr<Outputs> run_on_cpu(const Sample& sample, const OutputNames& names,
                                     GraphOptimizationLevel level) const {
    const session::Provider& provider = stock_.provider;
    const StockOptions cpu{.provider = {provider.ort, *DeviceStream::create(Device::host()),
                                        provider.threads, provider.custom_op_libraries},
                           .level = level,
                           .spill_folder = stock_.spill_folder};
    MEMPLAN_ASSIGN_OR_RETURN(const Reference session,
                             Reference::open(source_model_.inference.model(), cpu));
    return run_stock(session, sample, names);
  }

  void note_bytes(const Outputs& outputs, const OutputNames& names, double share) {
    billed_share_ = share;
    const OutputNames& beside_state = compiled_->signature().outputs_beside_state;
    Bytes all = 0;
    Bytes own = 0;
    for (std::size_t i = 0; i < names.size(); ++i) {
      all += outputs[i].owner.bytes();
      own += std::ranges::count(beside_state, names[i]) > 0 ? outputs[i].owner.bytes() : 0;
    }
    all_output_bytes_ = std::max(all_output_bytes_, all);
    made_.output_bytes = std::max(made_.output_bytes, own);
    pool_bytes_ = std::max(pool_bytes_, compiled_->arenas.stats().fallback_peak_bytes);
  }

  const std::string folder_;
  const SourceModel& source_model_;
  const StockOptions& stock_;
  const double tolerance_;
  session::Core compiled_;
  std::optional<Reference> reference_;
  int compared_ = 0;
  double largest_error_ = 0;
  Bytes all_output_bytes_ = 0;
  Bytes pool_bytes_ = 0;
  double billed_share_ = 1;  // Of the latest sample, which is the largest.
  TrialRuns made_;
};

// A decoder's kernels may refuse a corner of its ranges, and take the points beside it.
absl::Status run_or_run_beside(Trials& trials, const SourceModel& source_model,
                               const Sample& sample) {
  MEMPLAN_RETURN_IF_ERROR(trials.open_sessions());
  absl::Status status = trials.run(sample);
  if (status.ok() || sample.may_be_invalid || absl::IsDeadlineExceeded(status))
    return absl::OkStatus();
  if (!sample.point) return with_context(sample.label, status);
  for (const DimPoint& point : source_model.points_beside(*sample.point)) {
    MEMPLAN_ASSIGN_OR_RETURN(Sample other, source_model.made_up_sample(point));
    other.is_compared = sample.is_compared;
    other.share = sample.share;
    MEMPLAN_RETURN_IF_ERROR(trials.open_sessions());
    if (trials.run(other).ok()) status = absl::OkStatus();
  }
  // A session with a state has no request to give.
  if (status.ok() || !source_model.focus.empty()) return absl::OkStatus();
  return {status.code(), absl::StrCat(sample.label, ": ", status.message(),
                                      "\n  these inputs were made up; give real ones with --data")};
}

}  // namespace

absl::StatusOr<TrialRuns> run_trials(const std::string& folder, const SourceModel& source_model,
                                     const std::vector<Sample>& samples, const StockOptions& stock,
                                     const Progress& report) {
  report("loading the original");
  Trials trials(folder, source_model, stock);
  for (const Sample& sample : samples) {
    report((sample.is_compared ? "comparing: " : "measuring: ") + sample.label);
    MEMPLAN_RETURN_IF_ERROR(run_or_run_beside(trials, source_model, sample));
  }
  absl::Status prompt_difference;
  if (!source_model.prompt.inputs.empty()) {
    report("comparing a prompt in pieces");
    MEMPLAN_RETURN_IF_ERROR(trials.open_sessions());
    const std::optional<Sample> sample = prompt_sample(source_model);
    prompt_difference =
        sample ? trials.run_prompt(*sample) : refused("no prompt can be made up to compare on");
  }
  TrialRuns made = trials.finish();
  made.prompt_difference = prompt_difference;
  return made;
}

absl::Status compare_stage(const FoundSplit& stage, DimSize size, const StockOptions& stock) {
  const Spill spill(stock.spill_folder);
  const DeviceResolvedMemSchema& plan = stage.before;
  MEMPLAN_ASSIGN_OR_RETURN(const ShapeInference inference,
                           ShapeInference::create(stage.original, plan.engine_json,
                                                  plan.bounds_dynamic, look_up_operator));
  MEMPLAN_ASSIGN_OR_RETURN(const running::Corners corners,
                           running::narrowed_corners(inference, plan, 0, {size}));
  MEMPLAN_ASSIGN_OR_RETURN(const running::Values values,
                           running::seeded_inputs(inference, corners.bottom.value_or(corners.top)));
  const std::vector<NamedValue> inputs = named_inputs(inference.graph(), values);
  OutputNames names;
  for (const onnx::ValueInfoProto& output : stage.original.proto->graph().output())
    names.push_back(output.name());
  const auto outputs_of = [&](const Model& model) -> absl::StatusOr<Outputs> {
    MEMPLAN_ASSIGN_OR_RETURN(const Reference session, Reference::open(model, stock));
    return session.run(inputs, names, {});
  };
  MEMPLAN_ASSIGN_OR_RETURN(const Outputs expected, outputs_of(stage.original));
  if (!could_show_a_fault(expected)) return refused("it gives only zeros on made-up inputs");
  MEMPLAN_ASSIGN_OR_RETURN(const Outputs actual, outputs_of(stage.model));
  return compare_outputs(actual, expected, names, tolerance_on(stock, plan)).status();
}

}  // namespace memplan::compiling
