#pragma once

#include "planner/operators/flow_call.h"

// Flows through operators that move elements.
namespace memplan::flows {

Flow reshape(const FlowCall& call);
Flow transpose(const FlowCall& call);
Flow concat(const FlowCall& call);
Flow split(const FlowCall& call);
Flow expand(const FlowCall& call);
Flow gather(const FlowCall& call);
Flow change_depth(const FlowCall& call);
Flow slice(const FlowCall& call);
Flow pad(const FlowCall& call);

}  // namespace memplan::flows
