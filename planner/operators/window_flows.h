#pragma once

#include "planner/operators/flow_call.h"

// Flows through convolutions, pools and Resize, and the multiply-adds for each output element.
namespace memplan::flows {

Flow conv(const FlowCall& call);
Flow integer_conv(const FlowCall& call);
Flow qlinear_conv(const FlowCall& call);
Flow pool(const FlowCall& call);
Flow blocked_conv(const FlowCall& call);
Flow conv_transpose(const FlowCall& call);
Flow resize(const FlowCall& call);
std::int64_t conv_work(const Node& node, DimsOf dims_of);
std::int64_t conv_transpose_work(const Node& node, DimsOf dims_of);

}  // namespace memplan::flows
