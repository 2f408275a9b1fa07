#pragma once

#include <vector>

#include <memplan/c_api.h>
#include <memplan/session_value.h>

// Between memplan_value and SessionValue.
namespace memplan::c {

// It borrows the bytes of numbers. Throws a Failure.
SessionValue value_from(const memplan_value& value);

// Values, and their descriptions for C.
class DescribedValues {
 public:
  explicit DescribedValues(std::vector<SessionValue> values);
  DescribedValues(DescribedValues&&) = default;

  const std::vector<SessionValue>& values() const { return values_; }
  const memplan_value* descriptions() const { return descriptions_; }

 private:
  const memplan_value* describe(const std::vector<SessionValue>& values);

  std::vector<SessionValue> values_;
  std::vector<std::vector<memplan_value>> lists_;
  std::vector<std::vector<memplan_string>> strings_;
  const memplan_value* descriptions_;
};

}  // namespace memplan::c
