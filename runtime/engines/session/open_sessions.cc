#include "runtime/engines/session/open_sessions.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/engines/session/ort_values.h"
#include "schema/base/errors.h"

namespace memplan::session {
namespace {

// Puts a session's weights side by side in one block, and whatever does not fit there in
// allocations of its own. cudaMalloc rounds each large allocation up to 2 MiB. The host can give
// one block huge pages, which a small request feels, since it spends its time streaming the
// weights.
class WeightMemory final : public KernelMemory {
 public:
  WeightMemory(const Device& device, DeviceTensor block)
      : KernelMemory(device), device_(device), block_(std::move(block)) {}

  absl::StatusOr<DeviceTensor> allocate(Bytes bytes, bool is_lasting) override {
    // The host's kernels free a weight once they have prepacked it, which would leave a hole.
    const bool stays = is_lasting || device_.is_cuda();
    if (!stays || bytes > block_.bytes() - used_) return DeviceTensor::allocate(device_, bytes);
    used_ += bytes;
    return block_.view(used_ - bytes, DatumType::kUint8, {bytes});
  }

 private:
  Device device_;
  DeviceTensor block_;
  Bytes used_ = 0;
};

// What sessions that share their weights read for as long as they live.
struct SharedWeights {
  std::vector<DeviceTensor> tensors;
  std::vector<Owned<OrtValue>> values;
  Owned<OrtPrepackedWeightsContainer> prepacked;
};

class SessionOpener {
 public:
  SessionOpener(const Provider& provider, const PlannedModel& model, const Constants& constants)
      : provider_(provider), ort_(*provider.ort), model_(model), constants_(constants) {}

  absl::StatusOr<OpenSessions> open(absl::Span<const GraphWithWeights> graphs) {
    std::map<std::string, std::shared_ptr<const PlainSession>> by_graph;
    for (const GraphWithWeights& graph : graphs) by_graph[graph.model.SerializeAsString()];
    MEMPLAN_RETURN_IF_ERROR(load_weights(graphs));
    MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor block, allocate_block(graphs.front().model));
    WeightMemory memory(provider_.device(), std::move(block));
    if (by_graph.size() > 1) MEMPLAN_RETURN_IF_ERROR(share_weights(memory));

    OpenSessions made{shared_};
    for (const GraphWithWeights& graph : graphs) {
      std::shared_ptr<const PlainSession>& session = by_graph[graph.model.SerializeAsString()];
      if (session == nullptr) {
        auto opened = open_one(graph);
        if (!opened.ok()) return memory.failure().ok() ? opened.status() : memory.failure();
        session = *std::move(opened);
      }
      made.sessions.push_back(session);
    }
    return made;
  }

 private:
  absl::Status load_weights(absl::Span<const GraphWithWeights> graphs) {
    std::set<TensorId> large;
    for (const GraphWithWeights& graph : graphs) {
      std::ranges::copy_if(graph.constants, std::inserter(large, large.end()),
                           [&](TensorId id) { return constants_.is_large(id); });
    }
    ids_.assign(large.begin(), large.end());
    MEMPLAN_ASSIGN_OR_RETURN(tensors_, constants_.load(ids_));
    for (const DeviceTensor& tensor : tensors_) {
      MEMPLAN_ASSIGN_OR_RETURN(values_.emplace_back(), to_ort(ort_, SessionValue::of(tensor)));
    }
    return absl::OkStatus();
  }

  // On the host, the part that stays unused is never touched, and so takes no memory.
  absl::StatusOr<DeviceTensor> allocate_block(const onnx::ModelProto& example) const {
    const Device& device = provider_.device();
    Bytes bytes = 0;
    for (const DeviceTensor& tensor : tensors_)
      bytes += KernelAllocator::padded(device, tensor.bytes());
    for (const onnx::TensorProto& small : example.graph().initializer()) {
      if (small.data_location() == onnx::TensorProto::EXTERNAL) continue;
      const auto dtype = static_cast<DatumType>(small.data_type());
      bytes += KernelAllocator::padded(device, tensor_bytes(dtype, small.dims()).value_or(0));
    }
    return DeviceTensor::allocate(device, bytes);
  }

  absl::Status share_weights(WeightMemory& memory) {
    const OrtApi& api = ort_.api();
    const Device& device = provider_.device();
    shared_ = std::make_shared<SharedWeights>();
    MEMPLAN_ASSIGN_OR_RETURN(shared_->prepacked, ort_.make(api.ReleasePrepackedWeightsContainer,
                                                           api.CreatePrepackedWeightsContainer));
    MEMPLAN_ASSIGN_OR_RETURN(const KernelAllocator* allocator, KernelAllocator::of(ort_, device));
    for (const DeviceTensor& weight : tensors_) {
      DeviceTensor& kept = shared_->tensors.emplace_back(weight);
      if (device.is_cuda()) {
        MEMPLAN_ASSIGN_OR_RETURN(
            kept, memory.allocate(KernelAllocator::padded(device, weight.bytes()), true));
        MEMPLAN_RETURN_IF_ERROR(provider_.stream.copy(kept.data(), weight.data(), weight.bytes()));
      }
      const TensorView view{weight.dtype(), weight.shape(), kept.data_as<std::byte>()};
      MEMPLAN_ASSIGN_OR_RETURN(shared_->values.emplace_back(),
                               to_ort(ort_, view, allocator->memory()));
    }
    return provider_.stream.synchronize();
  }

  absl::StatusOr<std::unique_ptr<PlainSession>> open_one(const GraphWithWeights& graph) const {
    std::vector<Weight> weights;
    for (const TensorId id : graph.constants) {
      const auto found = std::ranges::lower_bound(ids_, id);
      if (found == ids_.end() || *found != id) continue;
      const std::size_t index = found - ids_.begin();
      weights.push_back({model_.name(id), values_[index].get(),
                         shared_ != nullptr ? shared_->values[index].get() : nullptr});
    }
    return PlainSession::open(provider_, graph.model,
                              {weights, shared_ != nullptr ? shared_->prepacked.get() : nullptr});
  }

  const Provider& provider_;
  const OrtLibrary& ort_;
  const PlannedModel& model_;
  const Constants& constants_;
  std::vector<TensorId> ids_;  // Of the large constants, in rising order. The next two follow it.
  std::vector<DeviceTensor> tensors_;
  std::vector<Owned<OrtValue>> values_;
  std::shared_ptr<SharedWeights> shared_;
};

}  // namespace

absl::StatusOr<OpenSessions> open_sessions(const Provider& provider, const PlannedModel& model,
                                           const Constants& constants,
                                           absl::Span<const GraphWithWeights> graphs) {
  return SessionOpener(provider, model, constants).open(graphs);
}

}  // namespace memplan::session
