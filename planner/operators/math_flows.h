#pragma once

#include "planner/operators/flow_call.h"

// Flows through operators that work on elements, or along some axes.
namespace memplan::flows {

Flow elementwise(const FlowCall& call);
Flow first_input(const FlowCall& call);
Flow batch_only(const FlowCall& call);
Flow group_norm(const FlowCall& call);
Flow but_last_axis(const FlowCall& call);
Flow but_channels(const FlowCall& call);
Flow with_bias(const FlowCall& call);
Flow quantized_binary(const FlowCall& call);
Flow quantize(const FlowCall& call);
Flow batch_norm(const FlowCall& call);
Flow instance_norm(const FlowCall& call);
Flow layer_norm(const FlowCall& call);
Flow skip_layer_norm(const FlowCall& call);
Flow softmax(const FlowCall& call);
Flow along_other_axis(const FlowCall& call);
Flow reduce(const FlowCall& call);
Flow global_pool(const FlowCall& call);

}  // namespace memplan::flows
