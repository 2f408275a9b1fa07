#include "runtime/execute/caller.h"

#include <algorithm>

#include "runtime/ort/ort_values.h"
#include "schema/base/errors.h"

namespace memplan::session {

std::vector<SessionValue> WholeOutputs::in_order(absl::Span<const TensorId> ids) const {
  std::vector<SessionValue> outputs;
  outputs.reserve(ids.size());
  for (const TensorId id : ids) outputs.push_back(SessionValue::of(tensors.at(id)));
  return outputs;
}

Caller::Caller(const ArenaSet& arenas, const DeviceStream& stream, const Request& request,
               const RunOptions& options, RequestContext context)
    : arenas_(arenas),
      stream_(stream),
      request_(request),
      options_(options),
      slice_(context.slice),
      weights_(context.weights),
      has_gpu_input_(std::ranges::any_of(request.inputs, &Request::Input::is_on_gpu)),
      wants_gpu_outputs_(stream.device().is_cuda() &&
                         options.outputs_on_device.value_or(has_gpu_input_)) {}

Caller::Outputs Caller::in_turn(absl::FunctionRef<Outputs()> run) const {
  const bool streams_meet =
      stream_.device().is_cuda() && (options_.stream || has_gpu_input_ || wants_gpu_outputs_);
  if (streams_meet) MEMPLAN_RETURN_IF_ERROR(stream_.follow(own_stream()));
  Outputs outputs = run();
  // Also after a failure, since the kernels that were queued use the caller's tensors.
  const absl::Status handed_back = streams_meet ? stream_.precede(own_stream()) : absl::OkStatus();
  MEMPLAN_RETURN_IF_ERROR(outputs.status());
  MEMPLAN_RETURN_IF_ERROR(handed_back);
  // Only copies into the state can be left, and it is too late to give those up.
  if (!options_.stream && options_.state) MEMPLAN_RETURN_IF_ERROR(stream_.synchronize());
  return outputs;
}

absl::Status Caller::confirm() const {
  if (!options_.stream)
    MEMPLAN_RETURN_IF_ERROR(stream_.synchronize({options_.deadline, options_.stop}));
  return weights_ != nullptr ? weights_->confirm() : absl::OkStatus();
}

// One on the GPU is taken on the caller's stream, and so goes back to the pool on that.
absl::StatusOr<DeviceTensor> Caller::allocate(TensorId id, DatumType dtype, ShapeView shape) const {
  const std::string& name = request_.plan.schema().tensors[id].name;
  void* given = nullptr;
  for (const NamedTensor& buffer : options_.output_buffers) {
    if (buffer.name == name && buffer.dtype == dtype && buffer.shape == shape)
      given = const_cast<void*>(buffer.data);
  }
  if (given == nullptr && options_.place_output) given = options_.place_output(name, dtype, shape);
  const Device& device = stream_.device();
  if (given != nullptr &&
      (device.is_cuda() && device.owns(given).value_or(false)) == wants_gpu_outputs_) {
    MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(dtype, shape));
    return DeviceTensor::borrow(wants_gpu_outputs_ ? device : Device::host(), given, bytes)
        .view(0, dtype, shape);
  }
  if (!wants_outputs_where_they_are_made()) return allocate_on_host(dtype, shape);
  MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor output, arenas_.allocate(dtype, shape, own_stream()));
  MEMPLAN_RETURN_IF_ERROR(stream_.follow(own_stream()));
  return output;
}

absl::StatusOr<DeviceTensor> Caller::allocate_output(TensorId id, DatumType dtype,
                                                     ShapeView shape) const {
  if (slice_ == nullptr) return allocate(id, dtype, shape);
  std::vector<std::int64_t> whole_shape(shape.begin(), shape.end());
  whole_shape.at(slice_->axis) = whole_shape.at(slice_->axis) / slice_->rows * slice_->all_rows;
  const std::scoped_lock lock(slice_->whole.mutex);
  DeviceTensor& whole = slice_->whole.tensors[id];
  if (!whole) {
    MEMPLAN_ASSIGN_OR_RETURN(whole, allocate(id, dtype, whole_shape));
  }
  if (whole.shape() != whole_shape) return absl::InternalError("its rows differ in shape");
  return whole.view(whole.bytes() / slice_->all_rows * slice_->first_row, dtype, shape);
}

std::optional<std::size_t> Caller::axis_to_shorten(TensorId id, ShapeView shape) const {
  if (!request_.last_tokens) return std::nullopt;
  const std::optional<std::size_t> axis = token_axis_of(request_.plan.ranged_profile(), id);
  return axis && shape.at(*axis) > *request_.last_tokens ? axis : std::nullopt;
}

absl::StatusOr<DeviceTensor> Caller::copy_last_tokens(TensorId id, const TensorView& made,
                                                      std::size_t axis) const {
  std::vector<std::int64_t> shape(made.shape.begin(), made.shape.end());
  shape[axis] = *request_.last_tokens;
  MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor output, allocate_output(id, made.dtype, shape));
  const std::int64_t rows = *tensor_bytes(DatumType::kUint8, made.shape.first(axis));
  for (std::int64_t row = 0; row < rows; ++row) {
    const Bytes kept = output.bytes() / rows;
    MEMPLAN_RETURN_IF_ERROR(copy(output.data_as<std::byte>() + kept * row,
                                 made.data + made.bytes() / rows * (row + 1) - kept, kept,
                                 made.is_on_gpu));
  }
  return output;
}

absl::Status Caller::copy(std::byte* to, const std::byte* from, Bytes bytes,
                          bool is_from_gpu) const {
  if (is_from_gpu || wants_outputs_where_they_are_made()) return stream_.copy(to, from, bytes);
  std::copy_n(from, bytes, to);
  return absl::OkStatus();
}

}  // namespace memplan::session
