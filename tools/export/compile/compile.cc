// All of export, in order.
//
// The model is fused and planned whole. If its rows are independent, the arena need hold only as
// many as keep the kernels efficient. If even one row is large, the model is also split within the
// row, and that graph is kept if it is measured to save memory. The folder is written, and serves
// some requests beside the original. Those runs complete the bill. If they find the split graph at
// fault, or the bill over the limit, the graphs are chosen again.
//
// All of that may move a last bit. So a model that amplifies rounding, or that could not be
// compared, starts over as it was given, and gets only the fusions that stock ONNX Runtime makes.

#include <memplan/export.h>

#include <filesystem>
#include <variant>

#include "runtime/session/open_folder.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/external_files.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/stages.h"
#include "schema/plan/state_layout.h"
#include "tools/export/compile/candidates.h"
#include "tools/export/compile/samples.h"
#include "tools/export/compile/staging_folder.h"
#include "tools/export/compile/trial_runs.h"

namespace memplan::compiling {
namespace {

// With a smaller arena, the kernels would spend their time on calls, or on reading the weights
// again for each few rows.
constexpr Bytes kEfficientOnCpu = Bytes{4} << 20;
constexpr Bytes kEfficientOnCuda = Bytes{256} << 20;
constexpr Bytes kWeightsForEachByteOfArena = 64;
// Unless memory is short, a row is split only if it takes this many times that, and only for a
// gain.
constexpr Bytes kLargeRow = 3;
constexpr Bytes kLargeStage = 6;  // Its pieces serve sizes from there to far above.
constexpr double kMostCostOfASplit = 0.85;
constexpr int kMostTries = 3;
// With found ranges, compiling again for a larger row is worth its time only from this many times
// the efficient arena, and this many times the row that the model was compiled for.
constexpr Bytes kRowWorthCompiling = 8;
constexpr Bytes kGrowthWorthCompiling = 3;

// The graph's own bytes, and its external data without the prepacked forms.
Bytes weight_bytes_of(const Model& model) {
  onnx::ModelProto proto = *model.proto;
  auto bytes = static_cast<Bytes>(std::filesystem::file_size(model.source.path));
  for (const onnx::TensorProto* tensor : external_tensors(proto)) {
    if (tensor->data_location() == onnx::TensorProto::EXTERNAL)
      bytes +=
          tensor_bytes(static_cast<DatumType>(tensor->data_type()), tensor->dims()).value_or(0);
  }
  return bytes;
}

Bytes output_bytes_of(const DeviceResolvedMemSchema& plan) {
  Bytes most = 0;
  for (const Profile& profile : plan.profiles) {
    Bytes bytes = 0;
    for (TensorId id = 0; id < std::ssize(plan.tensors); ++id) {
      const bool is_state = std::ranges::count(profile.states, id, &StatePair::output) > 0;
      if (plan.tensors[id].is_graph_output && !is_state) bytes += profile.tensors[id].bytes;
    }
    most = std::max(most, bytes);
  }
  return most;
}

// A result, or the model with less that may be done to it, to start over from.
using Attempt = std::variant<CompileResult, SourceModel>;

class Compiler {
 public:
  Compiler(const SourceModel& source_model, const CompileOptions& options,
           const StockOptions& stock, const StagingFolder& staging, const Progress& report)
      : source_model_(source_model),
        options_(options),
        stock_(stock),
        staging_(staging),
        report_(report),
        maker_(source_model, stock, staging.scratch(), report),
        is_cuda_(stock.provider.device().is_cuda()) {}

  absl::StatusOr<Attempt> run() {
    result_.warnings = source_model_.warnings;
    result_.findings = source_model_.findings;
    result_.why_rows_mix = source_model_.why_rows_mix;
    MEMPLAN_ASSIGN_OR_RETURN(whole_, maker_.whole());
    if (!whole_.amplifier.empty()) return limited_to(Rewriting::kAfterAmplifiers, whole_.amplifier);
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema billed,
                             source_model_.at_focus(source_model_.plan));
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema held,
                             source_model_.at_focus(whole_.graph.plan));
    bill_ = {.weight_bytes = weight_bytes_of(whole_.graph.model),
             .output_bytes = output_bytes_of(billed),
             .state_bytes = state_layout(held).bytes};
    split_stages();
    for (int tries = 1;; ++tries) {
      choose_pieces();
      MEMPLAN_ASSIGN_OR_RETURN(const TrialRuns trials, write_and_try());
      if (!trials.difference.ok() && (pieces_ || unsplit_)) {
        if (unsplit_) whole_ = *std::exchange(unsplit_, std::nullopt);
        result_.warnings.push_back(
            absl::StrCat("the model is not split, since in pieces: ", trials.difference.message()));
        pieces_.reset();
        may_split_ = false;
        continue;
      }
      if (std::optional<SourceModel> limited = retreat_after(trials)) return *std::move(limited);
      MEMPLAN_RETURN_IF_ERROR(trials.difference);
      result_.is_within_memory = bill_.total_bytes() <= options_.memory.value_or(INT64_MAX);
      const bool has_learnt_more =
          bill_.scratch_bytes > 0 && bill_.arena_bytes <= room() + bill_.scratch_bytes;
      if (!result_.is_within_memory && has_learnt_more && tries < kMostTries) continue;
      result_.comparison = trials.comparison;
      if (!trials.why_not_compared.empty())
        result_.warnings.push_back("the outputs were not compared, since " +
                                   trials.why_not_compared);
      break;
    }
    if (source_model_.rewriting != Rewriting::kAny) {
      result_.findings.push_back(
          absl::StrCat(unsplit_ ? "but for a later stage, " : "",
                       "it is not split, and is fused only as stock ONNX Runtime fuses it, since ",
                       source_model_.why_as_given));
    }
    if (result_.is_within_memory) MEMPLAN_RETURN_IF_ERROR(staging_.publish());
    return std::move(result_);
  }

 private:
  SourceModel limited_to(Rewriting most, const std::string& reason) const {
    SourceModel limited = source_model_;
    limited.limit_rewriting(most, reason);
    return limited;
  }

  // Nothing if the trials ask for no less than has been done.
  std::optional<SourceModel> retreat_after(const TrialRuns& trials) const {
    const bool is_rewritten = source_model_.rewriting == Rewriting::kAny || unsplit_;
    const bool may_round_otherwise = is_rewritten || source_model_.has_rows();
    if (may_round_otherwise && !trials.difference.ok())
      return limited_to(Rewriting::kNone, absl::StrCat("otherwise: ", trials.difference.message()));
    if (may_round_otherwise && trials.turns_on_rounding)
      return limited_to(Rewriting::kNone, "its outputs turn on rounding");
    if (is_rewritten && !trials.why_not_compared.empty())
      return limited_to(Rewriting::kOnlyRows, "no rewriting could be checked");
    if (trials.prompt_difference.ok()) return std::nullopt;
    SourceModel limited = source_model_;
    limited.prompt = {};
    limited.warnings.push_back(
        absl::StrCat("a prompt runs whole, since in pieces: ", trials.prompt_difference.message()));
    return limited;
  }

  // What --memory leaves for the arena.
  Bytes room() const {
    return options_.memory.value_or(INT64_MAX) - (bill_.total_bytes() - bill_.arena_bytes);
  }
  Bytes efficient_bytes() const {
    return std::max(is_cuda_ ? kEfficientOnCuda : kEfficientOnCpu,
                    bill_.weight_bytes / kWeightsForEachByteOfArena);
  }
  // More rows make a GPU faster, so there the arena takes all the room that it is given.
  Bytes wanted_bytes() const {
    return is_cuda_ && options_.memory ? room() : std::min(efficient_bytes(), room());
  }
  const Candidate& for_large_rows() const { return pieces_ ? *pieces_ : whole_; }
  // Both would need the weights on a GPU, and a state belongs to one plan.
  bool can_hold_two_graphs() const { return !is_cuda_ && !source_model_.has_state(); }

  // A model that cannot be split is served whole, so a failure here is only a warning.
  std::optional<Candidate> try_pieces(std::optional<Bytes> budget) {
    absl::StatusOr<std::optional<Candidate>> found = maker_.in_pieces(budget);
    if (found.ok()) return *std::move(found);
    result_.warnings.push_back(absl::StrCat("the model is not split: ", found.status().message()));
    may_split_ = false;
    return std::nullopt;
  }

  // Such a stage is the peak, so a second graph that is split elsewhere would gain nothing.
  void split_stages() {
    if (!source_model_.may_split_stages() || !has_data_dims(whole_.graph.plan.profiles.front()))
      return;
    auto found = maker_.with_stages_in_pieces(kLargeStage * efficient_bytes(), result_.warnings);
    if (!found.ok())
      result_.warnings.push_back(
          absl::StrCat("the later stages are not split: ", found.status().message()));
    if (!found.ok() || !*found) return;
    // The If may have stayed whole. Otherwise each branch decides the sizes that the stage did.
    const auto unplanned = [](const DeviceResolvedMemSchema& plan) {
      return count_unplanned_tensors(plan, plan.profiles.front());
    };
    if (unplanned((*found)->graph.plan) > 2 * unplanned(whole_.graph.plan)) return;
    unsplit_ = std::exchange(whole_, **std::move(found));
    may_split_ = false;
  }

  void choose_pieces() {
    // With one graph, small requests would pay for the pieces too.
    const bool is_large = whole_.row_bytes + whole_.unplanned_bytes > kLargeRow * efficient_bytes();
    if (may_split_ && !std::exchange(has_tried_by_default_, true) && is_large &&
        can_hold_two_graphs()) {
      std::optional<Candidate> found = try_pieces(std::nullopt);
      if (found && static_cast<double>(found->cost()) <=
                       kMostCostOfASplit * static_cast<double>(whole_.cost()))
        pieces_ = std::move(found);
    }
    // The splitter sees the graph before it is fused, and without its scratch, so it may miss.
    Bytes aim = room();
    for (int tries = 0;
         tries < kMostTries && may_split_ && aim > 0 && for_large_rows().row_bytes > room();
         ++tries) {
      std::optional<Candidate> found = try_pieces(aim);
      const Bytes reached = found ? found->row_bytes : whole_.row_bytes;
      if (found && found->cost() < for_large_rows().cost()) pieces_ = std::move(found);
      aim = static_cast<Bytes>(
          0.9 * static_cast<double>(aim) *
          std::min(static_cast<double>(room()) / static_cast<double>(reached), 1.0));
    }
    // An aim that is out of reach can give pieces that cost more than they save. The refusal should
    // still tell how low the bill can go.
    if (may_split_ && !pieces_ && whole_.row_bytes > room() &&
        bill_.weight_bytes < *options_.memory) {
      std::optional<Candidate> found = try_pieces(std::nullopt);
      if (found && found->cost() < whole_.cost()) pieces_ = std::move(found);
    }
  }

  // Whether any request would run on the whole graph, if the arena has so many bytes.
  absl::StatusOr<bool> is_whole_of_use(Bytes arena_bytes) const {
    MEMPLAN_ASSIGN_OR_RETURN(const Resolver resolver, Resolver::create(whole_.graph.plan));
    for (std::size_t profile = 0; profile < source_model_.plan.profiles.size(); ++profile) {
      const auto has_no_row = [&](const DimRange& dim) {
        return dim.name == source_model_.rows.dim && dim.min == 0;
      };
      if (std::ranges::any_of(source_model_.plan.profiles[profile].dims, has_no_row)) return true;
      MEMPLAN_ASSIGN_OR_RETURN(const running::Corners corners, source_model_.corners(profile, 1));
      const auto smallest =
          resolver.resolve(sizes_at(corners.bottom.value_or(corners.top), source_model_.plan));
      if (!smallest.ok() || smallest->arena_bytes() <= arena_bytes) return true;
    }
    return false;
  }

  // Sets the bill's arena too.
  absl::StatusOr<std::vector<const FusedGraph*>> choose_graphs() {
    const Bytes row_bytes = for_large_rows().row_bytes;
    const Bytes all_rows = largest_profile(whole_.graph.plan).arena_bytes;
    const Bytes wanted = wanted_bytes();
    if (!source_model_.focus.empty()) {
      bill_.arena_bytes = std::max(row_bytes, std::min(all_rows, wanted));
      std::vector<const FusedGraph*> graphs;
      if (!pieces_ || can_hold_two_graphs()) graphs.push_back(&whole_.graph);
      if (pieces_) graphs.push_back(&pieces_->graph);
      return graphs;
    }
    if (!pieces_) {
      const Bytes whole_rows = wanted / std::max<Bytes>(row_bytes, 1) * row_bytes;
      bill_.arena_bytes = all_rows <= wanted ? all_rows : std::max(row_bytes, whole_rows);
      return std::vector<const FusedGraph*>{&whole_.graph};
    }
    MEMPLAN_ASSIGN_OR_RETURN(const bool is_of_use, is_whole_of_use(std::max(row_bytes, wanted)));
    const bool keeps_whole = is_of_use && can_hold_two_graphs();
    bill_.arena_bytes = keeps_whole ? std::max(row_bytes, wanted) : row_bytes;
    if (!keeps_whole) return std::vector<const FusedGraph*>{&pieces_->graph};
    return std::vector<const FusedGraph*>{&whole_.graph, &pieces_->graph};
  }

  Bytes most_row_bytes() const {
    if (options_.memory && !source_model_.has_state()) return std::max(bill_.arena_bytes, room());
    if (!can_hold_two_graphs() || source_model_.rewriting != Rewriting::kAny || unsplit_)
      return kMaxBytes;
    return std::max(kRowWorthCompiling * efficient_bytes(),
                    kGrowthWorthCompiling * bill_.arena_bytes);
  }

  // Gives the manifest its confirmations. Returns the most that a run copies of its State.
  absl::StatusOr<Bytes> confirm_graphs(const std::string& folder, Manifest& manifest) const {
    MEMPLAN_ASSIGN_OR_RETURN(
        const session::OpenFolder opened,
        session::open_folder(folder, Manifest(manifest), stock_.provider, &manifest));
    const session::LoadedModel& model = opened.variants.front();
    if (!source_model_.has_state() || model.program == nullptr) return 0;
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema plan,
                             source_model_.at_focus(model.resolver.schema()));
    Bytes most = 0;
    for (std::size_t profile = 0; profile < plan.profiles.size(); ++profile) {
      Bytes bytes = 0;
      for (const TensorId id : model.program->profiles()[profile].cache_writers.backed_up)
        bytes += plan.profiles[profile].tensors[id].bytes;
      most = std::max(most, bytes);
    }
    return most;
  }

  absl::StatusOr<TrialRuns> write_and_try() {
    report_("writing the folder");
    const std::string folder = staging_.start_result();
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<const FusedGraph*> graphs, choose_graphs());
    Manifest manifest{.is_for_cuda = is_cuda_,
                      .onnxruntime_release = stock_.provider.ort->release(),
                      .threads = options_.threads,
                      .rows = source_model_.rows,
                      .bill = bill_,
                      .open_ranges = options_.finds_ranges
                                         ? std::optional(OpenRanges{most_row_bytes()})
                                         : std::nullopt,
                      .prompt = source_model_.prompt};
    MEMPLAN_RETURN_IF_ERROR(note_processor(graphs, stock_.provider, manifest));
    MEMPLAN_RETURN_IF_ERROR(write_graphs(graphs, folder, manifest));
    MEMPLAN_ASSIGN_OR_RETURN(const Bytes backup_bytes, confirm_graphs(folder, manifest));
    MEMPLAN_RETURN_IF_ERROR(write_manifest(manifest, folder));

    const std::int64_t rows_at_once =
        pieces_ ? 1 : bill_.arena_bytes / std::max<Bytes>(whole_.row_bytes, 1);
    MEMPLAN_ASSIGN_OR_RETURN(
        const std::vector<Sample> samples,
        samples_for(source_model_, options_.data_folder, std::max<std::int64_t>(rows_at_once, 1)));
    MEMPLAN_ASSIGN_OR_RETURN(TrialRuns trials, run_trials({folder, staging_.scratch()},
                                                          source_model_, samples, stock_, report_));
    const Bytes arena_in_pool = options_.finds_ranges ? bill_.arena_bytes : 0;
    bill_.scratch_bytes = std::max<Bytes>(trials.scratch_bytes - arena_in_pool, 0) + backup_bytes;
    bill_.output_bytes = std::max(bill_.output_bytes, trials.output_bytes);
    manifest.bill = bill_;
    MEMPLAN_RETURN_IF_ERROR(write_manifest(manifest, folder));
    MEMPLAN_ASSIGN_OR_RETURN(result_.compiled, describe_compiled(folder));
    return trials;
  }

  const SourceModel& source_model_;
  const CompileOptions& options_;
  const StockOptions& stock_;
  const StagingFolder& staging_;
  const Progress& report_;
  CandidateMaker maker_;
  const bool is_cuda_;
  Candidate whole_;
  std::optional<Candidate> unsplit_;  // Set if `whole_` has stages in pieces.
  std::optional<Candidate> pieces_;
  bool may_split_ = source_model_.rewriting == Rewriting::kAny;
  bool has_tried_by_default_ = false;
  MemoryBill bill_;
  CompileResult result_;
};

absl::StatusOr<CompileResult> compile(const std::string& model_path, const StagingFolder& staging,
                                      const CompileOptions& options) {
  const Progress report = [&](const std::string& activity) {
    if (options.on_progress) options.on_progress(activity);
  };
  MEMPLAN_ASSIGN_OR_RETURN(const StockOptions stock, StockOptions::of(options));
  report("working out the sizes");
  MEMPLAN_ASSIGN_OR_RETURN(SourceModel source_model, SourceModel::read(model_path, options));
  while (true) {
    MEMPLAN_ASSIGN_OR_RETURN(Attempt attempt,
                             Compiler(source_model, options, stock, staging, report).run());
    if (auto* result = std::get_if<CompileResult>(&attempt)) return std::move(*result);
    source_model = std::get<SourceModel>(std::move(attempt));
  }
}

}  // namespace
}  // namespace memplan::compiling

absl::StatusOr<memplan::CompileResult> memplan::compile_model(const std::string& model_path,
                                                              const std::string& folder,
                                                              const CompileOptions& options) {
  return without_exceptions([&]() -> absl::StatusOr<CompileResult> {
    MEMPLAN_ASSIGN_OR_RETURN(const auto staging, compiling::StagingFolder::create(folder));
    auto result =
        without_exceptions([&] { return compiling::compile(model_path, *staging, options); });
    MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), result.status()));
    return result;
  });
}
