#include "runtime/serving/stock_run.h"

#include "schema/base/errors.h"

namespace memplan::serving {
namespace {

absl::Status move_to(const Device& device, const DeviceStream& stream, SessionValue& value) {
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(value.dtype, value.shape));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor block, DeviceTensor::allocate(device, bytes));
  MEMPLAN_RETURN_IF_ERROR(stream.copy(block.data(), value.data, bytes));
  MEMPLAN_RETURN_IF_ERROR(stream.synchronize());
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor copy, block.view(0, value.dtype, value.shape));
  value = SessionValue::of(copy);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<SessionValue>> run_on_host(
    const DeviceStream& stream, absl::Span<const NamedValue> inputs, const RunOptions& options,
    absl::FunctionRef<absl::StatusOr<std::vector<SessionValue>>(absl::Span<const NamedValue>)>
        run) {
  const Device& device = stream.device();
  std::vector<NamedValue> on_host(inputs.begin(), inputs.end());
  bool has_gpu_input = false;
  for (auto& [name, value] : on_host) {
    if (!device.is_cuda() || !value.holds_numbers() || !device.owns(value.data).value_or(false))
      continue;
    has_gpu_input = true;
    MEMPLAN_RETURN_IF_ERROR(stream.follow(options.stream.value_or(nullptr)));
    MEMPLAN_RETURN_IF_ERROR(move_to(Device::host(), stream, value));
  }
  const WaitLimit limit{options.deadline, options.stop};
  auto outputs = run(on_host);
  if (!outputs.ok()) MEMPLAN_RETURN_IF_ERROR(limit.check());
  if (!outputs.ok() || !device.is_cuda() || !options.outputs_on_device.value_or(has_gpu_input))
    return outputs;
  for (SessionValue& value : *outputs) {
    if (value.holds_numbers()) MEMPLAN_RETURN_IF_ERROR(move_to(device, stream, value));
  }
  return outputs;
}

}  // namespace memplan::serving
