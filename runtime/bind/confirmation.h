#pragma once

#include <onnx/onnx_pb.h>

#include "runtime/bind/bindings.h"
#include "runtime/ort/provider.h"
#include "schema/compiled/manifest.h"

// A trial session takes as long to open as the real one, so a compiled folder keeps its findings.
namespace memplan::session {

// Covers all that decides what ONNX Runtime makes of a graph.
std::uint64_t key_of(const onnx::ModelProto& bound_graph, const Provider& provider);

Confirmation confirmation_of(const BindingRules& settled, std::uint64_t key,
                             onnx::GraphProto actual);
// False if it names a tensor that the plan lacks.
bool apply_confirmation(const Confirmation& confirmation, BindingRules& rules);

}  // namespace memplan::session
