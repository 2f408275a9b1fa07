#pragma once

#include <string>
#include <vector>

#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

#include <memplan/schema.h>

#include "schema/onnx/model_source.h"

// A plan bakes in what it computes from constants: sizes, offsets of views, and values. So it lists
// each constant that the planner read, and is refused for a model in which one of them differs.
namespace memplan {

// Each is a TensorProto of the model, or the AttributeProto of a Constant that holds floats.
using ConstantSet = absl::flat_hash_set<const google::protobuf::Message*>;

absl::StatusOr<std::vector<DecidingConstant>> digest_constants(const onnx::ModelProto& model,
                                                               const ModelSource& source,
                                                               const ConstantSet& read);

// For a model with the plan's fingerprint. It passes a plan that has no list.
absl::Status check_deciding_constants(const onnx::ModelProto& model, const ModelSource& source,
                                      const DeviceResolvedMemSchema& plan);

// Refuses a plan that has no list, if a constant that the fingerprint leaves out may have decided
// it.
absl::Status check_needs_no_list(const onnx::ModelProto& model, const ModelSource& source,
                                 const DeviceResolvedMemSchema& plan);

// The constants that decided the plan, or for a plan that has no list, those that may have.
std::vector<std::string> names_of_deciding_constants(const onnx::ModelProto& model,
                                                     const DeviceResolvedMemSchema& plan);

}  // namespace memplan
