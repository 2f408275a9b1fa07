#include "planner/stages/releases.h"

#include <map>
#include <set>

namespace memplan::stages {
namespace {

// Returns what the block reads of the blocks around it.
std::set<ValueId> add_releases_to(std::vector<Block>& blocks, std::int64_t index) {
  Block& block = blocks[index];
  std::set<ValueId> own(block.inputs.begin(), block.inputs.end());
  std::map<ValueId, Instruction*> last_use;
  for (Instruction& instruction : block.instructions) {
    own.insert(instruction.outputs.begin(), instruction.outputs.end());
    for (const auto* ids : {&instruction.inputs, &instruction.outputs}) {
      for (const ValueId id : *ids) last_use[id] = &instruction;
    }
    for (const std::int64_t inner : instruction.blocks) {
      if (inner < 0) continue;
      for (const ValueId id : add_releases_to(blocks, inner)) last_use[id] = &instruction;
    }
  }
  last_use.erase(kNoValue);
  for (const ValueId id : block.outputs) last_use[id] = nullptr;
  std::set<ValueId> captured;
  for (const auto& [id, instruction] : last_use) {
    if (!own.contains(id)) {
      captured.insert(id);
    } else if (instruction != nullptr) {
      instruction->released.push_back(id);
    }
  }
  return captured;
}

}  // namespace

void add_releases(std::vector<Block>& blocks) { add_releases_to(blocks, 0); }

}  // namespace memplan::stages
