#include "tools/export/interface_models.h"

#include <set>

#include "planner/model/model.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "tools/export/compile/stock_runs.h"

namespace memplan {
namespace {

constexpr const char* kProbeName = "probe.onnx";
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

void add_inputs(const Model& model, const std::vector<GraphInput>& inputs,
                onnx::GraphProto& graph) {
  for (const GraphInput& input : inputs) {
    *graph.add_input() =
        *std::ranges::find(model.proto->graph().input(), model.graph.tensors[input.tensor].name,
                           &onnx::ValueInfoProto::name);
  }
}

absl::StatusOr<onnx::ModelProto> model_of_inputs(const Model& model) {
  const onnx::ModelProto& source_model = *model.proto;
  onnx::ModelProto made = empty_model();
  made.set_producer_name(source_model.producer_name());
  made.set_domain(source_model.domain());
  made.set_doc_string(source_model.doc_string());
  if (source_model.has_model_version()) made.set_model_version(source_model.model_version());
  *made.mutable_metadata_props() = source_model.metadata_props();
  onnx::GraphProto& graph = *made.mutable_graph();
  graph.set_name(source_model.graph().name());
  graph.set_doc_string(source_model.graph().doc_string());
  add_inputs(model, model.graph.inputs, graph);
  if (source_model.ir_version() >= kFirstIrWithDefaults)
    add_inputs(model, model.overridable, graph);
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

onnx::ModelProto probe_model(const Model& model) {
  onnx::ModelProto made = empty_model();
  onnx::GraphProto& graph = *made.mutable_graph();
  add_inputs(model, model.graph.inputs, graph);
  std::set<std::string> names = {"memplan's own weight"};
  add_weight_names(model.proto->graph(), names);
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

absl::Status write_interface_models(const std::string& model_path, const std::string& folder,
                                    const CompileOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const Model model, read_model({model_path}));
  MEMPLAN_ASSIGN_OR_RETURN(const onnx::ModelProto inputs, model_of_inputs(model));
  MEMPLAN_ASSIGN_OR_RETURN(const compiling::StockOptions stock,
                           compiling::StockOptions::of(options, ""));
  MEMPLAN_ASSIGN_OR_RETURN(
      const auto session, session::StockSession::open({model_path}, stock.provider, {stock.level}));
  MEMPLAN_ASSIGN_OR_RETURN(const auto inferred, session.outputs());
  MEMPLAN_ASSIGN_OR_RETURN(const onnx::ModelProto outputs, model_of_outputs(inferred));
  MEMPLAN_RETURN_IF_ERROR(
      write_file_atomically(folder + "/inputs.onnx", inputs.SerializeAsString()));
  MEMPLAN_RETURN_IF_ERROR(
      write_file_atomically(folder + "/outputs.onnx", outputs.SerializeAsString()));
  onnx::ModelProto results = empty_model();
  results.mutable_graph()->mutable_input()->Assign(inferred.begin(), inferred.end());
  *results.mutable_graph()->mutable_output() = results.graph().input();
  MEMPLAN_RETURN_IF_ERROR(
      write_file_atomically(folder + "/results.onnx", results.SerializeAsString()));
  return write_file_atomically(folder + "/" + kProbeName, probe_model(model).SerializeAsString());
}

}  // namespace memplan
