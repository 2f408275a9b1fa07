#pragma once

#include <filesystem>

#include "schema/base/descriptor.h"
#include "serving_generated.h"

namespace memplan::compiling {

// Makes this process fit to run beside a server, and to outlast it.
void set_up_process_for(const message::JobT& job);

// Waits until no other compiler on this host works for that cache. The turn lasts as the result
// does.
Descriptor take_turn_in(const std::filesystem::path& cache);

}  // namespace memplan::compiling
