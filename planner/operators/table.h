#pragma once

#include <string>

#include "planner/shapes/program.h"

// What the other phases ask of the operator table, which row.h describes.
namespace memplan {

inline constexpr int kNewestOpset = 29;

shapes::Operator look_up_operator(const std::string& domain, const std::string& op, int opset);
const SharingTraits& sharing_of(const Node& node);
const OperatorTraits& traits_of(const Node& node);

}  // namespace memplan
