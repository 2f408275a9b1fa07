// Gives ONNX Runtime the large weights with as few private copies as it allows.
//
// A weight that lies in a file, suitably aligned, is mapped and used where it is, so that processes
// share it. Any other is copied by ONNX Runtime, if possible straight from the mapping. What
// kernels prepack is private either way, except in a compiled folder, where ONNX Runtime maps both
// forms.
//
// A GPU's weights are mostly inputs, and belong to a WeightSet. The rest are copied there by us,
// one at a time, since ONNX Runtime would first put them all on the heap.
#include "runtime/bind/open_sessions.h"

#include <algorithm>
#include <map>

#include <memplan/typed_pools.h>

#include "runtime/bind/movable_weights.h"
#include "runtime/ort/kernel_facts.h"
#include "runtime/ort/loading_memory.h"
#include "runtime/ort/ort_values.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::session {
namespace {

// Puts a session's weights side by side in one block, and whatever does not fit there in
// allocations of its own. cudaMalloc rounds each large allocation up to 2 MiB. The host can give
// one block huge pages, which a small request feels, since it spends its time streaming the
// weights.
class WeightMemory {
 public:
  WeightMemory(const Device& device, DeviceTensor block)
      : device_(device), block_(std::move(block)) {}

  absl::StatusOr<DeviceTensor> allocate(Bytes bytes, bool is_lasting) {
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
LoadingMemory::Allocate from_passing_memory() {
  return [pool = TensorPool::limited_to(INT64_MAX, DatumType::kUint8,
                                        {.device = Device::host(), .keeps_idle_memory = true})](
             Bytes bytes, bool /*is_lasting*/) {
    return pool.take({bytes}, nullptr, /*zeroed=*/false);
  };
}

// A large constant, on the host.
struct HostWeight {
  DatumType dtype = DatumType::kUndefined;
  std::vector<std::int64_t> shape;
  const std::byte* data = nullptr;
  const WeightFile* file = nullptr;  // Set if it lies there as it is.
  bool is_mapped_for_good = false;
  bool is_only_on_device = true;
  DeviceTensor loaded = {};  // Set if `data` is a copy.
  Owned<OrtValue> to_copy = {};
  const OrtValue* to_use = nullptr;
  std::vector<std::pair<const Constants*, TensorId>> uses = {};  // One for each graph that has it.

  bool is_shared() const { return uses.size() > 1; }
  TensorView view() const { return {dtype, shape, const_cast<std::byte*>(data)}; }
};

// What sessions read for as long as they live.
struct SharedWeights {
  std::vector<DeviceTensor> tensors;
  std::vector<Owned<OrtValue>> values;
  Owned<OrtPrepackedWeightsContainer> prepacked;
};

// As an embedding table is, which is often half of a small model.
bool is_only_copied_from(const ParsedModel& model, TensorId id) {
  return std::ranges::all_of(model.schema.nodes, [&](const NodeInfo& node) {
    const auto reads = std::ranges::count(node.inputs, id) + std::ranges::count(node.captures, id);
    return reads == 0 || (reads == 1 && copies_from_first_input(node.op) && node.inputs[0] == id);
  });
}

class SessionOpener {
 public:
  SessionOpener(const GraphWithWeights& first, const WeightOptions& options)
      : provider_(*first.provider),
        ort_(*provider_.ort),
        is_compiled_(first.constants->is_compiled()),
        options_(options),
        files_(options.folder_file) {}

  absl::StatusOr<OpenSessions> open(absl::Span<const GraphWithWeights> graphs) {
    std::map<std::string, std::size_t> by_contents;
    std::vector<std::size_t> indices;
    for (const GraphWithWeights& graph : graphs) {
      const auto [entry, is_new] = by_contents.try_emplace(
          graphs.size() > 1 ? graph.model.SerializeAsString() : "", distinct_.size());
      if (is_new) distinct_.push_back(&graph);
      indices.push_back(entry->second);
    }
    by_contents.clear();
    MEMPLAN_RETURN_IF_ERROR(find_weights());
    MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor block, allocate_block());
    WeightMemory for_weights(provider_.device(), std::move(block));
    MEMPLAN_RETURN_IF_ERROR(wrap_weights(for_weights));
    OpenSessions made{.shared_weights = shared_};
    MEMPLAN_ASSIGN_OR_RETURN(std::vector<StoredWeight> movable,
                             store_movable_weights(graphs, files_, made));
    const bool is_limited = !budgets_for_weights(options_.budget).empty() ||
                            std::ranges::any_of(movable, &StoredWeight::is_streamed);
    std::vector<std::shared_ptr<WeightFile>> passing;
    if (is_limited && is_compiled_ && options_.folder_file != nullptr)
      passing.push_back(options_.folder_file);
    const LoadingMemory memory(provider_.device(),
                               is_compiled_
                                   ? from_passing_memory()
                                   : std::bind_front(&WeightMemory::allocate, &for_weights),
                               passing);
    std::vector<std::shared_ptr<const PlainSession>> sessions;
    for (const GraphWithWeights* graph : distinct_) {
      auto opened = open_one(*graph);
      if (!opened.ok()) return memory.failure().ok() ? opened.status() : memory.failure();
      sessions.push_back(*std::move(opened));
    }
    for (const std::size_t index : indices) made.sessions.push_back(sessions[index]);
    made.files.assign(kept_files_.begin(), kept_files_.end());
    Bytes declared_bytes = 0;
    for (const auto& [name, weight] : weights_) declared_bytes += weight.view().bytes();
    for (const auto& file : passing) file->let_go(file->all_bytes());
    MEMPLAN_ASSIGN_OR_RETURN(made.weights,
                             WeightSet::create(provider_.stream, std::move(movable),
                                               {options_.budget, options_.folder_file.get(),
                                                std::max(memory.kept_bytes(), declared_bytes)}));
    MEMPLAN_RETURN_IF_ERROR(files_.end_loading());
    return made;
  }

 private:
  absl::Status find_weights() {
    for (const GraphWithWeights* graph : distinct_) {
      for (const TensorId id : graph->weights) {
        if (!graph->constants->is_large(id) || graph->constants->is_mapped_by_ort(id)) continue;
        HostWeight& weight = weights_[graph->constants->model().name(id)];
        weight.uses.emplace_back(graph->constants, id);
        weight.is_only_on_device &= !is_compiled_ && graph->weights_on_device.contains(id);
      }
    }
    std::map<const Constants*, std::vector<TensorId>> to_load;
    for (auto& [name, weight] : weights_) {
      const auto [constants, id] = weight.uses.front();
      const onnx::TensorProto declared = constants->declaration_of(id);
      weight.dtype = static_cast<DatumType>(declared.data_type());
      weight.shape.assign(declared.dims().begin(), declared.dims().end());
      MEMPLAN_RETURN_IF_ERROR(with_context("weight " + quote(name), find_in_place(weight)));
      // Sessions on the host can share only what outlasts the loading.
      const bool must_last = weight.is_shared() && !provider_.device().is_cuda();
      if (weight.data == nullptr || (must_last && !weight.is_mapped_for_good))
        to_load[constants].push_back(id);
    }
    for (const auto& [constants, ids] : to_load) {
      MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DeviceTensor> loaded, constants->load(ids));
      for (std::size_t i = 0; i < ids.size(); ++i) {
        HostWeight& weight = weights_.at(constants->model().name(ids[i]));
        weight.loaded = loaded[i];
        weight.data = loaded[i].data_as<std::byte>();
      }
    }
    return absl::OkStatus();
  }

  absl::Status find_in_place(HostWeight& weight) {
    const auto [constants, id] = weight.uses.front();
    const std::optional<RawData> raw = is_compiled_ ? std::nullopt : constants->raw_data(id);
    if (!raw) return absl::OkStatus();
    if (raw->path.empty()) {
      weight.data = reinterpret_cast<const std::byte*>(constants->model().source.bytes->data()) +
                    raw->range.offset;
      return absl::OkStatus();
    }
    MEMPLAN_ASSIGN_OR_RETURN(const std::shared_ptr<WeightFile> opened, files_.open(raw->path));
    WeightFile& file = *opened;
    MEMPLAN_ASSIGN_OR_RETURN(weight.data, file.bytes_at(raw->range));
    weight.file = &file;
    const bool is_aligned = raw->range.offset % std::clamp(bit_width(weight.dtype) / 8, 1, 8) == 0;
    const auto only_copies = [](const auto& use) {
      return is_only_copied_from(use.first->model(), use.second);
    };
    weight.is_mapped_for_good = !provider_.device().is_cuda() &&
                                (is_aligned || std::ranges::all_of(weight.uses, only_copies));
    if (!weight.is_mapped_for_good) return absl::OkStatus();
    file.keep(raw->range);
    kept_files_.insert(opened);
    return absl::OkStatus();
  }

  // On the host, the part that stays unused is never touched, and so takes no memory.
  absl::StatusOr<DeviceTensor> allocate_block() const {
    const Device& device = provider_.device();
    Bytes bytes = 0;
    for (const auto& [name, weight] : weights_)
      bytes += KernelAllocator::padded(device, weight.view().bytes());
    for (const GraphWithWeights* graph : distinct_) {
      for (const onnx::TensorProto& small : graph->model.graph().initializer()) {
        if (small.data_location() == onnx::TensorProto::EXTERNAL) continue;
        const auto dtype = static_cast<DatumType>(small.data_type());
        bytes += KernelAllocator::padded(device, tensor_bytes(dtype, small.dims()).value_or(0));
      }
    }
    return DeviceTensor::allocate(device, bytes);
  }

  absl::StatusOr<DeviceTensor> upload(const HostWeight& weight, WeightMemory& memory) const {
    const Bytes bytes = weight.view().bytes();
    MEMPLAN_ASSIGN_OR_RETURN(
        DeviceTensor copy,
        memory.allocate(KernelAllocator::padded(provider_.device(), bytes), /*is_lasting=*/true));
    MEMPLAN_RETURN_IF_ERROR(provider_.stream.copy(copy.data(), weight.data, bytes));
    MEMPLAN_RETURN_IF_ERROR(provider_.stream.synchronize());
    if (weight.file != nullptr) weight.file->drop_pages();
    return copy;
  }

  absl::Status wrap_weights(WeightMemory& memory) {
    const OrtApi& api = ort_.api();
    const Device& device = provider_.device();
    if (std::ranges::any_of(weights_, [](const auto& entry) { return entry.second.is_shared(); }) &&
        !is_compiled_) {
      MEMPLAN_ASSIGN_OR_RETURN(shared_->prepacked, ort_.make(api.ReleasePrepackedWeightsContainer,
                                                             api.CreatePrepackedWeightsContainer));
    }
    MEMPLAN_ASSIGN_OR_RETURN(const KernelAllocator* allocator, KernelAllocator::of(ort_, device));
    for (auto& [name, weight] : weights_) {
      TensorView view = weight.view();
      if (!weight.is_mapped_for_good && !weight.is_only_on_device) {
        MEMPLAN_ASSIGN_OR_RETURN(weight.to_copy, to_ort(ort_, view, ort_.host_memory()));
        if (!weight.is_shared()) continue;
      }
      if (!weight.is_mapped_for_good) {
        DeviceTensor& kept = shared_->tensors.emplace_back(weight.loaded);
        if (device.is_cuda()) {
          MEMPLAN_ASSIGN_OR_RETURN(kept, upload(weight, memory));
        }
        view.data = kept.data_as<std::byte>();
      }
      MEMPLAN_ASSIGN_OR_RETURN(shared_->values.emplace_back(),
                               to_ort(ort_, view, allocator->memory()));
      weight.to_use = shared_->values.back().get();
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<PlainSession>> open_one(const GraphWithWeights& graph) const {
    std::vector<Weight> weights;
    for (const TensorId id : graph.weights) {
      if (const auto found = weights_.find(graph.constants->model().name(id));
          found != weights_.end())
        weights.push_back({found->first, found->second.to_copy.get(), found->second.to_use});
    }
    return PlainSession::open(*graph.provider, graph.model,
                              {.weights = weights,
                               .prepacked = shared_->prepacked.get(),
                               .weights_folder = graph.constants->weights_folder(),
                               .weight_file = graph.constants->compiled_file()});
  }

  const Provider& provider_;
  const OrtLibrary& ort_;
  const bool is_compiled_;
  const WeightOptions& options_;
  std::vector<const GraphWithWeights*> distinct_;
  LoadingFiles files_;
  std::set<std::shared_ptr<WeightFile>> kept_files_;
  std::map<std::string, HostWeight> weights_;  // By name.
  const std::shared_ptr<SharedWeights> shared_ = std::make_shared<SharedWeights>();
};

}  // namespace

absl::StatusOr<OpenSessions> open_sessions(absl::Span<const GraphWithWeights> graphs,
                                           const WeightOptions& options) {
  return SessionOpener(graphs.front(), options).open(graphs);
}

}  // namespace memplan::session
