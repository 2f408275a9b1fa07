// The entries that make, describe and run sessions.
#pragma once

#include "runtime/ort_api/binding.h"
#include "runtime/ort_api/replace_entry.h"
#include "runtime/ort_api/side_table.h"
#include "schema/base/errors.h"

namespace memplan::ort_api {

using Sessions = SideTable<ServedSession>;
using Bindings = SideTable<Binding>;

OrtStatus* guarded(const Library& library, const auto& body) {
  return library.status_for(without_exceptions(body));
}

inline OrtStatus* create_session(const Library& library, const ModelSource& source,
                                 const OrtSessionOptions* options,
                                 OrtPrepackedWeightsContainer* prepacked, OrtSession** made) {
  *made = nullptr;
  return guarded(library, [&]() -> absl::Status {
    MEMPLAN_ASSIGN_OR_RETURN(auto session,
                             ServedSession::open(library, source, options, prepacked));
    *made = session->handle();
    Sessions::add(*made, std::move(session));
    return absl::OkStatus();
  });
}

inline ModelSource in_memory(const void* data, std::size_t size) {
  return {.bytes = absl::string_view(static_cast<const char*>(data), size)};
}

inline const Interface* interface_of(const OrtSession* handle) {
  const ServedSession* session = Sessions::find(handle);
  return session != nullptr && session->interface() ? &*session->interface() : nullptr;
}

// These two give the place of an input among those of the interface, or one past their end.
inline std::size_t place_of_input(const OrtSession* handle, std::size_t index) {
  const Interface* own = interface_of(handle);
  return own != nullptr && index >= own->required_inputs ? own->all_inputs : index;
}
inline std::size_t place_of_default(const Interface& own, std::size_t index) {
  return own.required_inputs + std::min(index, own.all_inputs - own.required_inputs);
}

inline const OrtSession* with_outputs_of(const OrtSession* handle) {
  const Interface* own = interface_of(handle);
  return own != nullptr ? own->outputs.get() : handle;
}

inline Call call_of(const OrtRunOptions* options, const char* const* input_names,
                    const OrtValue* const* inputs, std::size_t input_count,
                    const char* const* output_names, std::size_t output_count, OrtValue** outputs) {
  return {options,
          {input_names, input_count},
          {inputs, input_count},
          {output_names, output_count},
          {outputs, output_count}};
}

// A library has one environment, so the program's is that of which a session takes a share.
template <const Library* const& kLibrary>
void serve_sessions(OrtApi& table) {
  replace_entry(table.CreateSession, [](auto, auto*, const char* path, auto* options, auto* made) {
    return create_session(*kLibrary, {path}, options, nullptr, made);
  });
  replace_entry(table.CreateSessionWithPrepackedWeightsContainer,
                [](auto, auto*, const char* path, auto... rest) {
                  return create_session(*kLibrary, {path}, rest...);
                });
  replace_entry(table.CreateSessionFromArray,
                [](auto, auto*, auto* data, auto size, auto* options, auto* made) {
                  return create_session(*kLibrary, in_memory(data, size), options, nullptr, made);
                });
  replace_entry(table.CreateSessionFromArrayWithPrepackedWeightsContainer,
                [](auto, auto*, auto* data, auto size, auto... rest) {
                  return create_session(*kLibrary, in_memory(data, size), rest...);
                });
  replace_entry(table.ReleaseSession, [](auto real, auto* handle) {
    if (Sessions::take(handle) == nullptr) real(handle);
  });
  replace_entry(table.Run, [](auto real, auto* handle, auto... rest) {
    ServedSession* session = Sessions::find(handle);
    if (session == nullptr) return real(handle, rest...);
    return guarded(*kLibrary, [&] { return session->run(call_of(rest...)); });
  });
  replace_entry(table.RunAsync, [](auto real, auto* handle, auto* options, auto* names,
                                   auto* inputs, auto count, auto* wanted, auto wanted_count,
                                   auto* outputs, auto... callback) {
    ServedSession* session = Sessions::find(handle);
    if (session == nullptr)
      return real(handle, options, names, inputs, count, wanted, wanted_count, outputs,
                  callback...);
    const Call call = call_of(options, names, inputs, count, wanted, wanted_count, outputs);
    return guarded(*kLibrary, [&] { return session->run_async(call, callback...); });
  });
}

template <const Library* const& kLibrary>
void describe_sessions(OrtApi& table) {
  replace_entry(table.SessionGetInputCount, [](auto real, auto* handle, std::size_t* count) {
    OrtStatus* status = real(handle, count);
    if (const Interface* own = interface_of(handle)) *count = own->required_inputs;
    return status;
  });
  replace_entry(table.SessionGetInputName, [](auto real, auto* handle, auto index, auto... rest) {
    return real(handle, place_of_input(handle, index), rest...);
  });
  replace_entry(table.SessionGetInputTypeInfo, [](auto real, auto* handle, auto index, auto* type) {
    return real(handle, place_of_input(handle, index), type);
  });

  replace_entry(table.SessionGetOverridableInitializerCount,
                [](auto real, auto* handle, std::size_t* count) {
                  OrtStatus* status = real(handle, count);
                  if (const Interface* own = interface_of(handle))
                    *count = own->all_inputs - own->required_inputs;
                  return status;
                });
  replace_entry(table.SessionGetOverridableInitializerName, [](auto real, auto* handle, auto index,
                                                               auto... rest) {
    const Interface* own = interface_of(handle);
    return own != nullptr
               ? kLibrary->api.SessionGetInputName(handle, place_of_default(*own, index), rest...)
               : real(handle, index, rest...);
  });
  replace_entry(table.SessionGetOverridableInitializerTypeInfo, [](auto real, auto* handle,
                                                                   auto index, auto* type) {
    const Interface* own = interface_of(handle);
    return own != nullptr
               ? kLibrary->api.SessionGetInputTypeInfo(handle, place_of_default(*own, index), type)
               : real(handle, index, type);
  });

  replace_entry(table.SessionGetOutputCount, [](auto real, auto* handle, auto* count) {
    return real(with_outputs_of(handle), count);
  });
  replace_entry(table.SessionGetOutputName, [](auto real, auto* handle, auto... rest) {
    return real(with_outputs_of(handle), rest...);
  });
  replace_entry(table.SessionGetOutputTypeInfo, [](auto real, auto* handle, auto... rest) {
    return real(with_outputs_of(handle), rest...);
  });
}

template <const Library* const& kLibrary>
void serve_bindings(OrtApi& table) {
  replace_entry(table.CreateIoBinding, [](auto real, auto* handle, OrtIoBinding** made) {
    ServedSession* session = Sessions::find(handle);
    OrtStatus* status = real(handle, made);
    if (status != nullptr || session == nullptr || !session->has_plans()) return status;
    return guarded(*kLibrary, [&]() -> absl::Status {
      MEMPLAN_ASSIGN_OR_RETURN(auto binding, Binding::create(*session, *made));
      Bindings::add(*made, std::move(binding));
      return absl::OkStatus();
    });
  });
  replace_entry(table.ReleaseIoBinding, [](auto real, auto* handle) {
    Bindings::take(handle);
    real(handle);
  });
  replace_entry(table.BindInput, [](auto real, auto* handle, auto... rest) {
    Binding* binding = Bindings::find(handle);
    OrtStatus* status = real(handle, rest...);
    if (status != nullptr || binding == nullptr) return status;
    return guarded(*kLibrary, [&] { return binding->bind_input(rest...); });
  });
  replace_entry(table.BindOutputToDevice, [](auto real, auto* handle, auto... rest) {
    Binding* binding = Bindings::find(handle);
    OrtStatus* status = real(handle, rest...);
    if (status != nullptr || binding == nullptr) return status;
    return guarded(*kLibrary, [&] { return binding->bind_output_to(rest...); });
  });
  replace_entry(table.ClearBoundInputs, [](auto real, auto* handle) {
    real(handle);
    if (Binding* binding = Bindings::find(handle)) binding->clear_inputs();
  });
  replace_entry(table.ClearBoundOutputs, [](auto real, auto* handle) {
    real(handle);
    if (Binding* binding = Bindings::find(handle)) binding->clear_outputs();
  });
  replace_entry(table.RunWithBinding, [](auto real, auto* handle, auto* options, auto* bound) {
    ServedSession* session = Sessions::find(handle);
    Binding* binding = Bindings::find(bound);
    if (session == nullptr) return real(handle, options, bound);
    return guarded(*kLibrary, [&] {
      if (binding != nullptr) return binding->run(*session, options);
      return session->run_on_stock("its binding is another session's", [&](OrtSession* stock) {
        return session->ort().check(real(stock, options, bound));
      });
    });
  });
}

}  // namespace memplan::ort_api
