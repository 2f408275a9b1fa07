#pragma once

#include "planner/shapes/call.h"

namespace memplan::shapes {

// From a check that knows the only size that an axis of an input may have.
struct WrongSize : InvalidModel {
  struct Wanted {
    int input = 0;
    std::size_t axis = 0;
    std::int64_t size = 0;
  };
  WrongSize(const std::string& message, Wanted own) : InvalidModel(message), wanted(own) {}
  Wanted wanted;
};

}  // namespace memplan::shapes
