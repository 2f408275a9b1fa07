#include <memplan/export.h>

#include <algorithm>
#include <cstring>

#include <absl/strings/str_format.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/stages.h"
#include "tools/export/running/checked_model.h"
#include "tools/export/running/checked_stages.h"
#include "tools/export/running/corners.h"
#include "tools/export/running/test_data.h"

namespace memplan::running {
namespace {

constexpr int kRunsOfAConversation = 3;

class Runner {
 public:
  Runner(const ShapeInference& inference, const DeviceResolvedMemSchema& schema,
         const RunKernels& kernels)
      : inference_(inference), schema_(schema), kernels_(kernels), watchdog_(inference.model()) {}

  absl::Status run_corners(const std::vector<std::string>& dims) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<Corners> all, corners_of(inference_, schema_, dims));
    for (const auto& [profile, top, bottom] : all) {
      MEMPLAN_RETURN_IF_ERROR(with_context(label_of(top), run_at(profile, top)));
      if (bottom)
        MEMPLAN_RETURN_IF_ERROR(skip_if_invalid(label_of(*bottom), run_at(profile, *bottom)));
    }
    if (!dims.empty() || schema_.profiles.front().states.empty()) return absl::OkStatus();
    return skip_if_invalid("conversation", converse());
  }

  absl::Status run_data(const TestData& data) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::size_t profile, profile_for(data.inputs));
    MEMPLAN_ASSIGN_OR_RETURN(const CheckedModel::Result result, run(profile, data.inputs, nullptr));
    MEMPLAN_ASSIGN_OR_RETURN(const std::optional<double> error,
                             compare_with(data, result.outputs, schema_));
    lines.push_back(
        absl::StrCat("run on ", printable(data.folder), ": ", describe(profile, result),
                     error ? absl::StrFormat("; within %.1g of the output files", *error) : ""));
    return run_stages(data.inputs, result);
  }

  std::vector<std::string> lines;

 private:
  absl::StatusOr<CheckedModel::Result> run(std::size_t profile, const Values& inputs,
                                           LoopWatchdog* watchdog, const State* state = nullptr) {
    if (checked_ == nullptr || checked_profile_ != profile) {
      checked_.reset();
      MEMPLAN_ASSIGN_OR_RETURN(checked_,
                               CheckedModel::open(inference_.model(), schema_, profile, kernels_));
      checked_profile_ = profile;
    }
    return checked_->run(inputs, watchdog, state);
  }

  std::string describe(std::size_t profile, const CheckedModel::Result& result) const {
    return absl::StrCat(schema_.nodes.size(), " nodes ran out of a ",
                        format_bytes(schema_.profiles[profile].arena_bytes),
                        " arena, bit-identical to private buffers",
                        result.slots_were_exact ? "; every slot was filled exactly" : "",
                        result.unbound_tensors > 0
                            ? absl::StrCat("; ", result.unbound_tensors,
                                           " tensor(s) could not be bound to their slots")
                            : "");
  }

  absl::Status run_at(std::size_t profile, const DimPoint& point) {
    MEMPLAN_ASSIGN_OR_RETURN(const Values inputs, seeded_inputs(inference_, point));
    MEMPLAN_ASSIGN_OR_RETURN(const CheckedModel::Result result, run(profile, inputs, &watchdog_));
    lines.push_back(absl::StrCat(label_of(point), ": ", describe(profile, result)));
    return run_stages(inputs, result);
  }

  // Adds to the last line.
  absl::Status run_stages(const Values& inputs, const CheckedModel::Result& whole) {
    if (!has_stages(schema_)) return absl::OkStatus();
    const absl::StatusOr<std::string> found =
        check_stages(inference_.model(), schema_, kernels_, inputs, whole.outputs);
    if (!found.ok()) return refused(found.status().message());
    absl::StrAppend(&lines.back(), "; ", *found);
    return absl::OkStatus();
  }

  // OutOfRange means that the model itself cannot run on the made-up inputs.
  absl::Status skip_if_invalid(const std::string& label, const absl::Status& status) {
    if (!absl::IsOutOfRange(status)) return with_context(label, status);
    lines.push_back(absl::StrCat(label, ": skipped, since ", status.message()));
    return absl::OkStatus();
  }

  // The reference gets private copies of the last run's outputs, where the execution has the State.
  absl::Status converse() {
    if (std::ranges::any_of(schema_.profiles.front().states, &StatePair::keeps_when_empty))
      return absl::OutOfRangeError(
          "made-up inputs would not choose the first step's branch, and then the other");
    MEMPLAN_ASSIGN_OR_RETURN(const Device device, Device::named(kernels_.device));
    MEMPLAN_ASSIGN_OR_RETURN(const State state, State::create(schema_, {.device = device}));
    Values last;
    int runs = 0;
    for (; runs < kRunsOfAConversation; ++runs) {
      const absl::StatusOr<std::vector<DimSize>> dims = state.dims();
      if (!dims.ok()) break;
      MEMPLAN_ASSIGN_OR_RETURN(const std::optional<Corners> corners,
                               corners_at(inference_, schema_, *dims));
      if (!corners) break;
      MEMPLAN_ASSIGN_OR_RETURN(Values inputs,
                               seeded_inputs(inference_, corners->bottom.value_or(corners->top)));
      for (const StatePair& pair : schema_.profiles.front().states) {
        DeviceTensor& input = inputs[pair.input];
        std::memset(input.data(), 0, input.bytes());
        const auto initial =
            std::ranges::find(schema_.initial_states, pair.input, &InitialState::input);
        if (initial != schema_.initial_states.end() && std::ssize(initial->bytes) == input.bytes())
          std::ranges::copy(initial->bytes, input.data_as<char>());
        if (runs > 0) input = last[pair.output];
      }
      MEMPLAN_ASSIGN_OR_RETURN(CheckedModel::Result result,
                               run(corners->profile, inputs, &watchdog_, &state));
      last = std::move(result.outputs);
    }
    if (runs == 0) return absl::OutOfRangeError("no profile has an empty state");
    lines.push_back(absl::StrCat("conversation: ", runs, " run(s) from one ",
                                 format_bytes(state.bytes()),
                                 " state, bit-identical to feeding copies back"));
    return absl::OkStatus();
  }

  absl::StatusOr<std::size_t> profile_for(const Values& inputs) const {
    std::vector<FedShape> shapes;
    for (const GraphInput& input : inference_.graph().inputs)
      shapes.push_back({input.tensor, inputs[input.tensor].shape()});
    if (!schema_.profiles.front().formulas)
      return refused("--data needs a plan of format 2; plan the model again");
    MEMPLAN_ASSIGN_OR_RETURN(const Resolver resolver, Resolver::create(schema_));
    MEMPLAN_ASSIGN_OR_RETURN(const ResolvedPlan plan, resolver.resolve_inputs(shapes));
    return plan.profile_index();
  }

  const ShapeInference& inference_;
  const DeviceResolvedMemSchema& schema_;
  const RunKernels& kernels_;
  LoopWatchdog watchdog_;
  std::unique_ptr<CheckedModel> checked_;
  std::size_t checked_profile_ = 0;
};

}  // namespace
}  // namespace memplan::running

namespace memplan {

using namespace running;

absl::StatusOr<std::vector<std::string>> verify_by_running(const std::string& model_path,
                                                           const DeviceResolvedMemSchema& schema,
                                                           const RunRequests& requests,
                                                           const RunKernels& kernels) {
  return without_exceptions([&]() -> absl::StatusOr<std::vector<std::string>> {
    MEMPLAN_ASSIGN_OR_RETURN(const auto inference, inference_for_plan(schema, {model_path}));
    Runner runner(inference, schema, kernels);
    if (requests.data_folder.empty()) {
      MEMPLAN_RETURN_IF_ERROR(runner.run_corners(requests.dims));
      return runner.lines;
    }
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<TestData> sets,
                             read_test_data(requests.data_folder, inference.model()));
    for (const TestData& data : sets)
      MEMPLAN_RETURN_IF_ERROR(with_context(printable(data.folder), runner.run_data(data)));
    return runner.lines;
  });
}

}  // namespace memplan
