#include "schema/onnx/deciding_constants.h"

#include <algorithm>
#include <bit>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/fingerprint.h"
#include "schema/onnx/proto_walk.h"
#include "schema/onnx/tensor_data.h"
#include "schema/plan/arithmetic.h"

namespace memplan {
namespace {

struct Constant {
  absl::string_view name;
  const onnx::TensorProto* tensor = nullptr;
  const onnx::AttributeProto* floats = nullptr;

  const google::protobuf::Message* message() const {
    return tensor != nullptr ? static_cast<const google::protobuf::Message*>(tensor) : floats;
  }
};

// Plans name a constant by its place in this list, so the order is part of the file format. Models
// with one fingerprint have one list.
class ConstantList {
 public:
  explicit ConstantList(const onnx::ModelProto& model) {
    add(model.graph());
    for (const onnx::FunctionProto& function : model.functions()) {
      for (const auto& attribute : function.attribute_proto()) add(attribute, attribute.name());
      add(function.node());
    }
  }

  std::vector<Constant> constants;

 private:
  void add(const onnx::GraphProto& graph) {
    for (const onnx::TensorProto& tensor : graph.initializer())
      constants.push_back({tensor.name(), &tensor});
    add(graph.node());
  }

  void add(const NodeList& nodes) {
    std::vector<const onnx::AttributeProto*> attributes;
    for (const onnx::NodeProto& node : nodes) {
      attributes.clear();
      for (const auto& attribute : node.attribute()) attributes.push_back(&attribute);
      std::ranges::sort(attributes, {}, &onnx::AttributeProto::name);
      const bool names_it = is_constant_node(node) && !node.output().empty();
      for (const auto* attribute : attributes)
        add(*attribute, names_it ? node.output(0) : attribute->name());
    }
  }

  void add(const onnx::AttributeProto& attribute, absl::string_view name) {
    if (attribute.has_t()) constants.push_back({name, &attribute.t()});
    if (attribute.name().starts_with("value_float"))
      constants.push_back({name, nullptr, &attribute});
    if (attribute.has_g()) add(attribute.g());
    for (const onnx::GraphProto& graph : attribute.graphs()) add(graph);
  }
};

absl::StatusOr<std::uint64_t> digest_of(const Constant& constant, const ModelSource& source) {
  Fnv1a hash;
  if (constant.floats != nullptr) {
    hash.add_number(std::bit_cast<std::uint32_t>(constant.floats->f()));
    for (const float number : constant.floats->floats())
      hash.add_number(std::bit_cast<std::uint32_t>(number));
    return hash.value();
  }
  const absl::StatusOr<std::string> bytes = load_tensor_bytes(*constant.tensor, source);
  MEMPLAN_RETURN_IF_ERROR(with_context("constant " + quote(constant.name), bytes.status()));
  hash.add_bytes(*bytes);
  return hash.value();
}

// Follows the fingerprint's shape sources on, through subgraphs and function calls. Scopes are not
// told apart, which can only add names.
class WideShapeSources {
 public:
  explicit WideShapeSources(const onnx::ModelProto& model) : functions_(model) {
    link(model.graph().node());
    for (const onnx::FunctionProto& function : model.functions()) link(function.node());
    const std::vector<std::string> seeds = shape_sources_of(model);
    std::vector<absl::string_view> pending(seeds.begin(), seeds.end());
    while (!pending.empty()) {
      const absl::string_view name = pending.back();
      pending.pop_back();
      if (name.empty() || !names.emplace(name).second) continue;
      const std::vector<absl::string_view>& more = made_from_[name];
      pending.insert(pending.end(), more.begin(), more.end());
    }
  }

  absl::flat_hash_set<std::string> names;

 private:
  template <typename Names>
  void link(absl::string_view made, const Names& sources) {
    std::vector<absl::string_view>& known = made_from_[made];
    known.insert(known.end(), sources.begin(), sources.end());
  }

  void link_call(const onnx::NodeProto& call, const onnx::FunctionProto& function) {
    for (int i = 0; i < std::min(call.input_size(), function.input_size()); ++i)
      made_from_[function.input(i)].push_back(call.input(i));
    for (int i = 0; i < std::min(call.output_size(), function.output_size()); ++i)
      made_from_[call.output(i)].push_back(function.output(i));
  }

  void link_subgraph(const onnx::NodeProto& node, const onnx::GraphProto& graph) {
    std::vector<absl::string_view> results;
    for (const onnx::ValueInfoProto& output : graph.output()) results.push_back(output.name());
    for (const std::string& output : node.output()) link(output, results);
    for (const onnx::ValueInfoProto& input : graph.input()) {
      link(input.name(), node.input());
      link(input.name(), results);
    }
    link(graph.node());
  }

  void link(const NodeList& nodes) {
    for (const onnx::NodeProto& node : nodes) {
      if (const onnx::FunctionProto* function = functions_.called_by(node)) {
        link_call(node, *function);
      } else if (node.op_type() != "Shape" && node.op_type() != "Size") {
        for (const std::string& output : node.output()) link(output, node.input());
      }
      for_each_subgraph(node, [&](const onnx::GraphProto& graph) { link_subgraph(node, graph); });
    }
  }

  FunctionTable functions_;
  absl::flat_hash_map<absl::string_view, std::vector<absl::string_view>> made_from_;
};

bool is_state_input(const DeviceResolvedMemSchema& plan, absl::string_view name) {
  return std::ranges::any_of(plan.profiles.front().states, [&](const StatePair& pair) {
    return plan.tensors[pair.input].name == name;
  });
}

absl::Status needs_new_plan(absl::string_view name) {
  return refused("the plan is too old to say what the constant ", quote(name),
                 " was when it was made, and may depend on it; plan the model again");
}

}  // namespace

absl::StatusOr<std::vector<DecidingConstant>> digest_constants(const onnx::ModelProto& model,
                                                               const ModelSource& source,
                                                               const ConstantSet& read) {
  const std::vector<Constant> constants = ConstantList(model).constants;
  std::vector<DecidingConstant> digests;
  for (std::int64_t index = 0; index < std::ssize(constants); ++index) {
    if (!read.contains(constants[index].message())) continue;
    MEMPLAN_ASSIGN_OR_RETURN(const std::uint64_t digest, digest_of(constants[index], source));
    digests.push_back({index, digest});
  }
  return digests;
}

absl::Status check_deciding_constants(const onnx::ModelProto& model, const ModelSource& source,
                                      const DeviceResolvedMemSchema& plan) {
  if (!plan.deciding_constants) return absl::OkStatus();
  const std::vector<Constant> constants = ConstantList(model).constants;
  for (const auto& [index, planned] : *plan.deciding_constants) {
    if (index < 0 || index >= std::ssize(constants))
      return refused("the plan lists a constant that the model lacks");
    MEMPLAN_ASSIGN_OR_RETURN(const std::uint64_t digest, digest_of(constants[index], source));
    if (digest == planned) continue;
    return refused("the plan was made from other values of the constant ",
                   quote(constants[index].name), "; plan the model again");
  }
  return absl::OkStatus();
}

absl::Status check_needs_no_list(const onnx::ModelProto& model, const ModelSource& source,
                                 const DeviceResolvedMemSchema& plan) {
  if (plan.deciding_constants) return absl::OkStatus();
  const std::vector<std::string> sources = shape_sources_of(model);
  const absl::flat_hash_set<std::string> narrow(sources.begin(), sources.end());
  const absl::flat_hash_set<std::string> wide = WideShapeSources(model).names;
  const std::vector<Constant> constants = ConstantList(model).constants;
  for (const auto& [name, tensor, floats] : constants) {
    const bool is_covered = tensor != nullptr
                                ? fingerprint_has_values(*tensor, narrow.contains(name))
                                : narrow.contains(name);
    if (wide.contains(name) && !is_covered) return needs_new_plan(name);
    if (tensor == nullptr || !is_state_input(plan, name)) continue;
    MEMPLAN_ASSIGN_OR_RETURN(const std::string start, load_tensor_bytes(*tensor, source));
    if (start.find_first_not_of('\0') != std::string::npos) return needs_new_plan(name);
  }
  return absl::OkStatus();
}

std::vector<std::string> names_of_deciding_constants(const onnx::ModelProto& model,
                                                     const DeviceResolvedMemSchema& plan) {
  if (!plan.deciding_constants) {
    const absl::flat_hash_set<std::string> wide = WideShapeSources(model).names;
    return {wide.begin(), wide.end()};
  }
  const std::vector<Constant> constants = ConstantList(model).constants;
  std::vector<std::string> names;
  for (const DecidingConstant& constant : *plan.deciding_constants)
    names.emplace_back(constants.at(constant.index).name);
  return names;
}

}  // namespace memplan
