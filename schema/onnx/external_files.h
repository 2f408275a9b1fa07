#pragma once

#include <set>
#include <string>

#include <onnx/onnx_pb.h>

#include "schema/onnx/model_source.h"

namespace memplan {

// Those with any entry of external data, at any depth.
std::vector<onnx::TensorProto*> external_tensors(onnx::ModelProto& model);

// The entries that name the model's external files, as they stand in it.
std::vector<std::string*> external_locations(onnx::ModelProto& model);

// Every path at which a model that was read from a file may keep external data.
std::set<std::string> external_files(onnx::ModelProto model, const ModelSource& source);

}  // namespace memplan
