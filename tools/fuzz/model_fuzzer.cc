#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include <memplan/planner.h>

// Any bytes must give an error, or a plan that the verifier accepts.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("model", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(file);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) < 0) std::abort();
  const auto result = memplan::plan_model(
      path, {.allow = size % 2 == 0 ? memplan::FeatureSet() : memplan::FeatureSet::all()});
  const absl::Status verdict =
      result.ok() ? memplan::verify_plan(path, result->schema) : absl::OkStatus();
  if (!verdict.ok()) {
    std::cerr << verdict << "\n";
    std::abort();
  }
  return 0;
}
