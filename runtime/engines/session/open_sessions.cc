// Gives ONNX Runtime the large weights with as few private copies as it allows.
//
// A weight that lies in a file, suitably aligned, is mapped and used where it is, so that processes
// share it. Any other is copied by ONNX Runtime, if possible straight from the mapping. What
// kernels prepack is private either way, except in a compiled folder, where ONNX Runtime maps both
// forms.

#include "runtime/engines/session/open_sessions.h"

#include <algorithm>
#include <map>

#include <memplan/typed_pools.h>

#include "runtime/engines/session/kernel_facts.h"
#include "runtime/engines/session/ort_values.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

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

// ONNX Runtime prepacks each weight of a compiled folder again, only to find the stored one by the
// result's hash. Reusing those bytes spares it a page fault for each page of the weights.
class PassingMemory final : public KernelMemory {
 public:
  PassingMemory() : KernelMemory(Device::host()) {}

  absl::StatusOr<DeviceTensor> allocate(Bytes bytes, bool /*is_lasting*/) override {
    return pool_.take({bytes}, nullptr, /*zeroed=*/false);
  }

 private:
  const TensorPool pool_ = TensorPool::limited_to(
      INT64_MAX, DatumType::kUint8, {.device = Device::host(), .keeps_idle_memory = true});
};

// A large constant, on the host.
struct HostWeight {
  DatumType dtype = DatumType::kUndefined;
  std::vector<std::int64_t> shape;
  const std::byte* data = nullptr;
  bool is_mapped_for_good = false;
  DeviceTensor loaded = {};  // Set if `data` is a copy.
  Owned<OrtValue> to_copy = {};
  const OrtValue* to_use = nullptr;

  TensorView view() const { return {dtype, shape, const_cast<std::byte*>(data)}; }
};

// What sessions read for as long as they live.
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
    const auto key_of = [&](const GraphWithWeights& graph) {
      return graphs.size() > 1 ? graph.model.SerializeAsString() : "";
    };
    for (const GraphWithWeights& graph : graphs) by_graph[key_of(graph)];
    has_several_graphs_ = by_graph.size() > 1;
    MEMPLAN_RETURN_IF_ERROR(find_weights(graphs));
    MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor block, allocate_block(graphs.front().model));
    WeightMemory for_weights(provider_.device(), std::move(block));
    MEMPLAN_RETURN_IF_ERROR(wrap_weights(for_weights));
    std::optional<PassingMemory> passing;
    const KernelMemory& memory =
        constants_.is_compiled() ? static_cast<KernelMemory&>(passing.emplace()) : for_weights;

    OpenSessions made{.shared_weights = shared_};
    for (const GraphWithWeights& graph : graphs) {
      std::shared_ptr<const PlainSession>& session = by_graph[key_of(graph)];
      if (session == nullptr) {
        auto opened = open_one(graph);
        if (!opened.ok()) return memory.failure().ok() ? opened.status() : memory.failure();
        session = *std::move(opened);
      }
      made.sessions.push_back(session);
    }
    for (const auto& [path, file] : files_) MEMPLAN_RETURN_IF_ERROR(file->end_loading());
    for (const std::string& path : kept_paths_) made.files.push_back(files_.at(path));
    return made;
  }

 private:
  absl::Status find_weights(absl::Span<const GraphWithWeights> graphs) {
    std::vector<TensorId> to_load;
    for (const GraphWithWeights& graph : graphs) {
      for (const TensorId id : graph.constants) {
        if (!constants_.is_large(id) || constants_.is_mapped_by_ort(id) || weights_.contains(id))
          continue;
        const onnx::TensorProto declared = constants_.declaration_of(id);
        HostWeight& weight = weights_[id] = {static_cast<DatumType>(declared.data_type()),
                                             {declared.dims().begin(), declared.dims().end()}};
        MEMPLAN_RETURN_IF_ERROR(
            with_context("weight " + quote(model_.name(id)), find_in_place(id, weight)));
        // Sessions on the host can share only what outlasts the loading.
        const bool must_last = has_several_graphs_ && !provider_.device().is_cuda();
        if (weight.data == nullptr || (must_last && !weight.is_mapped_for_good))
          to_load.push_back(id);
      }
    }
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DeviceTensor> loaded, constants_.load(to_load));
    for (std::size_t i = 0; i < to_load.size(); ++i) {
      weights_[to_load[i]].loaded = loaded[i];
      weights_[to_load[i]].data = loaded[i].data_as<std::byte>();
    }
    return absl::OkStatus();
  }

  absl::Status find_in_place(TensorId id, HostWeight& weight) {
    const std::optional<RawData> raw =
        constants_.is_compiled() ? std::nullopt : constants_.raw_data(id);
    if (!raw) return absl::OkStatus();
    if (raw->path.empty()) {
      weight.data =
          reinterpret_cast<const std::byte*>(model_.source.bytes->data()) + raw->range.offset;
      return absl::OkStatus();
    }
    if (!files_.contains(raw->path)) {
      MEMPLAN_ASSIGN_OR_RETURN(auto mapped, WeightFile::map(raw->path));
      files_[raw->path] = std::move(mapped);
    }
    WeightFile& file = *files_[raw->path];
    MEMPLAN_ASSIGN_OR_RETURN(weight.data, file.bytes_at(raw->range));
    const bool is_aligned = raw->range.offset % std::clamp(bit_width(weight.dtype) / 8, 1, 8) == 0;
    weight.is_mapped_for_good = !provider_.device().is_cuda() && file.can_be_kept() &&
                                (is_aligned || is_only_copied_from(id));
    if (!weight.is_mapped_for_good) return absl::OkStatus();
    file.keep(raw->range);
    kept_paths_.insert(raw->path);
    return absl::OkStatus();
  }

  // As an embedding table is, which is often half of a small model.
  bool is_only_copied_from(TensorId id) const {
    return std::ranges::all_of(model_.schema.nodes, [&](const NodeInfo& node) {
      const auto reads =
          std::ranges::count(node.inputs, id) + std::ranges::count(node.captures, id);
      return reads == 0 || (reads == 1 && copies_from_first_input(node.op) && node.inputs[0] == id);
    });
  }

  // On the host, the part that stays unused is never touched, and so takes no memory.
  absl::StatusOr<DeviceTensor> allocate_block(const onnx::ModelProto& example) const {
    const Device& device = provider_.device();
    Bytes bytes = 0;
    for (const auto& [id, weight] : weights_)
      bytes += KernelAllocator::padded(device, weight.view().bytes());
    for (const onnx::TensorProto& small : example.graph().initializer()) {
      if (small.data_location() == onnx::TensorProto::EXTERNAL) continue;
      const auto dtype = static_cast<DatumType>(small.data_type());
      bytes += KernelAllocator::padded(device, tensor_bytes(dtype, small.dims()).value_or(0));
    }
    return DeviceTensor::allocate(device, bytes);
  }

  absl::Status wrap_weights(WeightMemory& memory) {
    const OrtApi& api = ort_.api();
    const Device& device = provider_.device();
    if (has_several_graphs_ && !constants_.is_compiled()) {
      MEMPLAN_ASSIGN_OR_RETURN(shared_->prepacked, ort_.make(api.ReleasePrepackedWeightsContainer,
                                                             api.CreatePrepackedWeightsContainer));
    }
    MEMPLAN_ASSIGN_OR_RETURN(const KernelAllocator* allocator, KernelAllocator::of(ort_, device));
    for (auto& [id, weight] : weights_) {
      TensorView view = weight.view();
      if (!weight.is_mapped_for_good) {
        MEMPLAN_ASSIGN_OR_RETURN(weight.to_copy, to_ort(ort_, view, ort_.host_memory()));
        if (!has_several_graphs_) continue;
        DeviceTensor& kept = shared_->tensors.emplace_back(weight.loaded);
        if (device.is_cuda()) {
          MEMPLAN_ASSIGN_OR_RETURN(
              kept, memory.allocate(KernelAllocator::padded(device, view.bytes()), true));
          MEMPLAN_RETURN_IF_ERROR(provider_.stream.copy(kept.data(), view.data, view.bytes()));
        }
        view.data = kept.data_as<std::byte>();
      }
      MEMPLAN_ASSIGN_OR_RETURN(shared_->values.emplace_back(),
                               to_ort(ort_, view, allocator->memory()));
      weight.to_use = shared_->values.back().get();
    }
    return provider_.stream.synchronize();
  }

  absl::StatusOr<std::unique_ptr<PlainSession>> open_one(const GraphWithWeights& graph) const {
    std::vector<Weight> weights;
    for (const TensorId id : graph.constants) {
      if (const auto found = weights_.find(id); found != weights_.end())
        weights.push_back({model_.name(id), found->second.to_copy.get(), found->second.to_use});
    }
    return PlainSession::open(provider_, graph.model,
                              {.weights = weights,
                               .prepacked = shared_->prepacked.get(),
                               .weights_folder = constants_.weights_folder()});
  }

  const Provider& provider_;
  const OrtLibrary& ort_;
  const PlannedModel& model_;
  const Constants& constants_;
  bool has_several_graphs_ = false;
  std::map<std::string, std::shared_ptr<WeightFile>> files_;  // By path.
  std::set<std::string> kept_paths_;
  std::map<TensorId, HostWeight> weights_;
  const std::shared_ptr<SharedWeights> shared_ = std::make_shared<SharedWeights>();
};

}  // namespace

absl::StatusOr<OpenSessions> open_sessions(const Provider& provider, const PlannedModel& model,
                                           const Constants& constants,
                                           absl::Span<const GraphWithWeights> graphs) {
  return SessionOpener(provider, model, constants).open(graphs);
}

}  // namespace memplan::session
