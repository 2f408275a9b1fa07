#pragma once

#include <map>
#include <optional>
#include <vector>

#include <memplan/session_value.h>

#include "runtime/bind/parsed_model.h"
#include "runtime/ort/plain_session.h"
#include "schema/onnx/tensor_data.h"

namespace memplan::session {

// Where ONNX Runtime has written a graph's external data, prepacked weights included.
struct CompiledWeights {
  std::string folder;
  std::shared_ptr<WeightFile> file = nullptr;  // Null for a graph that is only being measured.
};

// A model's initializers, the outputs of its Constant nodes, and what its plan folds from those.
// Small ones are written into a graph, where shape inference can read them. Large ones are only
// declared there, so that protobuf's 2 GiB do not limit them.
class Constants {
 public:
  // ONNX Runtime maps `compiled` weights by itself.
  explicit Constants(const ParsedModel& model, CompiledWeights compiled = {});

  const ParsedModel& model() const { return model_; }
  // What the locations in a graph start from.
  std::string weights_folder() const { return is_compiled() ? compiled_.folder : "/"; }
  const std::shared_ptr<WeightFile>& compiled_file() const { return compiled_.file; }
  bool is_compiled() const { return !compiled_.folder.empty(); }

  // Works out those of `needed` that nodes compute, in one run of those nodes.
  absl::Status fold(const Provider& provider, absl::Span<const TensorId> needed);

  bool is_folded(TensorId id) const;  // Whether fold() is what gives it.
  bool is_large(TensorId id) const;
  bool is_mapped_by_ort(TensorId id) const;
  std::optional<RawData> raw_data(TensorId id) const;
  // Of one that ONNX Runtime maps.
  absl::StatusOr<std::vector<FileRange>> prepacked_ranges(TensorId id) const;
  onnx::TensorProto declaration_of(TensorId id) const;
  // With `as_input` a large one becomes a graph input, for a session that is given no weights.
  absl::Status add_to(onnx::GraphProto& graph, TensorId id, bool as_input) const;
  // The contents of dense ones, on the host. They share a block, which is freed in one piece.
  absl::StatusOr<std::vector<DeviceTensor>> load(absl::Span<const TensorId> ids) const;

  // The default of a graph input, if it has one.
  absl::StatusOr<std::optional<SessionValue>> initializer(TensorId id) const;

 private:
  absl::StatusOr<onnx::ModelProto> folding_model(absl::Span<const TensorId> outputs,
                                                 std::vector<TensorId>& inputs) const;

  const ParsedModel& model_;
  const CompiledWeights compiled_;
  std::vector<NodeId> producers_;                 // By TensorId, as is the next.
  std::vector<const onnx::TensorProto*> stored_;  // Initializers, and tensors of Constant nodes.
  std::map<TensorId, const onnx::SparseTensorProto*> sparse_;
  std::map<TensorId, DeviceTensor> folded_;
};

}  // namespace memplan::session
