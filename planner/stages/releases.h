#pragma once

#include <memplan/schema.h>

namespace memplan::stages {

// Sets Instruction::released throughout. A block releases only its own values, and not its outputs,
// so what a body captures lasts until the whole loop has ended.
void add_releases(std::vector<Block>& blocks);

}  // namespace memplan::stages
