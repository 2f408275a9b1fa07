#pragma once

#include <exception>
#include <new>
#include <utility>

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#define MEMPLAN_RETURN_IF_ERROR(...)                                         \
  do {                                                                       \
    if (absl::Status failure = (__VA_ARGS__); !failure.ok()) return failure; \
  } while (false)

#define MEMPLAN_PASTE_INNER(a, b) a##b
#define MEMPLAN_PASTE(a, b) MEMPLAN_PASTE_INNER(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define MEMPLAN_ASSIGN_OR_RETURN(target, ...)                                                   \
  auto MEMPLAN_PASTE(result_, __LINE__) = (__VA_ARGS__);                                        \
  if (!MEMPLAN_PASTE(result_, __LINE__).ok()) return MEMPLAN_PASTE(result_, __LINE__).status(); \
  target = *std::move(MEMPLAN_PASTE(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace memplan {

template <typename... Parts>
absl::Status invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <typename... Parts>
absl::Status refused(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

inline absl::Status with_context(absl::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

// The boundary of a public function: turns what a library or the heap throws into a status.
template <typename Body>
auto without_exceptions(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

}  // namespace memplan
