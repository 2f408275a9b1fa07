#include "runtime/ort/lean_session.h"

#include <future>
#include <ranges>

#include <absl/container/flat_hash_map.h>

#include "runtime/ort/kernel_allocator.h"
#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"

namespace memplan::session {
namespace {

class PoolMemory final : public KernelMemory {
 public:
  PoolMemory(const ArenaSet& pool, Stream stream)
      : KernelMemory(pool.device()), pool_(pool), stream_(stream) {}

  // An output stays where its kernel wrote it. One that is also an input or a weight is copied.
  absl::StatusOr<DeviceTensor> take_output(const TensorView& view) {
    const auto block = blocks_.extract(view.data);
    return block ? block.mapped().view(0, view.dtype, view.shape) : copy_on_host(view);
  }

 private:
  absl::StatusOr<DeviceTensor> allocate(Bytes bytes, bool /*is_lasting*/) override {
    MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor block,
                             pool_.allocate(DatumType::kUint8, {bytes}, stream_));
    blocks_[block.data()] = block;
    return block;
  }
  bool take_back(const void* block) override {
    blocks_.erase(block);
    return false;
  }

  const ArenaSet& pool_;
  Stream stream_;
  absl::flat_hash_map<const void*, DeviceTensor> blocks_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LeanSession>> LeanSession::open(onnx::ModelProto model,
                                                               ModelPaths paths,
                                                               const Provider& provider,
                                                               const Options& options) {
  std::unique_ptr<LeanSession> made(new LeanSession());
  for (const auto& [location, checksum] : options.guarded) {
    MEMPLAN_ASSIGN_OR_RETURN(made->files_.emplace_back(), WeightFile::open(paths.at(location)));
    paths[location] = made->files_.back()->lasting_path();
  }
  // Reading all the weights is a good part of the time, and nothing runs before it has ended.
  auto are_intact =
      std::async(options.guarded.empty() ? std::launch::deferred : std::launch::async, [&] {
        return std::ranges::equal(made->files_, std::views::values(options.guarded),
                                  [](const auto& file, std::uint64_t checksum) {
                                    return file->checksum().value_or(~checksum) == checksum;
                                  });
      });
  const LoadingMemory memory(
      provider.device(),
      [&](Bytes bytes, bool) { return DeviceTensor::allocate(provider.device(), bytes); },
      budgets_for_weights(options.budget).empty() ? decltype(files_)() : made->files_);
  const absl::Status opened = made->open_stock(std::move(model), paths, provider, options);
  if (!are_intact.get()) return absl::DataLossError("it has changed since the session was made");
  MEMPLAN_RETURN_IF_ERROR(opened);
  for (const std::shared_ptr<WeightFile>& file : made->files_)
    MEMPLAN_RETURN_IF_ERROR(file->end_loading());
  MEMPLAN_RETURN_IF_ERROR(made->count_weights(provider, options, memory));
  return made;
}

// A kernel reads a weight from its file or from its prepacked form, and seldom from both.
absl::Status LeanSession::count_weights(const Provider& provider, const Options& options,
                                        const LoadingMemory& memory) {
  std::vector<StoredWeight> mapped;
  WeightSet::Options own{.budget = options.budget};
  if (provider.device().is_cuda()) {
    own.fixed_bytes = memory.kept_bytes();
  } else if (!budgets_for_weights(options.budget).empty()) {
    for (const auto& file : files_)
      mapped.push_back({file->all_bytes().length, file, {file->all_bytes()}});
    std::ranges::for_each(mapped, &StoredWeight::let_go);
    own.on_letting_go = [prepacked = memory.kept()] { page_out(prepacked); };
    own.on_letting_go();
  }
  MEMPLAN_ASSIGN_OR_RETURN(weights_,
                           WeightSet::create(provider.stream, std::move(mapped), std::move(own)));
  return absl::OkStatus();
}

absl::Status LeanSession::open_stock(onnx::ModelProto model, const ModelPaths& paths,
                                     const Provider& provider, const Options& options) {
  output_buffers_ = {model.graph(), [](const std::string&, const std::string&) { return true; }};
  std::set<std::string> outputs;
  for (const onnx::ValueInfoProto& output : model.graph().output()) outputs.insert(output.name());
  for (const onnx::NodeProto& node : model.graph().node()) {
    for (const std::string& name : node.output()) made_by_nodes_.insert(outputs.extract(name));
  }
  MEMPLAN_RETURN_IF_ERROR(refer_to_weights(model, paths));
  MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes, serialized_for(provider, model));
  model = {};
  const auto keep_mappings = [&](StockSession::Step make) { return keeping_mappings(0, make); };
  MEMPLAN_ASSIGN_OR_RETURN(
      stock_, StockSession::open({.bytes = bytes, .data_folder = "/"}, provider,
                                 {options.level, options.optimized_path, keep_mappings}));
  return absl::OkStatus();
}

absl::Status LeanSession::keeping_mappings(std::size_t from_file, StockSession::Step make_session) {
  if (from_file == files_.size()) return make_session();
  return files_[from_file]->keep_mappings(
      this, [&] { return keeping_mappings(from_file + 1, make_session); });
}

// ONNX Runtime's mappings end here, and another session's may take their addresses.
LeanSession::~LeanSession() {
  weights_.reset();
  const std::scoped_lock lock(process_locks().loading);
  files_.clear();
  if (!stock_) return;
  const auto release = [this] {
    stock_.reset();
    return absl::OkStatus();
  };
  const DeviceStream stream = stock_->provider().stream;
  stream.device().while_current(release).IgnoreError();
}

absl::StatusOr<std::vector<SessionValue>> LeanSession::run(
    absl::Span<const NamedValue> inputs, const std::vector<std::string>& output_names,
    absl::Span<const NamedTensor> output_buffers, const ArenaSet& pool,
    const WaitLimit& limit) const {
  std::vector<NamedTensor> buffers;
  if (!pool.device().is_cuda())
    buffers = output_buffers_.usable(output_buffers, inputs, output_names, pool.device());
  std::erase_if(buffers, [&](const NamedTensor& buffer) {
    return buffer.data == nullptr || !made_by_nodes_.contains(buffer.name);
  });
  MEMPLAN_ASSIGN_OR_RETURN(const WeightWatch weights, WeightWatch::start(files_));
  PoolMemory memory(pool, stock_->provider().stream.handle());
  const auto take = [&](const TensorView& view) {
    return std::ranges::count(buffers, view.data, &NamedTensor::data) > 0
               ? DeviceTensor::borrow(Device::host(), view.data, view.bytes())
                     .view(0, view.dtype, view.shape)
               : memory.take_output(view);
  };
  auto outputs = stock_->run(inputs, output_names, limit, take, buffers);
  // Only the run tells that a buffer has another shape than its output, and is to be passed over.
  if (!outputs.ok() && !buffers.empty() && memory.failure().ok() && limit.check().ok()) {
    buffers.clear();
    outputs = stock_->run(inputs, output_names, limit, take);
  }
  MEMPLAN_RETURN_IF_ERROR(weights.confirm());
  if (outputs.ok()) return outputs;
  MEMPLAN_RETURN_IF_ERROR(limit.check());
  MEMPLAN_RETURN_IF_ERROR(memory.failure());
  return outputs;
}

}  // namespace memplan::session
