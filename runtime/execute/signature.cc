#include "runtime/execute/signature.h"

#include <algorithm>

#include "runtime/bind/constants.h"
#include "runtime/bind/stage_rounding.h"
#include "runtime/bind/token_axes.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/deciding_constants.h"
#include "schema/plan/describe.h"
#include "schema/plan/stages.h"

namespace memplan::session {
namespace {

using Kind = SessionValue::Kind;

std::string format_type(const onnx::TypeProto& type) {
  const auto element = [](int dtype) { return name_of(static_cast<DatumType>(dtype)); };
  switch (type.value_case()) {
    case onnx::TypeProto::kTensorType:
      return absl::StrCat("tensor(", element(type.tensor_type().elem_type()), ")");
    case onnx::TypeProto::kSequenceType:
      return "seq(" + format_type(type.sequence_type().elem_type()) + ")";
    case onnx::TypeProto::kOptionalType:
      return "optional(" + format_type(type.optional_type().elem_type()) + ")";
    case onnx::TypeProto::kMapType:
      return absl::StrCat("map(", element(type.map_type().key_type()), ",",
                          format_type(type.map_type().value_type()), ")");
    default: return "sparse or opaque";
  }
}

absl::Status check_tensor(const SessionValue& value, int wanted) {
  if (value.dtype != static_cast<DatumType>(wanted)) {
    return invalid("it is ", name_of(value.dtype), ", and the model takes ",
                   name_of(static_cast<DatumType>(wanted)));
  }
  if (!value.holds_numbers()) return absl::OkStatus();
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(value.dtype, value.shape));
  const auto address = reinterpret_cast<std::uintptr_t>(value.data);
  const bool is_complex =
      value.dtype == DatumType::kComplex64 || value.dtype == DatumType::kComplex128;
  const int alignment = std::max(bit_width(value.dtype) / (is_complex ? 16 : 8), 1);
  if (bytes > 0 && (address == 0 || address % alignment != 0))
    return invalid("its data is null or misaligned");
  return absl::OkStatus();
}

absl::Status check_value(const SessionValue& value, const onnx::TypeProto& type) {
  if (type.has_optional_type()) {
    return value.kind == Kind::kNone ? absl::OkStatus()
                                     : check_value(value, type.optional_type().elem_type());
  }
  if (value.kind == Kind::kTensor && type.has_tensor_type())
    return check_tensor(value, type.tensor_type().elem_type());
  if (value.kind == Kind::kSequence && type.has_sequence_type()) {
    for (const SessionValue& item : value.items)
      MEMPLAN_RETURN_IF_ERROR(check_value(item, type.sequence_type().elem_type()));
    return absl::OkStatus();
  }
  if (value.kind == Kind::kMap && type.has_map_type() && value.items.size() == 2) {
    MEMPLAN_RETURN_IF_ERROR(check_tensor(value.items[0], type.map_type().key_type()));
    return check_value(value.items[1], type.map_type().value_type());
  }
  return invalid("the model takes ", format_type(type), ", and this is not one");
}

// By TensorId: whether the plan has worked something out from the tensor's contents.
std::vector<bool> find_planned_from(const ParsedModel& model) {
  const DeviceResolvedMemSchema& schema = model.schema;
  std::vector<bool> is_planned_from(schema.tensors.size());
  for (const std::string& name : names_of_deciding_constants(model.proto, schema)) {
    if (const TensorId id = model.find(name); id != kNoTensor) is_planned_from[id] = true;
  }
  for (const Profile& profile : schema.profiles) {
    const auto is_known_ahead = [&](TensorId output) {
      return profile.tensors[output].placement == Placement::kConstant ||
             profile.tensors[output].sharing == Sharing::kView ||
             profile.formulas->tensors[output].values.has_value();
    };
    for (const NodeInfo& node : schema.nodes) {
      if (std::ranges::none_of(outputs_of(node), is_known_ahead)) continue;
      for (const TensorId read : reads_of(node)) is_planned_from[read] = true;
    }
  }
  return is_planned_from;
}

}  // namespace

absl::StatusOr<Signature> Signature::of(const ParsedModel& model, Resolver resolver,
                                        const Device& device) {
  Signature made(std::move(resolver), device);
  const DeviceResolvedMemSchema& schema = made.schema();
  made.is_branch_input_ = find_branch_inputs(schema.tensors, schema.nodes);
  made.is_state_.resize(schema.tensors.size());
  for (const StatePair& pair : schema.profiles.front().states) {
    made.is_state_[pair.input] = true;
    made.is_state_[pair.output] = true;
  }
  for (TensorId id = 0; id < std::ssize(schema.tensors); ++id) {
    const TensorInfo& tensor = schema.tensors[id];
    if (tensor.origin != TensorOrigin::kNodeOutput || tensor.is_graph_output)
      made.ids_[tensor.name] = id;
  }
  MEMPLAN_RETURN_IF_ERROR(made.add_inputs(model));
  for (const onnx::ValueInfoProto& output : model.proto.graph().output()) {
    made.output_names.push_back(output.name());
    if (!made.is_state_[made.ids_.at(output.name())])
      made.outputs_beside_state.push_back(output.name());
  }
  return made;
}

Signature::Input Signature::declare(const onnx::TypeProto& type) {
  Input input{type, format_type(type)};
  if (type.has_optional_type()) input.by_default = {.kind = Kind::kNone};
  const onnx::TypeProto& contents =
      type.has_optional_type() ? type.optional_type().elem_type() : type;
  const int member = contents.sequence_type().elem_type().tensor_type().elem_type();
  input.empty_sequence = {.kind = Kind::kSequence, .dtype = static_cast<DatumType>(member)};
  return input;
}

absl::Status Signature::add_inputs(const ParsedModel& model) {
  constexpr std::int64_t kFirstWithDefaults = 4;  // Earlier, every initializer had to be an input.
  const Constants constants(model);
  const std::vector<bool> is_planned_from = find_planned_from(model);
  is_replaceable.resize(schema().tensors.size());
  for (const onnx::ValueInfoProto& declared : model.proto.graph().input()) {
    const TensorId id = ids_.at(declared.name());
    if (schema().tensors[id].origin == TensorOrigin::kInitializer) {
      is_replaceable[id] = model.proto.ir_version() >= kFirstWithDefaults && !is_planned_from[id];
      if (is_replaceable[id]) inputs_[id] = declare(declared.type());
      continue;
    }
    input_names.push_back(declared.name());
    inputs_[id] = declare(declared.type());
    MEMPLAN_ASSIGN_OR_RETURN(std::optional<SessionValue> stored, constants.initializer(id));
    if (stored) inputs_[id].by_default = std::move(stored);
  }
  return absl::OkStatus();
}

const std::string& Signature::input_type(const std::string& name) const {
  static const auto* const none = new std::string();
  const auto id = ids_.find(name);
  const auto input = id != ids_.end() ? inputs_.find(id->second) : inputs_.end();
  return input != inputs_.end() ? input->second.type_name : *none;
}

absl::StatusOr<Request::Input> Signature::check_input(const NamedValue& input,
                                                      bool has_state) const {
  const auto found = ids_.find(input.name);
  if (found == ids_.end() || schema().tensors[found->second].origin == TensorOrigin::kNodeOutput)
    return absl::NotFoundError("the model has no such input");
  const TensorId id = found->second;
  const SessionValue& value = input.value;
  const auto declared = inputs_.find(id);
  if (declared == inputs_.end())
    return invalid("the plan takes it as a constant; plan it with --shape to feed it");
  if (has_state && is_state_[id]) return invalid("the state gives it, so leave it out");
  MEMPLAN_RETURN_IF_ERROR(check_value(value, declared->second.type));
  const auto& planned = schema().profiles.front().tensors[id].shape;
  if (is_replaceable[id] && planned && value.shape != *planned) {
    return invalid("it is ", format_shape(value.shape), ", and the plan has its default's ",
                   format_shape(*planned), "; plan it with --shape to feed another size");
  }
  if (value.kind == Kind::kSequence && value.items.empty())
    return Request::Input{id, &declared->second.empty_sequence};
  if (!device_.is_cuda() || !value.holds_numbers() || value.data == nullptr)
    return Request::Input{id, &value};
  MEMPLAN_ASSIGN_OR_RETURN(const bool is_on_gpu, device_.owns(value.data));
  return Request::Input{id, &value, is_on_gpu};
}

absl::Status Signature::add_defaults(std::vector<Request::Input>& inputs, bool has_state) const {
  for (const auto& [id, declared] : inputs_) {
    const auto count = std::ranges::count(inputs, id, &Request::Input::tensor);
    const std::string& name = schema().tensors[id].name;
    if (count > 1) return invalid("input ", quote(name), " is given twice");
    if (count == 1 || is_replaceable[id] || (has_state && is_state_[id])) continue;
    if (!declared.by_default) {
      return invalid("input ", quote(name), " is missing",
                     is_state_[id] ? "; give it, or a state" : "");
    }
    inputs.push_back({id, &*declared.by_default});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TensorId>> Signature::find_outputs(const RunOptions& options) const {
  const auto& all = options.state ? outputs_beside_state : output_names;
  std::vector<TensorId> ids;
  for (const std::string& name : options.outputs.empty() ? all : options.outputs) {
    const auto found = ids_.find(name);
    if (found == ids_.end() || !schema().tensors[found->second].is_graph_output)
      return absl::NotFoundError("the model has no output " + quote(name));
    ids.push_back(found->second);
  }
  return ids;
}

// An empty input may stand in for one that only another branch reads, as a merged decoder's cache
// does on the first step. Such inputs need not fit the profile, since each stage checks its own.
// Any other must, also if no node reads it: compiling may have worked its sizes into the graph.
absl::StatusOr<ResolvedPlan> Signature::resolve_with_placeholders(
    absl::Span<const FedShape> shapes) const {
  absl::StatusOr<ResolvedPlan> exact = resolver_.resolve_inputs(shapes);
  if (exact.ok() || !runs_in_stages(schema(), device_)) return exact;
  const auto is_empty = [&](const FedShape& input) {
    return is_branch_input_[input.tensor] && std::ranges::count(input.shape, 0) > 0;
  };
  const auto without = [&](const auto& is_left_out) {
    std::vector<FedShape> rest;
    std::ranges::remove_copy_if(shapes, std::back_inserter(rest), is_left_out);
    return resolver_.resolve_inputs(rest);
  };
  // A dim that no input gives is taken at its largest, so as few as possible are left out at first.
  const auto& formulas = schema().profiles.front().formulas->tensors;
  for (const FedShape& example : shapes) {
    if (!is_empty(example)) continue;
    absl::StatusOr<ResolvedPlan> plan = without([&](const FedShape& input) {
      return is_empty(input) && formulas[input.tensor].shape == formulas[example.tensor].shape;
    });
    if (plan.ok()) return plan;
  }
  absl::StatusOr<ResolvedPlan> plan = without(is_empty);
  return plan.ok() ? plan : exact;
}

absl::StatusOr<ResolvedPlan> Signature::resolve(absl::Span<const Request::Input> inputs,
                                                const std::optional<State>& state) const {
  std::vector<FedShape> shapes;
  shapes.reserve(inputs_.size());
  for (const auto& [id, value, is_on_gpu] : inputs) {
    if (!is_replaceable[id] && inputs_.at(id).type.has_tensor_type())
      shapes.push_back({id, value->shape});
  }
  if (!state) return resolve_with_placeholders(shapes);
  if (state->device() != device_) {
    return invalid("the state is on ", state->device().name(), ", and the session runs on ",
                   device_.name());
  }
  MEMPLAN_ASSIGN_OR_RETURN(const State::InputShapes held, state->input_shapes(schema()));
  for (const auto& [tensor, shape] : held) shapes.push_back({tensor, shape});
  return resolver_.resolve_inputs(shapes);
}

absl::Status last_tokens_need_a_state() {
  return invalid("last_tokens needs a state, which tells what a token is");
}

absl::Status Signature::check_last_tokens(const RunOptions& options, const Profile& profile) const {
  if (!options.state) return last_tokens_need_a_state();
  if (*options.last_tokens < 1)
    return invalid("last_tokens must be at least 1, not ", *options.last_tokens);
  const auto has_tokens = [&](const std::string& name) {
    return token_axis_of(profile, ids_.at(name)).has_value();
  };
  if (std::ranges::any_of(outputs_beside_state, has_tokens)) return absl::OkStatus();
  return invalid(
      "last_tokens needs an output with an axis of new tokens, whose number the plan leaves open");
}

absl::StatusOr<Request> Signature::check(absl::Span<const NamedValue> inputs,
                                         const RunOptions& options) const {
  MEMPLAN_ASSIGN_OR_RETURN(std::vector<TensorId> outputs, find_outputs(options));
  std::vector<Request::Input> checked;
  checked.reserve(inputs_.size());
  for (const NamedValue& input : inputs) {
    const auto named = ids_.find(input.name);
    const bool asks_for_default =
        input.value.kind == Kind::kNone && named != ids_.end() &&
        schema().tensors[named->second].origin == TensorOrigin::kInitializer;
    if (asks_for_default) continue;
    const absl::StatusOr<Request::Input> own = check_input(input, options.state.has_value());
    if (!own.ok()) return with_context("input " + quote(input.name), own.status());
    checked.push_back(*own);
  }
  MEMPLAN_RETURN_IF_ERROR(add_defaults(checked, options.state.has_value()));
  MEMPLAN_ASSIGN_OR_RETURN(ResolvedPlan plan, resolve(checked, options.state));
  if (options.last_tokens)
    MEMPLAN_RETURN_IF_ERROR(check_last_tokens(options, plan.ranged_profile()));
  return Request{std::move(checked), std::move(outputs), std::move(plan), options.last_tokens};
}

}  // namespace memplan::session
