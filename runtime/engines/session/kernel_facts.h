#pragma once

#include <string>

#include <memplan/device.h>

// What the executor knows of ONNX Runtime's kernels. An operator outside ONNX's default domain is
// written "domain:Name".
namespace memplan::session {

// Whether the provider's kernel is right when its output of type `dtype` is one of its inputs.
bool is_safe_in_place(const std::string& op, DatumType dtype, const Device& device);
// Whether ONNX Runtime may make the operator's output share its input's bytes.
bool may_alias_input(const std::string& op);
bool reads_only_shape(const std::string& op);
// One that comes from a library of custom operators, of which nothing is known.
bool is_custom_op(const std::string& op);
// Whether a CUDA graph would repeat what the kernel does, as long as it takes no subgraph.
bool is_replayable(const std::string& op);

}  // namespace memplan::session
