#pragma once

#include <string>
#include <vector>

#include <memplan/pack.h>

// MiniMalloc's format: id,lower,upper,size, and offset on output.
namespace memplan::csv {

struct PackingProblem {
  std::vector<std::string> ids;
  std::vector<std::int64_t> lines;
  std::vector<Buffer> buffers;
  std::vector<std::string> warnings;
};

absl::Status check_packing_head(absl::string_view head);
absl::StatusOr<PackingProblem> parse_packing(const std::string& file_bytes);
std::string format_packing(const PackingProblem& problem, const Packing& packing);

}  // namespace memplan::csv
