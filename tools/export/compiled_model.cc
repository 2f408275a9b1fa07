#include <memplan/export.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/compiled/manifest.h"

namespace memplan {
namespace {

absl::StatusOr<CompiledModel> read_compiled(const std::string& folder) {
  MEMPLAN_ASSIGN_OR_RETURN(const Manifest manifest, load_manifest(folder));
  MEMPLAN_RETURN_IF_ERROR(check_stored_file(folder, manifest.weights));
  CompiledModel compiled{.bill = manifest.bill,
                         .device = manifest.is_for_cuda ? "cuda" : "cpu",
                         .threads = manifest.threads,
                         .onnxruntime_version = absl::StrCat("1.", manifest.onnxruntime_release),
                         .block_channels = manifest.block_channels,
                         .row_dim = manifest.rows.dim,
                         .row_inputs = manifest.rows.inputs,
                         .most_rows = manifest.rows.most,
                         .prompt_tokens_at_once = manifest.prompt.tokens_at_once};
  for (const Variant& variant : manifest.variants) {
    MEMPLAN_RETURN_IF_ERROR(check_stored_file(folder, variant.model));
    MEMPLAN_ASSIGN_OR_RETURN(DeviceResolvedMemSchema plan, load_plan_of(folder, variant));
    compiled.graphs.push_back({variant.model.name, variant.is_split, std::move(plan)});
  }
  return compiled;
}

}  // namespace

absl::StatusOr<CompiledModel> describe_compiled(const std::string& folder) {
  absl::StatusOr<CompiledModel> compiled =
      without_exceptions([&] { return read_compiled(folder); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(folder), compiled.status()));
  return compiled;
}

}  // namespace memplan
