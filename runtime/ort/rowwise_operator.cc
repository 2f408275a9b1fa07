#include "runtime/ort/rowwise_operator.h"

#include <algorithm>
#include <atomic>
#include <set>

#include "runtime/ort/kernel_facts.h"
#include "runtime/ort/ort_values.h"
#include "schema/base/errors.h"
#include "schema/onnx/proto_walk.h"

namespace memplan::session {
namespace {

constexpr Bytes kPieceBytes = Bytes{512} << 10;
constexpr auto kFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;

// ONNX Runtime lists such kernels in a static object, which is made with the first of them. So it
// ends before a program's global session does. Handlers run in reverse, and this comes before that.
std::atomic<bool> has_list_ended = false;

// Under ProcessLocks::loading.
void watch_for_end_of_list(const OrtApi& api) {
  static auto* const watched = new std::set<const OrtApi*>();
  if (watched->insert(&api).second) std::atexit([] { has_list_ended = true; });
}

class RowwiseKernel {
 public:
  explicit RowwiseKernel(const OrtLibrary& ort) : ort_(ort), api_(ort.api()) {}
  RowwiseKernel(const RowwiseKernel&) = delete;
  RowwiseKernel& operator=(const RowwiseKernel&) = delete;
  ~RowwiseKernel() {
    if (has_list_ended) std::ignore = kernel_.release();
  }

  absl::Status open(const OrtKernelInfo* info, const char* op) {
    const char* type_name = "T";
    MEMPLAN_ASSIGN_OR_RETURN(kernel_, ort_.make(api_.ReleaseOp, api_.CreateOp, info, op,
                                                kRowwiseKernelDomain, /*version=*/1, &type_name,
                                                &kFloat, /*types=*/1, nullptr, /*attributes=*/0,
                                                /*inputs=*/2, /*outputs=*/1));
    watch_for_end_of_list(api_);
    return absl::OkStatus();
  }

  OrtStatus* compute(OrtKernelContext* context) const {
    return to_ort_status(without_exceptions([&] { return run_rows(context); }));
  }

  OrtStatus* to_ort_status(const absl::Status& status) const {
    return status.ok() ? nullptr
                       : api_.CreateStatus(ORT_FAIL, std::string(status.message()).c_str());
  }

 private:
  absl::Status invoke(OrtKernelContext* context, const OrtValue* input, const OrtValue* bias,
                      OrtValue* output) const {
    const std::array inputs = {input, bias};
    return ort_.check(api_.InvokeOp(context, kernel_.get(), inputs.data(), 2, &output, 1));
  }

  absl::StatusOr<Owned<OrtValue>> piece_of(const OrtValue* whole, Bytes start,
                                           ShapeView shape) const {
    void* data = nullptr;
    MEMPLAN_RETURN_IF_ERROR(
        ort_.check(api_.GetTensorMutableData(const_cast<OrtValue*>(whole), &data)));
    return to_ort(ort_, {DatumType::kFloat32, shape, static_cast<std::byte*>(data) + start},
                  ort_.host_memory());
  }

  absl::Status run_rows(OrtKernelContext* context) const {
    if (has_list_ended) return refused("the process is ending");
    const OrtValue* input = nullptr;
    const OrtValue* bias = nullptr;
    OrtValue* output = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api_.KernelContext_GetInput(context, 0, &input)));
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api_.KernelContext_GetInput(context, 1, &bias)));
    MEMPLAN_ASSIGN_OR_RETURN(const SessionValue whole, describe_tensor(ort_, input));
    MEMPLAN_RETURN_IF_ERROR(ort_.check(
        api_.KernelContext_GetOutput(context, 0, whole.shape.data(), whole.shape.size(), &output)));
    MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(whole.dtype, whole.shape));
    if (bytes <= kPieceBytes) return invoke(context, input, bias, output);

    const Bytes row_bytes = whole.shape.back() * Bytes{sizeof(float)};
    const std::int64_t rows_of_a_piece = std::max<std::int64_t>(kPieceBytes / row_bytes, 1);
    for (Bytes start = 0; start < bytes; start += rows_of_a_piece * row_bytes) {
      const std::array shape = {std::min(rows_of_a_piece, (bytes - start) / row_bytes),
                                whole.shape.back()};
      MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtValue> source, piece_of(input, start, shape));
      MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtValue> target, piece_of(output, start, shape));
      MEMPLAN_RETURN_IF_ERROR(invoke(context, source.get(), bias, target.get()));
    }
    return absl::OkStatus();
  }

  const OrtLibrary& ort_;
  const OrtApi& api_;
  Owned<OrtOp> kernel_;
};

struct Definition : OrtCustomOp {
  const OrtLibrary* ort = nullptr;
  const char* name = nullptr;
};

Definition define(const OrtLibrary& ort, const char* name) {
  using Op = const OrtCustomOp*;
  Definition op{{}, &ort, name};
  op.version = kCustomOpVersion;
  op.GetName = [](Op self) { return static_cast<const Definition*>(self)->name; };
  op.GetExecutionProviderType = [](Op) { return "CPUExecutionProvider"; };
  op.GetInputTypeCount = [](Op) { return std::size_t{2}; };
  op.GetOutputTypeCount = [](Op) { return std::size_t{1}; };
  op.GetInputType = [](Op, std::size_t) { return kFloat; };
  op.GetOutputType = op.GetInputType;
  op.GetInputCharacteristic = [](Op, std::size_t) { return INPUT_OUTPUT_REQUIRED; };
  op.GetOutputCharacteristic = op.GetInputCharacteristic;
  op.GetInputMemoryType = [](Op, std::size_t) { return OrtMemTypeDefault; };
  op.CreateKernelV2 = [](Op self, const OrtApi*, const OrtKernelInfo* info, void** state) {
    const auto& own = *static_cast<const Definition*>(self);
    auto kernel = std::make_unique<RowwiseKernel>(*own.ort);
    OrtStatus* status = kernel->to_ort_status(kernel->open(info, own.name));
    if (status == nullptr) *state = kernel.release();
    return status;
  };
  op.KernelComputeV2 = [](void* state, OrtKernelContext* context) {
    return static_cast<const RowwiseKernel*>(state)->compute(context);
  };
  op.KernelDestroy = [](void* state) { delete static_cast<RowwiseKernel*>(state); };
  return op;
}

}  // namespace

void make_rowwise(onnx::NodeProto& node, DatumType dtype, Bytes largest_output) {
  const bool is_one = node.domain() == kRowwiseKernelDomain &&
                      std::ranges::count(kRowwiseKernels, node.op_type()) > 0;
  const bool has_bias = node.input_size() == 2 && !node.input(1).empty();
  if (is_one && has_bias && dtype == DatumType::kFloat32 && largest_output > kPieceBytes)
    node.set_domain(kRowwiseDomain);
}

std::string kernel_of(const onnx::NodeProto& node) {
  return qualified_op(node.domain() == kRowwiseDomain ? kRowwiseKernelDomain : node.domain(),
                      node.op_type());
}

absl::StatusOr<RowwiseOperators> rowwise_operators(const OrtLibrary& ort) {
  const OrtApi& api = ort.api();
  RowwiseOperators made;
  MEMPLAN_ASSIGN_OR_RETURN(
      made.domain, ort.make(api.ReleaseCustomOpDomain, api.CreateCustomOpDomain, kRowwiseDomain));
  for (const char* name : kRowwiseKernels) {
    made.definitions.push_back(std::make_shared<Definition>(define(ort, name)));
    MEMPLAN_RETURN_IF_ERROR(
        ort.check(api.CustomOpDomain_Add(made.domain.get(), made.definitions.back().get())));
  }
  return made;
}

}  // namespace memplan::session
