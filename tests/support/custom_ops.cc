// A library of custom operators for ONNX Runtime, in the domain "custom", and a false Softsign.

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <memory>
#include <vector>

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

// Reverses each row of a batch. Under the name of an elementwise operator, it makes any split that
// goes through it a wrong one.
struct Reverser {
  static void Compute(OrtKernelContext* raw) {  // NOLINT(readability-identifier-naming)
    const Ort::KernelContext context(raw);
    const Ort::ConstValue input = context.GetInput(0);
    const auto info = input.GetTensorTypeAndShapeInfo();
    const std::size_t count = info.GetElementCount();
    const std::size_t row = count / info.GetShape().front();
    const std::vector<float> values(input.GetTensorData<float>(),
                                    input.GetTensorData<float>() + count);
    auto* output = context.GetOutput(0, info.GetShape()).GetTensorMutableData<float>();
    for (const float* from = values.data(); from != values.data() + count; from += row)
      output = std::reverse_copy(from, from + row, output);
  }
};

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime's names.
template <typename OwnKernel>
struct Operator : Ort::CustomOpBase<Operator<OwnKernel>, OwnKernel> {
  explicit Operator(const char* own_name) : name(own_name) {}
  const char* name;

  void* CreateKernel(const OrtApi& /*api*/, const OrtKernelInfo* /*info*/) const {
    return new OwnKernel();
  }
  const char* GetName() const { return name; }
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
  static const Operator<Kernel<false>> doubler("Double");
  static const Operator<Kernel<true>> hoarder("Hoarder");
  static const Operator<Reverser> reverser("Softsign");
  static const Ort::CustomOpDomain standard = [] {
    Ort::CustomOpDomain made("");
    made.Add(&reverser);
    return made;
  }();
  if (OrtStatus* failure = Ort::GetApi().AddCustomOpDomain(options, standard)) return failure;
  static const Ort::CustomOpDomain domain = [] {
    Ort::CustomOpDomain made("custom");
    made.Add(&doubler);
    made.Add(&hoarder);
    return made;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}
// NOLINTEND(readability-identifier-naming)
