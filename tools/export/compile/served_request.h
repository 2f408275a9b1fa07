#pragma once

#include <memplan/export.h>
#include <memplan/session_value.h>

#include "schema/compiled/manifest.h"

namespace memplan::compiling {

// A client's request, for which a server has a model compiled.
struct ServedRequest {
  std::vector<NamedValue> inputs;
  bool has_values = false;  // Otherwise only their shapes are known.
  // Is told as soon as the rows are proved independent, with the plan of the model as it was given.
  std::function<void(const Rows&, const DeviceResolvedMemSchema&)> on_rows;
};

// As compile_model(), with the request, if there is one, in the place of the first of
// `data_folder`.
absl::StatusOr<CompileResult> compile_for_server(const std::string& model_path,
                                                 const std::string& folder,
                                                 const CompileOptions& options,
                                                 const ServedRequest* request,
                                                 const std::string& spill_folder);

}  // namespace memplan::compiling
