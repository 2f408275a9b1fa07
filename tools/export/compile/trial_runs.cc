// Serves requests from a compiled folder, beside stock ONNX Runtime on the original model.
//
// A difference counts against the folder only if stock ONNX Runtime agrees with itself there, when
// it runs the model on the CPU with no optimizations. Otherwise the model's outputs turn on
// rounding or on the device, and the comparison proves nothing either way.

#include "tools/export/compile/trial_runs.h"

#include <cmath>

#include <absl/strings/str_format.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "tools/export/running/test_data.h"

namespace memplan::compiling {
namespace {

using Outputs = std::vector<SessionValue>;

constexpr double kToleranceOfTf32 = 1e-2;  // CUDA's default for products and convolutions.
constexpr double kToleranceOfPieces = 2e-2;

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

class Trials {
 public:
  Trials(const Session& compiled, const Original& original, const session::Provider& provider,
         ReferenceSession stock)
      : compiled_(compiled),
        original_(original),
        provider_(provider),
        stock_(std::move(stock)),
        names_(compiled.output_names()),
        tolerance_(
            std::max(running::tolerance_of_rewriting(original.inference.graph(), original.plan),
                     provider.device().is_cuda() ? kToleranceOfTf32 : 0)) {}

  // An error if the original does not take the sample.
  absl::Status run(const Sample& sample) {
    MEMPLAN_ASSIGN_OR_RETURN(const Outputs expected, stock_.run(sample.inputs, names_));
    const absl::StatusOr<Outputs> actual = compiled_.run_values(sample.inputs);
    if (absl::IsOutOfRange(actual.status())) return actual.status();
    if (actual.ok()) note_bytes(*actual, names_);
    const absl::StatusOr<double> error = actual.ok() ? compare(*actual, expected) : actual.status();
    const auto has_information = [](const SessionValue& value) {
      return !value.holds_numbers() || running::is_informative(value.owner);
    };
    const bool is_informative = std::ranges::any_of(expected, has_information);
    if (error.ok()) {
      compared_ += is_informative ? 1 : 0;
      largest_error_ = std::max(largest_error_, *error);
    } else if (!actual.ok() || (is_repeatable() && stock_agrees_with_itself(sample, expected))) {
      made_.difference.Update(with_context(sample.label, error.status()));
    } else {
      made_.amplifies_rounding = is_repeatable();
      made_.warnings.push_back(sample.label +
                               ": the outputs were not compared, since ONNX Runtime's own are "
                               "random, or turn on its optimizations or the device");
    }
    return absl::OkStatus();
  }

  // Attention sums in another order, which is enough to move a quantized model's roundings.
  void run_prompt(const Sample& sample) {
    const std::vector<std::string>& names = compiled_.output_names(/*with_state=*/true);
    const absl::StatusOr<Outputs> expected = stock_.run(sample.inputs, names);
    if (!expected.ok()) return;
    made_.prompt_difference = [&]() -> absl::Status {
      MEMPLAN_ASSIGN_OR_RETURN(const State state, compiled_.new_state());
      std::vector<NamedValue> inputs = sample.inputs;
      std::erase_if(inputs, [&](const NamedValue& input) {
        return std::ranges::count(state.input_names(), input.name) > 0;
      });
      MEMPLAN_ASSIGN_OR_RETURN(const Outputs actual,
                               compiled_.run_values(inputs, {.state = state}));
      note_bytes(actual, names);
      return compare(actual, *expected, names, std::max(tolerance_, kToleranceOfPieces)).status();
    }();
  }

  TrialRuns finish() {
    made_.scratch_bytes =
        std::max<Bytes>(compiled_.arenas().stats().fallback_peak_bytes - all_output_bytes_, 0);
    made_.comparison =
        compared_ == 0
            ? "no request gave outputs that could be compared with the original's"
            : absl::StrFormat(
                  "%d request(s) gave the original's outputs, to %.1g of their largest element",
                  compared_, largest_error_);
    if (compared_ == 0 && made_.warnings.empty())
      made_.warnings.push_back(made_.comparison + "; give real ones with --data");
    return std::move(made_);
  }

 private:
  absl::StatusOr<double> compare(const Outputs& actual, const Outputs& expected) const {
    return compare(actual, expected, names_, tolerance_);
  }
  static absl::StatusOr<double> compare(const Outputs& actual, const Outputs& expected,
                                        const std::vector<std::string>& names, double tolerance) {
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

  bool is_repeatable() const {
    return std::ranges::all_of(original_.inference.graph().nodes, [](const Node& node) {
      return node.is_deterministic || node.is_custom;
    });
  }

  bool stock_agrees_with_itself(const Sample& sample, const Outputs& expected) const {
    const session::Provider cpu{provider_.ort, *DeviceStream::create(Device::host()),
                                provider_.threads, provider_.custom_op_libraries};
    const auto plain = ReferenceSession::open(original_.inference.model().source.path,
                                              {.provider = cpu, .level = ORT_DISABLE_ALL});
    const absl::StatusOr<Outputs> again =
        plain.ok() ? plain->run(sample.inputs, names_) : plain.status();
    return !again.ok() || compare(*again, expected).ok();
  }

  void note_bytes(const Outputs& outputs, const std::vector<std::string>& names) {
    const std::vector<std::string>& beside_state = compiled_.output_names(/*with_state=*/true);
    Bytes all = 0;
    Bytes own = 0;
    for (std::size_t i = 0; i < names.size(); ++i) {
      all += outputs[i].owner.bytes();
      own += std::ranges::count(beside_state, names[i]) > 0 ? outputs[i].owner.bytes() : 0;
    }
    all_output_bytes_ = std::max(all_output_bytes_, all);
    made_.output_bytes = std::max(made_.output_bytes, own);
  }

  const Session& compiled_;
  const Original& original_;
  const session::Provider& provider_;
  const ReferenceSession stock_;
  const std::vector<std::string>& names_;
  const double tolerance_;
  int compared_ = 0;
  double largest_error_ = 0;
  Bytes all_output_bytes_ = 0;
  TrialRuns made_;
};

// The original would take as much memory for all of them as compiling is meant to save.
void keep_first_rows(Sample& sample, const Rows& rows, std::int64_t count) {
  for (NamedValue& input : sample.inputs) {
    if (std::ranges::count(rows.inputs, input.name) > 0)
      input.value.shape.front() = std::min(input.value.shape.front(), count);
  }
}

// Two pieces and a few tokens, for empty caches and a batch of one.
std::optional<Sample> prompt_sample(const Original& original) {
  if (original.prompt.inputs.empty()) return std::nullopt;
  DimValues values;
  for (const DimRange& dim : original.plan.profiles.front().dims)
    values[dim.name] = dim.name == original.prompt_dim
                           ? std::min(dim.max, 2 * original.prompt.tokens_at_once + 3)
                           : dim.min;
  const std::optional<DimPoint> point = original.point_at(values);
  absl::StatusOr<Sample> sample = point ? original.made_up_sample(*point) : absl::NotFoundError("");
  return sample.ok() ? std::optional(*std::move(sample)) : std::nullopt;
}

std::optional<DimPoint> point_between(const Original& original, const DimPoint& bottom,
                                      const DimPoint& top) {
  DimValues middle = top.values;
  for (auto& [name, size] : middle)
    size = std::llround(
        std::sqrt(static_cast<double>(size) *
                  static_cast<double>(std::max<std::int64_t>(bottom.values.at(name), 1))));
  return original.point_at(middle);
}

}  // namespace

absl::StatusOr<std::vector<Sample>> samples_for(const Original& original,
                                                const std::string& data_folder,
                                                std::int64_t rows_at_once) {
  std::vector<Sample> samples;
  if (!data_folder.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(const auto sets,
                             running::read_test_data(data_folder, original.inference.model()));
    for (const running::TestData& set : sets)
      samples.push_back(original.sample_of(printable(set.folder), set.inputs));
    if (!original.focus.empty()) keep_first_rows(samples.front(), original.rows, rows_at_once + 1);
    return samples;
  }
  for (std::size_t profile = 0; profile < original.plan.profiles.size(); ++profile) {
    absl::StatusOr<running::Corners> corners = original.corners(profile, rows_at_once + 1);
    if (!corners.ok()) corners = original.corners(profile, 1);  // A limit may rule that many out.
    MEMPLAN_RETURN_IF_ERROR(corners.status());
    const std::optional<DimPoint>& bottom = corners->bottom;
    for (const std::optional<DimPoint>& point :
         {bottom, bottom ? point_between(original, *bottom, corners->top) : std::nullopt,
          std::optional(corners->top)}) {
      if (!point) continue;
      MEMPLAN_ASSIGN_OR_RETURN(Sample sample, original.made_up_sample(*point));
      sample.may_be_invalid = point->sizes != corners->top.sizes;
      samples.push_back(std::move(sample));
    }
  }
  return samples;
}

absl::StatusOr<TrialRuns> run_trials(const Session& compiled, const Original& original,
                                     const std::vector<Sample>& samples, const Stock& stock,
                                     const Progress& report) {
  report("loading the original");
  MEMPLAN_ASSIGN_OR_RETURN(ReferenceSession reference,
                           ReferenceSession::open(original.inference.model().source.path, stock));
  Trials trials(compiled, original, stock.provider, std::move(reference));
  for (const Sample& sample : samples) {
    report("comparing: " + sample.label);
    absl::Status status = trials.run(sample);
    if (status.ok() || sample.may_be_invalid) continue;
    if (!sample.point) return with_context(sample.label, status);
    for (const DimPoint& point : original.points_beside(*sample.point)) {
      MEMPLAN_ASSIGN_OR_RETURN(const Sample other, original.made_up_sample(point));
      if (trials.run(other).ok()) status = absl::OkStatus();
    }
    // A session with a state has no request to give, and gets the warning that nothing was
    // compared.
    if (!status.ok() && original.focus.empty()) {
      return absl::Status(
          status.code(), absl::StrCat(sample.label, ": ", status.message(),
                                      "\n  these inputs were made up; give real ones with --data"));
    }
  }
  if (const std::optional<Sample> sample = prompt_sample(original)) {
    report("comparing a prompt in pieces");
    trials.run_prompt(*sample);
  }
  return trials.finish();
}

}  // namespace memplan::compiling
