#pragma once

#include <stdexcept>
#include <string>

#include <absl/status/statusor.h>
#include <gtest/gtest.h>

namespace memplan::test {

inline absl::Status status_of(const absl::Status& status) { return status; }
template <typename T>
absl::Status status_of(const absl::StatusOr<T>& result) {
  return result.status();
}

// Fails the test, by throwing, unless the result is OK.
template <typename T>
T must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}
inline void must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename Result>
testing::AssertionResult fails_with(const Result& result, const std::string& text) {
  const absl::Status status = status_of(result);
  if (!status.ok() && status.message().find(text) != absl::string_view::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << "expected an error with \"" << text << "\", got " << status.ToString();
}

}  // namespace memplan::test
