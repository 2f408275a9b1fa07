#pragma once

#include <set>

#include "runtime/ort_api/call.h"

namespace memplan::ort_api {

// Real sessions on the models of interface_models.h, which hold no weights. Through them ONNX
// Runtime itself describes the model and checks a request, so the answers and the errors are its
// own.
class Interface {
 public:
  // `options` are the program's, and `defaults` the inputs that have one.
  static absl::StatusOr<Interface> open(const session::OrtLibrary& ort, const std::string& folder,
                                        const OrtSessionOptions& options, const Device& device,
                                        const std::set<std::string>& defaults);

  // What stock would say of a wrong name, type or shape, before it ran anything.
  absl::Status check(const Call& call) const;

  Owned<OrtSession> inputs;  // It stands in for the model's session, and is the program's handle.
  Owned<OrtSession> outputs;
  std::size_t required_inputs = 0;  // Those with defaults come after them.
  std::size_t all_inputs = 0;

 private:
  explicit Interface(const session::OrtLibrary& ort) : ort_(&ort) {}
  absl::Status check_device(const Device& device) const;

  const session::OrtLibrary* ort_;
  std::set<std::string> output_names_;
};

// It has the threads that those options ask for, and nothing to run.
absl::StatusOr<Owned<OrtSession>> open_threads(const session::OrtLibrary& ort,
                                               const OrtSessionOptions& options);

}  // namespace memplan::ort_api
