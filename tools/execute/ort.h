#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/status.h>
#include <onnx/onnx_pb.h>
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <memplan/datum_type.h>

// A thin layer over ONNX Runtime, which throws.
namespace memplan::execute {

// The library is opened only now, so that planning neither needs it nor pays for loading it.
absl::Status load_onnx_runtime();

// A tensor, sequence or map, and whatever owns its bytes.
struct Value {
  std::shared_ptr<Ort::Value> ort;
  std::shared_ptr<const void> owner;
  onnx::TypeProto type;  // Without a shape.
  std::vector<std::int64_t> shape;
  Bytes bytes = -1;  // Negative unless it is a tensor of fixed-size elements.

  DatumType dtype() const { return static_cast<DatumType>(type.tensor_type().elem_type()); }
  std::byte* data() const {
    return bytes > 0 ? static_cast<std::byte*>(ort->GetTensorMutableRawData()) : nullptr;
  }
};

Value allocate_tensor(DatumType dtype, ShapeView shape);
Value wrap_tensor(void* data, DatumType dtype, ShapeView shape, std::shared_ptr<const void> owner);
bool have_same_bits(const Value& a, const Value& b);

// One model on the CPU provider, single-threaded and with graph optimizations off.
class Session {
 public:
  explicit Session(const onnx::ModelProto& model);

  // Both are in the order of the model's graph. An empty output is allocated by ONNX Runtime.
  void run(const std::vector<const Value*>& inputs, std::vector<Value>& outputs);

 private:
  Ort::Session session_;
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;
};

}  // namespace memplan::execute
