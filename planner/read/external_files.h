#pragma once

#include <set>
#include <string>

#include "planner/read/model.h"

namespace memplan {

// Every path at which a model that was read from a file may keep external data.
std::set<std::string> external_files(const Model& model);

}  // namespace memplan
