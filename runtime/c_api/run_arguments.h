#pragma once

#include <memplan/session.h>

#include "runtime/c_api/boundary.h"
#include "runtime/c_api/values.h"

// The arguments and results that both kinds of session have. These throw a Failure.
namespace memplan::c {

struct Results {
  DescribedValues outputs;
  Stream stream = nullptr;
};

template <>
struct HandleTraits<memplan_cancellation> : HandleOf<std::stop_source, Kind::kCancellation> {};
template <>
struct HandleTraits<memplan_results> : HandleOf<Results, Kind::kResults> {};

std::vector<std::string> texts_of(const char* const* texts, std::size_t count, const char* name);
SessionOptions session_options_of(const memplan_session_options& given);
RunOptions run_options_of(const memplan_run_options* options, const char* const* output_names,
                          std::size_t output_count);
std::vector<NamedValue> values_of(const char* const* names, const memplan_value* inputs,
                                  std::size_t count);
std::vector<NamedValue> values_of(const memplan_input* inputs, std::size_t count);

using Serve = absl::FunctionRef<absl::StatusOr<std::vector<SessionValue>>()>;
// These check the places for the results before they run. The first is for `options.outputs`.
void run_for_tensors(Serve run, const RunOptions& options, memplan_tensor** outputs);
void run_for_values(Serve run, const RunOptions& options, const memplan_value** outputs,
                    memplan_results** results);

}  // namespace memplan::c
