#include <cstdlib>
#include <iostream>
#include <random>

#include <onnx/onnx_pb.h>

#include <memplan/planner.h>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t limit);

namespace {

// Changes one field somewhere in the message. Byte mutations rarely get past the parser.
void mutate(google::protobuf::Message& message, std::mt19937& random) {
  using Field = google::protobuf::FieldDescriptor;
  constexpr std::array<std::int64_t, 12> kNumbers = {0,  1,  2,  3,         4,         7,
                                                     -1, -2, -9, INT32_MAX, INT64_MAX, INT64_MIN};
  const auto& reflection = *message.GetReflection();
  std::vector<const Field*> fields;
  reflection.ListFields(message, &fields);
  if (fields.empty()) return;
  const Field* field = fields[random() % fields.size()];
  const bool is_list = field->is_repeated();
  const int index = is_list ? static_cast<int>(random() % reflection.FieldSize(message, field)) : 0;
  const std::int64_t number = kNumbers[random() % kNumbers.size()];
  const bool grows = random() % 6 == 0;
  if (random() % 8 == 0)
    return is_list ? reflection.RemoveLast(&message, field)
                   : reflection.ClearField(&message, field);
  if (field->cpp_type() == Field::CPPTYPE_MESSAGE) {
    auto& child = is_list ? *reflection.MutableRepeatedMessage(&message, field, index)
                          : *reflection.MutableMessage(&message, field);
    return is_list && grows ? reflection.AddMessage(&message, field)->CopyFrom(child)
                            : mutate(child, random);
  }
  if (field->cpp_type() == Field::CPPTYPE_INT64) {
    if (!is_list) return reflection.SetInt64(&message, field, number);
    return grows ? reflection.AddInt64(&message, field, number)
                 : reflection.SetRepeatedInt64(&message, field, index, number);
  }
  if (field->cpp_type() == Field::CPPTYPE_INT32 && !is_list)
    reflection.SetInt32(&message, field, static_cast<int>(random() % 28));
  if (field->cpp_type() == Field::CPPTYPE_STRING && is_list)
    reflection.SetRepeatedString(&message, field, index,
                                 grows ? "" : reflection.GetRepeatedString(message, field, 0));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t limit, unsigned seed) {
  std::mt19937 random(seed);
  onnx::ModelProto model;
  if (random() % 4 == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, limit);
  if (random() % 8 == 0 && !model.opset_import().empty())
    model.mutable_opset_import(0)->set_version(static_cast<int>(1 + random() % 27));
  mutate(*model.mutable_graph(), random);
  return model.SerializeToArray(data, static_cast<int>(limit)) ? model.ByteSizeLong() : size;
}

// Any bytes must give an error, or a plan that the verifier accepts.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  memplan::PlanOptions options{
      .allow = size % 2 == 0 ? memplan::FeatureSet() : memplan::FeatureSet::all(),
      .bound_dynamic = size % 3 == 0};
  // The first input's last dim is ranged, so that formulas are traced.
  onnx::ModelProto model;
  if (model.ParseFromArray(data, static_cast<int>(size)) && !model.graph().input().empty()) {
    const onnx::ValueInfoProto& input = model.graph().input(0);
    memplan::InputShape shape{input.name()};
    for (const auto& dim : input.type().tensor_type().shape().dim())
      shape.dims.emplace_back(dim.dim_value());
    if (!shape.dims.empty() && size % 4 != 0) {
      options.dim_ranges = {
          {"n", 0, std::get<std::int64_t>(std::exchange(shape.dims.back(), "n"))}};
      options.input_shapes = {shape};
    }
  }
  const memplan::ModelInMemory bytes{{reinterpret_cast<const char*>(data), size}};
  const auto result = memplan::plan_model_in_memory(bytes, options);
  absl::Status verdict =
      result.ok() ? memplan::verify_plan_in_memory(bytes, result->schema) : absl::OkStatus();
  if (absl::IsInternal(result.status())) verdict = result.status();
  if (!verdict.ok()) {
    std::cerr << verdict << "\n";
    std::abort();
  }
  return 0;
}
