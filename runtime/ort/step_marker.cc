#include "runtime/ort/step_marker.h"

#include "schema/base/errors.h"

namespace memplan::session {
namespace {

constexpr const char* kOperator = "StepMarker";
constexpr const char* kAttribute = "node";

thread_local MarkerListener* innermost_listener = nullptr;

struct Kernel {
  const OrtApi* api = nullptr;
  NodeId node = 0;
};

OrtStatus* compute(void* state, OrtKernelContext* context) {
  const Kernel& kernel = *static_cast<const Kernel*>(state);
  const absl::Status status =
      innermost_listener == nullptr
          ? absl::InternalError("ONNX Runtime runs the graph on a thread of its own")
          : without_exceptions(
                [&] { return innermost_listener->on_marker(kernel.node, *context); });
  if (status.ok()) return nullptr;
  return kernel.api->CreateStatus(ORT_FAIL, std::string(status.message()).c_str());
}

}  // namespace

MarkerListener::MarkerListener() : outer_(std::exchange(innermost_listener, this)) {}
MarkerListener::~MarkerListener() { innermost_listener = outer_; }

MarkerOperator::Definition MarkerOperator::define(const char* provider) {
  using Op = const OrtCustomOp*;
  Definition op{{}, provider};
  op.version = kCustomOpVersion;
  op.GetName = [](Op) { return kOperator; };
  op.GetExecutionProviderType = [](Op self) {
    return static_cast<const Definition*>(self)->provider;
  };
  // Any number of tensors of any types, and no output.
  op.GetInputTypeCount = [](Op) { return std::size_t{1}; };
  op.GetInputType = [](Op, std::size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; };
  op.GetInputCharacteristic = [](Op, std::size_t) { return INPUT_OUTPUT_VARIADIC; };
  op.GetInputMemoryType = [](Op, std::size_t) { return OrtMemTypeDefault; };
  op.GetVariadicInputMinArity = [](Op) { return 1; };
  op.GetVariadicInputHomogeneity = [](Op) { return 0; };
  op.GetOutputTypeCount = [](Op) { return std::size_t{0}; };
  op.CreateKernelV2 = [](Op self, const OrtApi* api, const OrtKernelInfo* info, void** state) {
    NodeId node = 0;
    if (OrtStatus* status = api->KernelInfoGetAttribute_int64(info, kAttribute, &node))
      return status;
    static_cast<const Definition*>(self)->nodes.insert(node);
    *state = new Kernel{api, node};
    return static_cast<OrtStatus*>(nullptr);
  };
  op.KernelComputeV2 = compute;
  op.KernelDestroy = [](void* state) { delete static_cast<Kernel*>(state); };
  return op;
}

absl::StatusOr<std::unique_ptr<MarkerOperator>> MarkerOperator::create(const OrtLibrary& ort,
                                                                       bool is_for_cuda) {
  const OrtApi& api = ort.api();
  std::unique_ptr<MarkerOperator> made(new MarkerOperator());
  made->definitions_.push_back(define("CPUExecutionProvider"));
  if (is_for_cuda) made->definitions_.push_back(define("CUDAExecutionProvider"));
  MEMPLAN_ASSIGN_OR_RETURN(
      made->domain_, ort.make(api.ReleaseCustomOpDomain, api.CreateCustomOpDomain, kMarkerDomain));
  for (const Definition& definition : made->definitions_)
    MEMPLAN_RETURN_IF_ERROR(ort.check(api.CustomOpDomain_Add(made->domain(), &definition)));
  return made;
}

onnx::NodeProto marker_of(NodeId node) {
  onnx::NodeProto marker;
  marker.set_domain(kMarkerDomain);
  marker.set_op_type(kOperator);
  onnx::AttributeProto& attribute = *marker.add_attribute();
  attribute.set_name(kAttribute);
  attribute.set_type(onnx::AttributeProto::INT);
  attribute.set_i(node);
  return marker;
}

std::optional<NodeId> marked_node(const onnx::NodeProto& marker) {
  if (marker.domain() != kMarkerDomain || marker.op_type() != kOperator) return std::nullopt;
  return marker.attribute(0).i();
}

bool is_markable(DatumType dtype) {
  const bool is_complex = dtype == DatumType::kComplex64 || dtype == DatumType::kComplex128;
  return bit_width(dtype) > 0 && dtype <= DatumType::kBFloat16 && !is_complex;
}

}  // namespace memplan::session
