#pragma once

#include <string>

#include <absl/status/statusor.h>

#include <memplan/schema.h>

#include "runtime/adapters/session/value.h"

namespace memplan::execute {

bool have_same_bits(const session::Value& a, const session::Value& b);

// How far two sound runs of the plan's model may be apart, relative to a tensor's largest element.
double tolerance_for(const DeviceResolvedMemSchema& schema);

// The largest difference on that scale. If it is over `tolerance`, an error that starts with
// `differs`.
absl::StatusOr<double> compare_values(const session::Value& actual, const session::Value& expected,
                                      double tolerance, const std::string& differs);

// False if every element is 0 or not finite.
bool is_informative(const session::Value& value);

}  // namespace memplan::execute
