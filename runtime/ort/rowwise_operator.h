#pragma once

#include <memory>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include <memplan/datum_type.h>

#include "runtime/ort/ort_library.h"

// The CPU's kernels for BiasGelu and FastGelu take scratch as large as their input, which in a
// transformer is the largest tensor. Their rows are independent, so these custom operators call the
// same kernels on a few rows at a time. That keeps the scratch small, and in the cache.
namespace memplan::session {

inline constexpr const char* kRowwiseDomain = "memplan.rowwise";

// Makes the node such an operator, if it is one of those and its output can be large.
void make_rowwise(onnx::NodeProto& node, DatumType dtype, Bytes largest_output);
// As "domain:Name". For such an operator, that of the kernel that it calls.
std::string kernel_of(const onnx::NodeProto& node);

// They must outlive the sessions that have them.
struct RowwiseOperators {
  std::vector<std::shared_ptr<const OrtCustomOp>> definitions;
  Owned<OrtCustomOpDomain> domain;
};
absl::StatusOr<RowwiseOperators> rowwise_operators(const OrtLibrary& ort);

}  // namespace memplan::session
