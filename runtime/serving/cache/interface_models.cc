#include "runtime/serving/cache/interface_models.h"

#include <set>

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::serving {
namespace {

constexpr const char* kProbeName = "probe.onnx";
constexpr std::array kInterfaceNames = {"inputs.onnx", "outputs.onnx", "results.onnx", kProbeName};
constexpr int kInterfaceOpset = 21;
constexpr std::int64_t kFirstIrWithDefaults = 4;

onnx::ModelProto empty_model() {
  onnx::ModelProto model;
  model.set_ir_version(onnx::IR_VERSION_2024_3_25);
  model.add_opset_import()->set_version(kInterfaceOpset);
  model.mutable_graph()->set_name("memplan");
  return model;
}

absl::Status check_holds_numbers(const onnx::ValueInfoProto& value) {
  if (value.type().has_tensor_type() &&
      value.type().tensor_type().elem_type() != onnx::TensorProto::STRING)
    return absl::OkStatus();
  return refused(quote(value.name()), " is not a tensor of numbers");
}

void add_inputs(const onnx::GraphProto& from, bool with_defaults, onnx::GraphProto& graph) {
  std::set<std::string> weights;
  for (const onnx::TensorProto& weight : from.initializer()) weights.insert(weight.name());
  for (const onnx::SparseTensorProto& weight : from.sparse_initializer())
    weights.insert(weight.values().name());
  for (const onnx::ValueInfoProto& input : from.input()) {
    if (weights.contains(input.name()) == with_defaults) *graph.add_input() = input;
  }
}

absl::StatusOr<onnx::ModelProto> model_of_inputs(const onnx::ModelProto& model) {
  onnx::ModelProto made = empty_model();
  made.set_producer_name(model.producer_name());
  made.set_domain(model.domain());
  made.set_doc_string(model.doc_string());
  if (model.has_model_version()) made.set_model_version(model.model_version());
  *made.mutable_metadata_props() = model.metadata_props();
  onnx::GraphProto& graph = *made.mutable_graph();
  graph.set_name(model.graph().name());
  graph.set_doc_string(model.graph().doc_string());
  add_inputs(model.graph(), /*with_defaults=*/false, graph);
  if (model.ir_version() >= kFirstIrWithDefaults)
    add_inputs(model.graph(), /*with_defaults=*/true, graph);
  for (const onnx::ValueInfoProto& input : graph.input())
    MEMPLAN_RETURN_IF_ERROR(check_holds_numbers(input));
  *graph.mutable_output() = graph.input();
  return made;
}

absl::StatusOr<onnx::ModelProto> model_of_outputs(
    const std::vector<onnx::ValueInfoProto>& outputs) {
  onnx::ModelProto made = empty_model();
  onnx::GraphProto& graph = *made.mutable_graph();
  for (const onnx::ValueInfoProto& output : outputs) {
    MEMPLAN_RETURN_IF_ERROR(check_holds_numbers(output));
    *graph.add_output() = output;
    onnx::ValueInfoProto& result = *graph.add_input();
    result.set_name(output.name() + " from memplan");
    result.mutable_type()->mutable_tensor_type()->set_elem_type(
        output.type().tensor_type().elem_type());
    onnx::NodeProto& copy = *graph.add_node();
    copy.set_op_type("Identity");
    copy.add_input(result.name());
    copy.add_output(output.name());
  }
  return made;
}

// ONNX Runtime makes initializers of constant nodes too.
void add_weight_names(const onnx::GraphProto& graph, std::set<std::string>& names) {
  for (const onnx::TensorProto& weight : graph.initializer()) names.insert(weight.name());
  for (const onnx::NodeProto& node : graph.node()) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g()) add_weight_names(attribute.g(), names);
      if (attribute.has_t() && node.input().empty())
        names.insert(node.output().begin(), node.output().end());
    }
  }
}

onnx::ModelProto probe_model(const onnx::ModelProto& model) {
  onnx::ModelProto made = empty_model();
  onnx::GraphProto& graph = *made.mutable_graph();
  add_inputs(model.graph(), /*with_defaults=*/false, graph);
  std::set<std::string> names = {"memplan's own weight"};
  add_weight_names(model.graph(), names);
  for (const onnx::ValueInfoProto& input : graph.input()) names.erase(input.name());
  for (const std::string& name : names) {
    onnx::TensorProto& weight = *graph.add_initializer();
    weight.set_name(name);
    weight.set_data_type(onnx::TensorProto::FLOAT);
    weight.add_dims(0);
    graph.add_output()->set_name(name);
  }
  // Options that hold external files in memory make ONNX Runtime refuse any file that they lack.
  onnx::TensorProto& external = *graph.mutable_initializer(0);
  external.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& location = *external.add_external_data();
  location.set_key("location");
  location.set_value(kProbeName);
  return made;
}

}  // namespace

absl::Status write_interface_models(const onnx::ModelProto& model,
                                    const std::vector<onnx::ValueInfoProto>& outputs,
                                    const CacheEntry& entry) {
  MEMPLAN_ASSIGN_OR_RETURN(const onnx::ModelProto of_inputs, model_of_inputs(model));
  MEMPLAN_ASSIGN_OR_RETURN(const onnx::ModelProto of_outputs, model_of_outputs(outputs));
  onnx::ModelProto results = empty_model();
  results.mutable_graph()->mutable_input()->Assign(outputs.begin(), outputs.end());
  *results.mutable_graph()->mutable_output() = results.graph().input();
  const std::array models = {of_inputs, of_outputs, results, probe_model(model)};
  for (std::size_t i = 0; i < models.size(); ++i)
    MEMPLAN_RETURN_IF_ERROR(entry.write(kInterfaceNames[i], models[i].SerializeAsString()));
  return absl::OkStatus();
}

bool has_interface_models(const CacheEntry& entry) {
  return std::ranges::all_of(kInterfaceNames,
                             [&](const char* name) { return entry.read(name).has_value(); });
}

}  // namespace memplan::serving
