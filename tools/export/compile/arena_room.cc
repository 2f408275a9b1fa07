#include "tools/export/compile/arena_room.h"

#include <filesystem>

#include "schema/base/errors.h"
#include "schema/onnx/external_files.h"
#include "schema/plan/state_layout.h"

namespace memplan::compiling {
namespace {

// With a smaller arena, the kernels would spend their time on calls, or on reading the weights
// again for each few rows.
constexpr Bytes kEfficientOnCpu = Bytes{4} << 20;
constexpr Bytes kEfficientOnCuda = Bytes{256} << 20;
constexpr Bytes kWeightsForEachByteOfArena = 64;

// The graph's own bytes, and its external data without the prepacked forms.
Bytes stored_bytes_of(const Model& model) {
  onnx::ModelProto proto = *model.proto;
  auto bytes = static_cast<Bytes>(std::filesystem::file_size(model.source.path));
  for (const onnx::TensorProto* tensor : external_tensors(proto)) {
    if (tensor->data_location() == onnx::TensorProto::EXTERNAL)
      bytes +=
          tensor_bytes(static_cast<DatumType>(tensor->data_type()), tensor->dims()).value_or(0);
  }
  return bytes;
}

Bytes output_bytes_of(const DeviceResolvedMemSchema& plan) {
  Bytes most = 0;
  for (const Profile& profile : plan.profiles) {
    Bytes bytes = 0;
    for (TensorId id = 0; id < std::ssize(plan.tensors); ++id) {
      const bool is_state = std::ranges::count(profile.states, id, &StatePair::output) > 0;
      if (plan.tensors[id].is_graph_output && !is_state) bytes += profile.tensors[id].bytes;
    }
    most = std::max(most, bytes);
  }
  return most;
}

}  // namespace

absl::StatusOr<MemoryBill> first_bill(const SourceModel& source_model, const Candidate& whole) {
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema billed,
                           source_model.at_focus(source_model.plan));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema held,
                           source_model.at_focus(whole.graph.plan));
  return MemoryBill{.weight_bytes = stored_bytes_of(whole.graph.model),
                    .output_bytes = output_bytes_of(billed),
                    .state_bytes = state_layout(held).bytes};
}

ArenaRoom ArenaRoom::beside(const MemoryBill& bill, std::optional<Bytes> memory, bool is_cuda) {
  const Bytes most = memory.value_or(INT64_MAX) - (bill.total_bytes() - bill.arena_bytes);
  const Bytes efficient = std::max(is_cuda ? kEfficientOnCuda : kEfficientOnCpu,
                                   bill.weight_bytes / kWeightsForEachByteOfArena);
  // More rows make a GPU faster, so there the arena takes all the room that it is given.
  return {most, efficient, is_cuda && memory ? most : std::min(efficient, most),
          bill.scratch_bytes};
}

ArenaRoom ArenaRoom::of_one_lane(int lanes) const {
  const Bytes own = (most + scratch) / lanes - scratch;
  return {own, efficient, std::min(wanted, own), scratch};
}

}  // namespace memplan::compiling
