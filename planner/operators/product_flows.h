#pragma once

#include "planner/operators/flow_call.h"

// Flows through matrix products and attention, and their multiply-adds for each output element.
namespace memplan::flows {

Flow matmul(const FlowCall& call);
Flow integer_matmul(const FlowCall& call);
Flow scaled_integer_matmul(const FlowCall& call);
Flow qlinear_matmul(const FlowCall& call);
Flow gemm(const FlowCall& call);
Flow qgemm(const FlowCall& call);
Flow attention(const FlowCall& call);
Flow multi_head_attention(const FlowCall& call);
Flow projected_attention(const FlowCall& call);
std::int64_t product_work(const Node& node, DimsOf dims_of);
std::int64_t attention_work(const Node& node, DimsOf dims_of);
std::int64_t projected_attention_work(const Node& node, DimsOf dims_of);

}  // namespace memplan::flows
