#pragma once

#include <map>

#include "runtime/ort_api/served_session.h"

namespace memplan::ort_api {

// What stands behind a program's OrtIoBinding, which is a real one of the session's handle.
//
// That keeps the outputs, as it would in stock, so the calls that read them need no part of ours.
// Its inputs cannot be read back. So a second real binding has them as its outputs, which can, and
// which keeps them alive as stock does.
class Binding {
 public:
  static absl::StatusOr<std::unique_ptr<Binding>> create(ServedSession& session,
                                                         OrtIoBinding* handle);

  // Each comes after the same call on the handle.
  absl::Status bind_input(const char* name, const OrtValue* value);
  absl::Status bind_output_to(const char* name, const OrtMemoryInfo* place);
  void clear_inputs() { ort_.api().ClearBoundOutputs(inputs_.get()); }
  void clear_outputs() { places_.clear(); }

  absl::Status run(ServedSession& session, const OrtRunOptions* options);

 private:
  Binding(ServedSession& session, OrtIoBinding* handle)
      : ort_(session.ort()), device_(session.device()), handle_(handle) {}
  absl::Status run_on(OrtSession* stock, const Call& call) const;

  // It keeps no session, since a program may release that first.
  const session::OrtLibrary& ort_;
  const Device device_;
  OrtIoBinding* const handle_;
  Owned<OrtIoBinding> inputs_;
  std::map<std::string, Owned<OrtMemoryInfo>>
      places_;  // Of the outputs that are bound to a device.
};

}  // namespace memplan::ort_api
