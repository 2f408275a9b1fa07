// Copies a graph node by node, with a table of new names for each scope. A call is replaced by its
// function's nodes, in a scope whose table maps the formal inputs and outputs to the call's own.
//
// ONNX has an inliner too, but in the library of operator schemas, which a server does not load.
// Its names would also be free to change from one release to the next, and a plan's are not.

#include "schema/onnx/inline_functions.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "schema/base/errors.h"
#include "schema/onnx/expanded_model.h"
#include "schema/onnx/proto_walk.h"

namespace memplan {
namespace {

constexpr int kDeepestScope = 64;
constexpr std::int64_t kMostInlinedNodes = 200'000;

class Inliner {
 public:
  explicit Inliner(const onnx::ModelProto& model) : functions_(model) {}

  absl::Status copy_main(const onnx::GraphProto& from, onnx::GraphProto& to) {
    return copy_graph(from, {}, /*renames=*/false, to);
  }

 private:
  using Attributes = absl::flat_hash_map<std::string, onnx::AttributeProto>;
  struct Scope {
    std::string place;
    const Scope* outer = nullptr;           // Null in a function, which captures nothing.
    const Attributes* arguments = nullptr;  // Of the function that it is in.
    int depth = 0;
    absl::flat_hash_map<std::string, std::string> names = {};

    const std::string& operator[](const std::string& name) const {
      const auto found = names.find(name);
      return found != names.end() ? found->second : outer != nullptr ? (*outer)[name] : name;
    }
  };

  std::string unique(std::string name) {
    while (!taken_.insert(name).second) name += '\'';
    return name;
  }

  void define(const std::string& name, bool renames, Scope& scope) {
    if (name.empty() || scope.names.contains(name)) return;
    scope.names[name] = renames ? unique(scope.place + name) : *taken_.insert(name).first;
  }

  absl::Status copy_graph(const onnx::GraphProto& from, Scope scope, bool renames,
                          onnx::GraphProto& to) {
    to.set_name(from.name());
    for (const auto& input : from.input()) define(input.name(), renames, scope);
    for (const auto& tensor : from.initializer()) {
      define(tensor.name(), renames, scope);
      (*to.add_initializer() = tensor).set_name(scope[tensor.name()]);
    }
    for (const auto& tensor : from.sparse_initializer()) {
      define(tensor.values().name(), renames, scope);
      (*to.add_sparse_initializer() = tensor)
          .mutable_values()
          ->set_name(scope[tensor.values().name()]);
    }
    MEMPLAN_RETURN_IF_ERROR(copy_nodes(from.node(), renames, scope, to));
    for (const auto& info : from.input()) (*to.add_input() = info).set_name(scope[info.name()]);
    for (const auto& info : from.output()) (*to.add_output() = info).set_name(scope[info.name()]);
    for (const auto& info : from.value_info())
      (*to.add_value_info() = info).set_name(scope[info.name()]);
    return absl::OkStatus();
  }

  absl::Status copy_nodes(const NodeList& nodes, bool renames, Scope& scope, onnx::GraphProto& to) {
    nodes_ += nodes.size();
    if (scope.depth > kDeepestScope || nodes_ > kMostInlinedNodes)
      return refused("the model is too deep or too large with its functions inlined");
    for (const onnx::NodeProto& node : nodes) {
      for (const std::string& output : node.output()) define(output, renames, scope);
    }
    for (int id = 0; id < nodes.size(); ++id) {
      const std::string place = absl::StrCat(scope.place, "#", id, "/");
      MEMPLAN_ASSIGN_OR_RETURN(onnx::NodeProto node, copy_node(nodes[id], scope, place));
      if (const onnx::FunctionProto* function = functions_.called_by(node)) {
        MEMPLAN_RETURN_IF_ERROR(copy_call(node, *function, {place, {}, {}, scope.depth + 1}, to));
      } else {
        *to.add_node() = std::move(node);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<onnx::NodeProto> copy_node(const onnx::NodeProto& from, const Scope& scope,
                                            const std::string& place) {
    onnx::NodeProto node;
    node.set_op_type(from.op_type());
    if (from.has_domain()) node.set_domain(from.domain());
    if (from.has_overload()) node.set_overload(from.overload());
    // ONNX Runtime refuses two nodes of one name in a graph.
    if (!from.name().empty()) node.set_name(scope.place + from.name());
    for (const std::string& input : from.input()) node.add_input(scope[input]);
    for (const std::string& output : from.output()) {
      const bool needs_name = scope[output].empty() && is_control_flow(from);
      node.add_output(needs_name ? unique(place + "unused") : scope[output]);
    }
    for (const onnx::AttributeProto& attribute : from.attribute()) {
      if (!attribute.ref_attr_name().empty() && scope.arguments != nullptr) {
        const auto given = scope.arguments->find(attribute.ref_attr_name());
        if (given != scope.arguments->end())
          (*node.add_attribute() = given->second).set_name(attribute.name());
      } else if (!attribute.has_g()) {
        *node.add_attribute() = attribute;
      } else {
        onnx::AttributeProto& copy = *node.add_attribute();
        copy.set_name(attribute.name());
        copy.set_type(attribute.type());
        // Other operators, such as a beam search, know their subgraph's tensors by name.
        MEMPLAN_RETURN_IF_ERROR(
            copy_graph(attribute.g(),
                       {place + attribute.name() + "/", &scope, scope.arguments, scope.depth + 1},
                       is_control_flow(from), *copy.mutable_g()));
      }
    }
    return node;
  }

  absl::Status copy_call(const onnx::NodeProto& call, const onnx::FunctionProto& function,
                         Scope scope, onnx::GraphProto& to) {
    Attributes arguments;
    for (const auto* list : {&function.attribute_proto(), &call.attribute()}) {
      for (const onnx::AttributeProto& attribute : *list) arguments[attribute.name()] = attribute;
    }
    if (std::ranges::any_of(call.attribute(), &onnx::AttributeProto::has_g))
      return refused("a function is given a graph");
    scope.arguments = &arguments;
    for (int i = 0; i < function.input_size(); ++i)
      scope.names[function.input(i)] = i < call.input_size() ? call.input(i) : "";
    for (int i = 0; i < std::min(function.output_size(), call.output_size()); ++i) {
      if (!call.output(i).empty()) scope.names.try_emplace(function.output(i), call.output(i));
    }
    MEMPLAN_RETURN_IF_ERROR(copy_nodes(function.node(), /*renames=*/true, scope, to));
    // For an output that is an input of the function, or that it lists twice.
    for (int i = 0; i < std::min(function.output_size(), call.output_size()); ++i) {
      if (call.output(i).empty() || scope[function.output(i)] == call.output(i)) continue;
      onnx::NodeProto& identity = *to.add_node();
      identity.set_op_type("Identity");
      identity.add_input(scope[function.output(i)]);
      identity.add_output(call.output(i));
    }
    return absl::OkStatus();
  }

  const FunctionTable functions_;
  absl::flat_hash_set<std::string> taken_;
  std::int64_t nodes_ = 0;
};

// A function may import a domain that the model does not, but no other version of one.
absl::Status import_opsets(const onnx::FunctionProto& function, onnx::ModelProto& model) {
  for (const onnx::OperatorSetIdProto& opset : function.opset_import()) {
    const auto known = std::ranges::find_if(model.opset_import(), [&](const auto& own) {
      return canonical_domain(own.domain()) == canonical_domain(opset.domain());
    });
    if (known == model.opset_import().end()) {
      *model.add_opset_import() = opset;
    } else if (known->version() != opset.version()) {
      return refused("a function imports another opset than the model");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<onnx::ModelProto> inline_functions(const onnx::ModelProto& model) {
  onnx::ModelProto inlined;
  inlined.set_ir_version(model.ir_version());
  *inlined.mutable_opset_import() = model.opset_import();
  for (const onnx::FunctionProto& function : model.functions())
    MEMPLAN_RETURN_IF_ERROR(import_opsets(function, inlined));
  MEMPLAN_RETURN_IF_ERROR(Inliner(model).copy_main(model.graph(), *inlined.mutable_graph()));
  return inlined;
}

}  // namespace memplan
