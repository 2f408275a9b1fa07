#include "runtime/ort/processor_traits.h"

#include <algorithm>
#include <array>

#include "runtime/ort/kernel_facts.h"
#include "runtime/ort/ort_values.h"
#include "runtime/ort/plain_session.h"
#include "schema/base/errors.h"
#include "schema/onnx/small_models.h"

namespace memplan::session {
namespace {

void add_signed_weight(onnx::ModelProto& model, const char* name, ShapeView shape, int value) {
  onnx::TensorProto& weight = *model.mutable_graph()->add_initializer();
  weight.set_name(name);
  weight.set_data_type(onnx::TensorProto::INT8);
  weight.mutable_dims()->Assign(shape.begin(), shape.end());
  weight.add_int32_data(value);
}

}  // namespace

// The layout pads four channels to one whole block.
absl::StatusOr<std::int64_t> block_channels_of(const OrtLibrary& ort) {
  constexpr std::array<std::int64_t, 4> kShape = {1, 4, 1, 1};
  onnx::ModelProto model = model_of_one_node(kBlockedDomain, "ReorderInput", {"plain"}, "blocked");
  add_tensor_input(*model.mutable_graph(), "plain", DatumType::kFloat32, ShapeView(kShape));
  MEMPLAN_ASSIGN_OR_RETURN(DeviceStream host, DeviceStream::create(Device::host()));
  MEMPLAN_ASSIGN_OR_RETURN(const auto session,
                           PlainSession::open({&ort, std::move(host)}, model, {}));
  const std::array<float, 4> zeros{};
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtValue> input,
                           to_ort(ort, {.dtype = DatumType::kFloat32,
                                        .shape = {kShape.begin(), kShape.end()},
                                        .data = zeros.data()}));
  const OrtValue* given = input.get();
  OrtValue* made = nullptr;
  MEMPLAN_RETURN_IF_ERROR(session->run(nullptr, {"plain"}, &given, {"blocked"}, &made));
  const Owned<OrtValue> output(made, {ort.api().ReleaseValue});
  MEMPLAN_ASSIGN_OR_RETURN(const SessionValue described, describe_tensor(ort, made));
  return described.shape.at(1);
}

bool asks_for_exact_products(const Provider& provider) {
  const auto entry = provider.config_entries.find(kExactProducts);
  return !provider.device().is_cuda() && entry != provider.config_entries.end() &&
         entry->second == "1";
}

absl::StatusOr<bool> rewrites_signed_weights(const OrtLibrary& ort) {
  onnx::ModelProto model = model_of_one_node("", "MatMulInteger", {"x", "weight", "", "zero"}, "y");
  add_tensor_input(*model.mutable_graph(), "x", DatumType::kUint8, ShapeView({1, 1}));
  add_signed_weight(model, "weight", {1, 1}, INT8_MAX);
  add_signed_weight(model, "zero", {}, 0);
  MEMPLAN_ASSIGN_OR_RETURN(DeviceStream host, DeviceStream::create(Device::host()));
  const Provider provider{
      .ort = &ort, .stream = std::move(host), .config_entries = {{kExactProducts, "1"}}};
  onnx::ModelProto fused;
  MEMPLAN_RETURN_IF_ERROR(
      PlainSession::open(provider, model, {.final_model = &fused, .is_fused = true}).status());
  return std::ranges::count(fused.graph().initializer(), onnx::TensorProto::UINT8,
                            &onnx::TensorProto::data_type) > 0;
}

}  // namespace memplan::session
