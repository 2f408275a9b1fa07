#include "planner/shapes/onnx_inference.h"

#include <algorithm>
#include <array>

#include <onnx/defs/schema.h>
#include <onnx/defs/shape_inference.h>

#include "planner/shapes/interpreter.h"
#include "schema/base/text.h"

namespace memplan::shapes {
namespace {

void write_type(const Fact& fact, onnx::TypeProto& type) {
  if (fact.container != nullptr) {
    type = *fact.container;
    return;
  }
  onnx::TypeProto::Tensor& tensor = *type.mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(fact.dtype));
  if (!fact.dims) return;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const std::int64_t size : *fact.dims) {
    auto* dim = shape.add_dim();
    if (size != kUnknownDim) dim->set_dim_value(size);
  }
}

bool write_values(const Fact& fact, const Values& values, onnx::TensorProto& tensor) {
  tensor.set_data_type(static_cast<int>(fact.dtype));
  tensor.mutable_dims()->Assign(fact.dims->begin(), fact.dims->end());
  for (const Number value : values) {
    if (!is_known(value)) return false;
    switch (fact.dtype) {
      case DatumType::kInt64: tensor.add_int64_data(to_int(value)); break;
      case DatumType::kFloat32: tensor.add_float_data(static_cast<float>(value)); break;
      case DatumType::kFloat64: tensor.add_double_data(static_cast<double>(value)); break;
      case DatumType::kInt32:
      case DatumType::kBool: tensor.add_int32_data(static_cast<std::int32_t>(value)); break;
      default: return false;
    }
  }
  return true;
}

class Context final : public onnx::InferenceContext, onnx::GraphInferencer {
 public:
  Context(Call& call, const Facts& inputs, std::size_t output_count)
      : call_(call), inputs_(inputs) {
    for (const Fact* input : inputs) {
      input_types_.push_back(input == nullptr ? nullptr : make<onnx::TypeProto>());
      if (input != nullptr) write_type(*input, *input_types_.back());
    }
    while (output_types_.size() < output_count) output_types_.push_back(make<onnx::TypeProto>());
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    return call_.attribute(name);
  }
  std::size_t getNumInputs() const override { return inputs_.size(); }
  std::size_t getNumOutputs() const override { return output_types_.size(); }
  const onnx::TypeProto* getInputType(std::size_t index) const override {
    return input_types_.at(index);
  }
  onnx::TypeProto* getOutputType(std::size_t index) override { return output_types_.at(index); }
  const onnx::SparseTensorProto* getInputSparseData(std::size_t /*index*/) const override {
    return nullptr;
  }

  const onnx::TensorProto* getInputData(std::size_t index) const override {
    const Values* values = values_at(index);
    if (values == nullptr) return nullptr;
    auto* tensor = make<onnx::TensorProto>();
    return write_values(*inputs_[index], *values, *tensor) ? tensor : nullptr;
  }

  const onnx::TensorShapeProto* getSymbolicInput(std::size_t index) const override {
    const Values* values = values_at(index);
    if (values == nullptr) return nullptr;
    auto* shape = make<onnx::TensorShapeProto>();
    for (const Number value : *values) {
      auto* dim = shape->add_dim();
      if (is_known(value)) dim->set_dim_value(to_int(value));
    }
    return shape;
  }

  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& name) override {
    subgraph_ = name;
    return this;
  }

  std::vector<const onnx::TypeProto*> doInferencing(
      const std::vector<const onnx::TypeProto*>& types,
      const std::vector<const onnx::TensorProto*>& /*data*/) override {
    Interpreter& interpreter = call_.interpreter();
    Facts arguments;
    for (const onnx::TypeProto* type : types)
      arguments.push_back(
          interpreter.keep(type == nullptr ? Fact() : fact_from_type(*type, interpreter)));
    std::vector<const onnx::TypeProto*> results;
    for (const Fact* fact : call_.run_subgraph(subgraph_, arguments)) {
      auto* type = make<onnx::TypeProto>();
      write_type(*fact, *type);
      results.push_back(type);
    }
    return results;
  }

 private:
  template <typename Message>
  Message* make() const {
    return google::protobuf::Arena::Create<Message>(&arena_);
  }

  const Values* values_at(std::size_t index) const {
    return inputs_.at(index) == nullptr ? nullptr : call_.values_of(*inputs_[index]);
  }

  Call& call_;
  const Facts& inputs_;
  // Enough for most nodes, which then never allocate.
  alignas(8) std::array<char, 4096> first_block_;
  mutable google::protobuf::Arena arena_{first_block_.data(), first_block_.size()};
  absl::InlinedVector<onnx::TypeProto*, 4> input_types_;
  absl::InlinedVector<onnx::TypeProto*, 4> output_types_;
  std::string subgraph_;
};

// ONNX divides by these without looking.
void check_positive_attributes(const Call& call) {
  if (call.step().node->attribute().empty()) return;
  for (const char* name : {"strides", "dilations", "kernel_shape"}) {
    if (std::ranges::any_of(call.ints_attribute(name),
                            [](std::int64_t value) { return value <= 0; })) {
      throw InvalidModel(std::string(name) + " must be positive");
    }
  }
  for (const char* name :
       {"group", "num_outputs", "blocksize", "num_heads", "q_num_heads", "kv_num_heads"}) {
    if (call.int_attribute(name, 1) <= 0 || call.int_attribute(name, 1) > INT32_MAX)
      throw InvalidModel(std::string(name) + " is out of range");
  }
}

// ONNX makes a dim for each element of these operands, however many they claim to have.
void check_operand_lengths(const Call& call) {
  if (!call.op().traits.has_operands_by_axis) return;
  for (int input = 1; input < call.input_count(); ++input) {
    if (call.has(input) && call.in(input).dims &&
        std::ranges::any_of(*call.in(input).dims,
                            [](std::int64_t dim) { return dim > 2L * kMaxRank; })) {
      throw InvalidModel("input " + std::to_string(input) + " is too long to describe a shape");
    }
  }
}

// Empty if the inputs are too vague for ONNX.
absl::InlinedVector<Fact, 1> infer(const onnx::OpSchema& schema, Call& call, const Facts& inputs,
                                   std::size_t output_count) {
  const auto is_untyped = [](const Fact* input) {
    return input != nullptr && input->dtype == DatumType::kUndefined && input->container == nullptr;
  };
  const auto is_vague = [](const Fact* input) { return input != nullptr && !input->is_shaped(); };
  if (std::ranges::any_of(inputs, is_untyped)) return {};
  for (std::size_t i = 0; i < schema.inputs().size(); ++i) {
    const bool is_required = schema.inputs()[i].GetOption() == onnx::OpSchema::Single;
    if (is_required && (i >= inputs.size() || inputs[i] == nullptr))
      throw InvalidModel("input " + std::to_string(i) + " is missing");
  }
  if (!schema.inputs().empty() && schema.inputs().back().GetOption() == onnx::OpSchema::Variadic &&
      std::find(inputs.begin() + std::ssize(schema.inputs()) - 1, inputs.end(), nullptr) !=
          inputs.end()) {
    throw InvalidModel("an input is missing");
  }
  check_positive_attributes(call);
  check_operand_lengths(call);
  Context context(call, inputs, output_count);
  try {
    schema.GetTypeAndShapeInferenceFunction()(context);
  } catch (const Refusal&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    if (std::ranges::any_of(inputs, is_vague)) return {};
    std::string_view message = error.what();
    if (message.starts_with('[')) message.remove_prefix(message.find(']') + 2);
    throw InvalidModel(printable(message));
  }
  absl::InlinedVector<Fact, 1> outputs;
  for (std::size_t i = 0; i < output_count; ++i)
    outputs.push_back(fact_from_type(*context.getOutputType(i), call.interpreter()));
  return outputs;
}

}  // namespace

Fact fact_from_type(const onnx::TypeProto& type, Interpreter& interpreter) {
  Fact fact;
  if (!type.has_tensor_type()) {
    if (type.value_case() != onnx::TypeProto::VALUE_NOT_SET)
      fact.container = interpreter.keep(type);
    return fact;
  }
  fact.dtype = static_cast<DatumType>(type.tensor_type().elem_type());
  if (!type.tensor_type().has_shape()) return fact;
  fact.dims.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    if (dim.dim_value() < 0)
      throw InvalidModel("it gives the negative dim " + std::to_string(dim.dim_value()));
    fact.dims->push_back(dim.has_dim_value() ? dim.dim_value() : kUnknownDim);
  }
  return fact;
}

const onnx::TypeProto* sequence_type_of(const Fact& member, Interpreter& interpreter) {
  onnx::TypeProto type;
  write_type(member, *type.mutable_sequence_type()->mutable_elem_type());
  return interpreter.keep(type);
}

void infer_with_onnx(Call& call) {
  const onnx::OpSchema* schema = call.op().schema;
  if (schema == nullptr) return;
  int index = 0;
  for (Fact& output : infer(*schema, call, call.inputs, call.outputs.size()))
    call.set(index++, std::move(output));
}

}  // namespace memplan::shapes
