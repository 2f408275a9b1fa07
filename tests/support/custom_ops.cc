// A library of custom operators for ONNX Runtime, in the domain "custom".

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <memory>

namespace {

// Doubles its input, by way of scratch. Hoarder keeps the scratch of its first call, with that
// call's first element in it, and adds that to every result.
template <bool kHoards>
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel() {
    if (kept_ != nullptr) static_cast<OrtAllocator*>(allocator_)->Free(allocator_, kept_);
  }

  void Compute(OrtKernelContext* raw) {  // NOLINT(readability-identifier-naming)
    const Ort::KernelContext context(raw);
    const Ort::ConstValue input = context.GetInput(0);
    const auto shape = input.GetTensorTypeAndShapeInfo();
    const std::size_t count = shape.GetElementCount();
    if (allocator_ == nullptr)
      allocator_ = Ort::Allocator(context.GetAllocator(*input.GetTensorMemoryInfo()));
    auto* scratch = static_cast<float*>(allocator_.Alloc(count * sizeof(float)));
    std::copy_n(input.GetTensorData<float>(), count, scratch);
    if (kHoards && kept_ == nullptr) kept_ = scratch;
    auto* output = context.GetOutput(0, shape.GetShape()).GetTensorMutableData<float>();
    for (std::size_t i = 0; i < count; ++i) output[i] = 2 * scratch[i] + (kHoards ? *kept_ : 0);
    if (scratch != kept_) allocator_.Free(scratch);
  }

 private:
  Ort::Allocator allocator_{nullptr};
  float* kept_ = nullptr;
};

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime's names.
template <bool kHoards>
struct Operator : Ort::CustomOpBase<Operator<kHoards>, Kernel<kHoards>> {
  void* CreateKernel(const OrtApi& /*api*/, const OrtKernelInfo* /*info*/) const {
    return new Kernel<kHoards>();
  }
  const char* GetName() const { return kHoards ? "Hoarder" : "Double"; }
  std::size_t GetInputTypeCount() const { return 1; }
  std::size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(std::size_t /*index*/) const {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  }
  ONNXTensorElementDataType GetOutputType(std::size_t index) const { return GetInputType(index); }
};

}  // namespace

extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static const Operator<false> doubler;
  static const Operator<true> hoarder;
  static const Ort::CustomOpDomain domain = [] {
    Ort::CustomOpDomain made("custom");
    made.Add(&doubler);
    made.Add(&hoarder);
    return made;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}
// NOLINTEND(readability-identifier-naming)
