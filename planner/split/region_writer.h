#pragma once

#include <functional>

#include "planner/split/node_writer.h"
#include "planner/split/sweep.h"

namespace memplan::split {

// Returns the name to read a tensor of that rank by. It is given each that the pieces start from.
using Gate = std::function<std::string(const std::string& tensor, std::size_t rank)>;

// Writes the members once for each piece, between Slices of what they read and a Concat for each
// result.
void write_region(const ScheduledGraph& scheduled, const Region& region, const Gate& gate,
                  NodeWriter& writer);

}  // namespace memplan::split
