#include "runtime/serving/wanted_plan.h"

#include "runtime/ort/ort_values.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::serving {
namespace {

constexpr Bytes kMostBytesToKeep = Bytes{1} << 20;

}  // namespace

WantedPlan WantedPlan::of_shapes(absl::Span<const NamedValue> request) {
  alignas(std::max_align_t) static const std::byte kNothing{};
  WantedPlan wanted{shapes_of(request)};
  for (const auto& [name, value] : request) {
    wanted.inputs.push_back(
        {name, {.dtype = value.dtype, .shape = value.shape, .data = &kNothing}});
    wanted.bytes += tensor_bytes(value.dtype, value.shape).value_or(0);
  }
  return wanted;
}

absl::StatusOr<WantedPlan> WantedPlan::of(absl::Span<const NamedValue> request,
                                          const Device& device) {
  WantedPlan wanted = of_shapes(request);
  wanted.has_values = wanted.bytes <= kMostBytesToKeep;
  for (const auto& [name, value] : request) {
    if (!value.holds_numbers()) return refused(quote(name), " is not a tensor of numbers");
    MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(value.dtype, value.shape));
    if (bytes > 0 && value.data == nullptr) return invalid("the data of ", quote(name), " is null");
    wanted.has_values &= !device.is_cuda() || !device.owns(value.data).value_or(true);
  }
  for (std::size_t i = 0; wanted.has_values && i < request.size(); ++i) {
    const SessionValue& value = request[i].value;
    auto* data = static_cast<std::byte*>(const_cast<void*>(value.data));
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor copy,
                             session::copy_on_host({value.dtype, value.shape, data}));
    wanted.inputs[i].value = SessionValue::of(copy);
  }
  return wanted;
}

void WantedPlan::add_to(message::JobT& job) const {
  job.has_request = true;
  job.has_values = has_values;
  for (const auto& [name, value] : inputs) {
    message::TensorT& tensor = *job.request.emplace_back(std::make_unique<message::TensorT>());
    tensor.name = name;
    tensor.dims = value.shape;
    tensor.dtype = static_cast<int>(value.dtype);
    if (has_values) tensor.data.assign(value.owner.data_as<char>(), value.owner.bytes());
  }
}

}  // namespace memplan::serving
