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

  Bytes working_bytes() const { return arena_bytes + scratch_bytes + output_bytes; }
  Bytes total_bytes() const { return weight_bytes + working_bytes() + state_bytes; }
};

}  // namespace memplan
