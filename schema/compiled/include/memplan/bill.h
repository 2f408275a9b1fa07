#pragma once

#include <memplan/datum_type.h>

namespace memplan {

// What serving a compiled model takes, beside the libraries and the caller's inputs.
struct MemoryBill {
  Bytes weight_bytes = 0;   // On the host they are mapped, so processes share them.
  Bytes arena_bytes = 0;    // With the scratch that is planned.
  Bytes scratch_bytes = 0;  // What kernels were seen to take beyond the arena.
  Bytes output_bytes = 0;   // Of the largest request.
  Bytes state_bytes = 0;    // Of one State.
  // Of the weights: those that each run reads through the window, and tables of which it reads only
  // some rows.
  Bytes streamed_bytes = 0;
  Bytes gathered_bytes = 0;
  Bytes window_bytes = 0;

  Bytes held_weight_bytes() const {
    return weight_bytes - streamed_bytes - gathered_bytes + window_bytes;
  }
  Bytes working_bytes() const { return arena_bytes + scratch_bytes + output_bytes; }
  Bytes total_bytes() const { return held_weight_bytes() + working_bytes() + state_bytes; }
};

}  // namespace memplan
