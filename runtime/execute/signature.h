#pragma once

#include <map>
#include <string>
#include <vector>

#include <memplan/resolve.h>
#include <memplan/run_options.h>
#include <memplan/session_value.h>

#include "runtime/bind/parsed_model.h"

namespace memplan::session {

// A request whose names, types and sizes have been checked. It borrows the caller's values.
struct Request {
  struct Input {
    TensorId tensor = kNoTensor;
    const SessionValue* value = nullptr;
    bool is_on_gpu = false;
  };
  std::vector<Input> inputs;  // With the defaults of those that were left out.
  std::vector<TensorId> outputs;
  ResolvedPlan plan;
  std::optional<std::int64_t> last_tokens = std::nullopt;  // As in RunOptions.
};

absl::Status last_tokens_need_a_state();

// What a model takes and gives. Immutable.
class Signature {
 public:
  // `model` has the resolver's schema.
  static absl::StatusOr<Signature> of(const ParsedModel& model, Resolver resolver,
                                      const Device& device);

  // An error names the input or the output at fault.
  absl::StatusOr<Request> check(absl::Span<const NamedValue> inputs,
                                const RunOptions& options) const;

  const std::string& input_type(const std::string& name) const;

  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<std::string> outputs_beside_state;
  // By TensorId: initializers that are also inputs, and of whose contents the plan knows nothing.
  std::vector<bool> is_replaceable;

 private:
  struct Input {
    onnx::TypeProto type;
    std::string type_name;
    std::optional<SessionValue> by_default;
    SessionValue empty_sequence;  // A caller's does not tell the type of its members.
  };

  Signature(Resolver resolver, const Device& device)
      : resolver_(std::move(resolver)), device_(device) {}
  const DeviceResolvedMemSchema& schema() const { return resolver_.schema(); }
  static Input declare(const onnx::TypeProto& type);
  absl::Status add_inputs(const ParsedModel& model);
  absl::StatusOr<Request::Input> check_input(const NamedValue& input, bool has_state) const;
  absl::Status add_defaults(std::vector<Request::Input>& inputs, bool has_state) const;
  absl::StatusOr<std::vector<TensorId>> find_outputs(const RunOptions& options) const;
  absl::Status check_last_tokens(const RunOptions& options, const Profile& profile) const;
  absl::StatusOr<ResolvedPlan> resolve(absl::Span<const Request::Input> inputs,
                                       const std::optional<State>& state) const;
  absl::StatusOr<ResolvedPlan> resolve_with_placeholders(absl::Span<const FedShape> shapes) const;

  Resolver resolver_;
  Device device_;
  absl::flat_hash_map<absl::string_view, TensorId> ids_;  // Of all but inner tensors.
  std::map<TensorId, Input> inputs_;
  std::vector<bool> is_state_;
  std::vector<bool> is_branch_input_;
};

}  // namespace memplan::session
