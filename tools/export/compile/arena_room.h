#pragma once

#include <memplan/export.h>

#include "tools/export/compile/candidates.h"

namespace memplan::compiling {

// With its weights, outputs and state. The arena is yet to be sized, and the scratch to be seen.
absl::StatusOr<MemoryBill> first_bill(const SourceModel& source_model, const Candidate& whole);

// How large an arena may be, and should be, beside the rest of a bill.
struct ArenaRoom {
  static ArenaRoom beside(const MemoryBill& bill, std::optional<Bytes> memory, bool is_cuda);

  // For each of so many threads, which all have scratch of their own.
  ArenaRoom of_one_lane(int lanes) const;

  Bytes most = 0;       // What --memory leaves.
  Bytes efficient = 0;  // What keeps the kernels busy.
  Bytes wanted = 0;
  Bytes scratch = 0;  // That is beside it.
};

}  // namespace memplan::compiling
