#include "runtime/ort/output_buffers.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "runtime/ort/kernel_allocator.h"
#include "runtime/ort/kernel_facts.h"
#include "schema/onnx/proto_walk.h"

namespace memplan::session {
namespace {

using Extent = absl::Span<const std::byte>;

Extent extent_of(const auto& tensor) {
  return {static_cast<const std::byte*>(tensor.data),
          static_cast<std::size_t>(tensor_bytes(tensor.dtype, tensor.shape).value_or(0))};
}

// On CUDA any other would be moved first, and perhaps only some of a node's.
bool stays_where_it_is(const void* data, const Device& device) {
  return !device.is_cuda() ||
         (device.owns(data).value_or(false) &&
          reinterpret_cast<std::uintptr_t>(data) % KernelAllocator::alignment(device) == 0);
}

}  // namespace

OutputBuffers::OutputBuffers(const onnx::GraphProto& graph, IsInPlace is_in_place) {
  absl::flat_hash_map<absl::string_view, int> readers;
  for_each_node(graph.node(), [&](const onnx::NodeProto& node) {
    for (const std::string& input : node.input())
      readers[input] += reads_only_shape(node.op_type()) ? 0 : 1;
  });
  for (const onnx::ValueInfoProto& output : graph.output()) ++readers[output.name()];
  for (const onnx::NodeProto& node : graph.node()) {
    const std::optional<CacheKernel> kernel = cache_kernel_of(node);
    if (!kernel) continue;
    Caches caches;
    for (const auto [input, output] :
         std::vector<std::pair<int, int>>(kernel->caches.begin(), kernel->caches.end())) {
      if (input < node.input_size() && output < node.output_size() &&
          readers[node.input(input)] == 1 && is_in_place(node.input(input), node.output(output)))
        caches.emplace_back(node.input(input), node.output(output));
    }
    if (caches.size() == kernel->caches.size()) kernels_.push_back(std::move(caches));
  }
}

std::vector<NamedTensor> OutputBuffers::usable(absl::Span<const NamedTensor> buffers,
                                               absl::Span<const NamedValue> inputs,
                                               const std::vector<std::string>& outputs,
                                               const Device& device) const {
  std::vector<Extent> read;
  for (const NamedValue& input : inputs) {
    if (input.value.holds_numbers()) read.push_back(extent_of(input.value));
  }
  const auto inputs_under = [&](const NamedTensor& buffer) {
    return std::ranges::count_if(read, [own = extent_of(buffer)](Extent other) {
      return own.data() < other.data() + other.size() && other.data() < own.data() + own.size();
    });
  };
  const auto is_own_cache = [&](const Caches::value_type& cache) {
    const auto* input = std::ranges::find(inputs, cache.first, &NamedValue::name);
    const auto* buffer = std::ranges::find(buffers, cache.second, &NamedTensor::name);
    return input != inputs.end() && buffer != buffers.end() && buffer->data == input->value.data &&
           buffer->dtype == input->value.dtype && buffer->shape == input->value.shape &&
           inputs_under(*buffer) == 1 && stays_where_it_is(buffer->data, device) &&
           (outputs.empty() || std::ranges::count(outputs, cache.second) > 0);
  };
  absl::flat_hash_set<absl::string_view> updated;
  for (const Caches& caches : kernels_) {
    if (!std::ranges::all_of(caches, is_own_cache)) continue;
    for (const auto& [input, output] : caches) updated.insert(output);
  }
  std::vector<NamedTensor> kept;
  std::ranges::copy_if(buffers, std::back_inserter(kept), [&](const NamedTensor& buffer) {
    return updated.erase(buffer.name) > 0 || inputs_under(buffer) == 0;
  });
  return kept;
}

}  // namespace memplan::session
