#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include "runtime/adapters/session/ort_library.h"

namespace memplan::session {

// An ONNX Runtime session that runs a graph as it stands, usually one of a single node. A kernel
// made any other way would not have its weights prepacked. Thread-safe.
class Kernel {
 public:
  // `model` is emptied early, so that its weights are not held once more than they must be.
  static absl::StatusOr<std::unique_ptr<Kernel>> create(const OrtLibrary& ort,
                                                        onnx::ModelProto model,
                                                        bool has_one_thread);

  // Both are in the graph's order. An output that is not set is allocated by the kernel.
  absl::Status run(absl::Span<Value* const> inputs, absl::Span<Value* const> outputs) const;

  const onnx::TypeProto& output_type(std::size_t index) const { return output_types_[index]; }

  // Set for good once it has held on to scratch beyond a call.
  mutable std::atomic<bool> keeps_scratch = false;

 private:
  explicit Kernel(const OrtLibrary& ort) : ort_(ort) {}
  absl::Status open(const std::string& model, bool has_one_thread);
  absl::StatusOr<onnx::TypeProto> type_from(OrtTypeInfo* info) const;

  const OrtLibrary& ort_;
  std::shared_ptr<OrtSession> session_;
  std::vector<std::string> names_;  // The inputs, then the outputs.
  std::vector<const char*> name_pointers_;
  std::vector<onnx::TypeProto> output_types_;
};

onnx::TypeProto tensor_type(DatumType dtype);

}  // namespace memplan::session
