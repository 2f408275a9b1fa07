#include <memplan/session.h>

#include "runtime/session/open_session.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {

using session::Ledger;

absl::StatusOr<Session> Session::create(const std::string& compiled_folder,
                                        const SessionOptions& options) {
  auto core = without_exceptions([&] {
    return session::open_compiled(compiled_folder, options, Ledger::open(compiled_folder));
  });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(compiled_folder), core.status()));
  return Session(*std::move(core));
}

absl::StatusOr<Session> Session::create(const std::string& model_path,
                                        const DeviceResolvedMemSchema& plan,
                                        const SessionOptions& options) {
  auto core = without_exceptions(
      [&] { return session::open_model({model_path}, plan, options, Ledger::open(model_path)); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), core.status()));
  return Session(*std::move(core));
}

absl::StatusOr<Session> Session::create_in_memory(absl::string_view model_bytes,
                                                  const std::string& external_data_folder,
                                                  const DeviceResolvedMemSchema& plan,
                                                  const SessionOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(auto core, without_exceptions([&] {
                             return session::open_model(
                                 {.bytes = model_bytes, .data_folder = external_data_folder}, plan,
                                 options, Ledger::open("a model in memory"));
                           }));
  return Session(std::move(core));
}

absl::StatusOr<std::vector<SessionValue>> Session::run_values(absl::Span<const NamedValue> inputs,
                                                              const RunOptions& options) const {
  return without_exceptions([&] { return core_->choose_and_run(inputs, options); });
}

absl::StatusOr<std::vector<DeviceTensor>> Session::run(absl::Span<const SessionInput> inputs,
                                                       const RunOptions& options) const {
  return without_exceptions([&]() -> absl::StatusOr<std::vector<DeviceTensor>> {
    std::vector<NamedValue> values;
    values.reserve(inputs.size());
    for (const auto& [name, dtype, shape, data] : inputs)
      values.push_back({name, {.dtype = dtype, .shape = shape, .data = data}});
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<SessionValue> outputs,
                             core_->choose_and_run(values, options));
    const auto& names =
        options.outputs.empty() ? output_names(options.state.has_value()) : options.outputs;
    std::vector<DeviceTensor> tensors;
    for (const SessionValue& output : outputs) {
      if (!output.holds_numbers()) {
        return invalid("output ", quote(names[tensors.size()]),
                       " is not a tensor of numbers; ask for it with run_values");
      }
      tensors.push_back(output.owner);
    }
    return tensors;
  });
}

absl::Status Session::accepts(absl::Span<const NamedValue> inputs,
                              const RunOptions& options) const {
  return without_exceptions([&] { return core_->choose(inputs, options, core_->room()).status(); });
}

absl::StatusOr<State> Session::new_state(absl::Span<const StateArray> arrays) const {
  MEMPLAN_ASSIGN_OR_RETURN(State state, core_->new_state());
  if (!arrays.empty()) MEMPLAN_RETURN_IF_ERROR(state.load(arrays));
  return state;
}

absl::Status Session::trim() const {
  return without_exceptions([&] { return core_->trim(); });
}

absl::Status Session::sleep() const {
  return without_exceptions([&] { return core_->sleep(); });
}

const std::vector<std::string>& Session::input_names() const {
  return core_->signature().input_names;
}
const std::vector<std::string>& Session::output_names(bool with_state) const {
  return with_state ? core_->signature().outputs_beside_state : core_->signature().output_names;
}
const std::string& Session::input_type(const std::string& name) const {
  return core_->signature().input_type(name);
}
const ArenaSet& Session::arenas() const { return core_->arenas; }
SessionStats Session::stats() const { return core_->stats(); }

}  // namespace memplan
