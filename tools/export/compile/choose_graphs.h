#pragma once

#include "tools/export/compile/arena_room.h"

namespace memplan::compiling {

// The graphs that a folder may get.
struct Graphs {
  enum class Splitting : std::uint8_t { kOpen, kEnded };

  Candidate whole;
  std::optional<Candidate> stages_in_pieces = std::nullopt;  // It takes the place of the whole one.
  std::optional<Candidate> row_in_pieces = std::nullopt;
  Splitting splitting = Splitting::kOpen;
  std::vector<std::string> warnings = {};

  const Candidate& for_small_rows() const { return stages_in_pieces ? *stages_in_pieces : whole; }
  const Candidate& for_large_rows() const {
    return row_in_pieces ? *row_in_pieces : for_small_rows();
  }
  bool has_pieces() const { return stages_in_pieces || row_in_pieces; }
};

// A model that cannot be split is served whole, so a failure in these is only a warning.
Graphs split_large_stages(Graphs graphs, CandidateMaker& maker, const ArenaRoom& room);
Graphs split_large_row(Graphs graphs, CandidateMaker& maker, const ArenaRoom& room);
// With `is_within_reach`, the weights alone do not rule the room out. `beside_arena` tells what a
// graph takes of the room for anything else.
Graphs split_to_fit(Graphs graphs, CandidateMaker& maker, const ArenaRoom& room,
                    bool is_within_reach, absl::FunctionRef<Bytes(const Candidate&)> beside_arena);
Graphs drop_pieces(Graphs graphs, const absl::Status& difference);

// What a folder holds of those.
struct FolderPlan {
  std::vector<const FusedGraph*> graphs;
  Bytes arena_bytes = 0;  // For one lane, as the next is.
  std::int64_t rows_at_once = 1;
  std::optional<OpenRanges> open_ranges = std::nullopt;
  Bytes unmeasured_bytes = 0;  // Scratch that the trial runs will not show.
  int lanes = 1;
};
absl::StatusOr<FolderPlan> plan_folder(const Graphs& graphs, const CandidateMaker& maker,
                                       const ArenaRoom& room, const CompileOptions& options);

}  // namespace memplan::compiling
