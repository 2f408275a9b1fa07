#pragma once

#include <absl/functional/function_ref.h>

#include "runtime/ort_api/interface.h"
#include "runtime/ort_api/options.h"
#include "runtime/serving/served_model.h"

namespace memplan::ort_api {

// What stands behind a program's OrtSession. Thread-safe.
//
// The handle is always a real session. If no plan can serve the model or its options, it is simply
// stock's. With a small model it is stock's too, and large requests go to a plan. Otherwise it is
// the interface's, and stock is opened only when something needs it.
class ServedSession {
 public:
  using OnStock = absl::FunctionRef<absl::Status(OrtSession*)>;

  // `options` and `prepacked` may be null.
  static absl::StatusOr<std::unique_ptr<ServedSession>> open(
      const Library& library, const ModelSource& source, const OrtSessionOptions* options,
      OrtPrepackedWeightsContainer* prepacked);
  ServedSession(const ServedSession&) = delete;
  ServedSession& operator=(const ServedSession&) = delete;
  ~ServedSession();

  OrtSession* handle() const { return interface_ ? interface_->inputs.get() : stock_.get(); }
  const std::optional<Interface>& interface() const { return interface_; }
  bool has_plans() const { return model_ != nullptr; }
  const session::OrtLibrary& ort() const { return *ort_; }
  const Device& device() const { return stream_.device(); }

  absl::Status run(const Call& call);
  // `on_stock` makes the same call on the stock session, if no plan serves it.
  absl::Status run(const Call& call, OnStock on_stock);
  absl::Status run_async(const Call& call, RunAsyncCallbackFn callback, void* user_data);
  absl::Status run_on_stock(absl::string_view reason, OnStock on_stock);
  // Opens the stock session if need be. It then stays open, unless `use` fails.
  absl::Status use_stock(OnStock use);

  const Library& library;

 private:
  using Stock = std::shared_ptr<OrtSession>;

  ServedSession(const Library& own, DeviceStream host) : library(own), stream_(std::move(host)) {}
  absl::Status open_plans(const ModelSource& source,
                          const std::optional<NotedSessionOptions>& noted);
  absl::StatusOr<Stock> open_stock(const ModelSource& source,
                                   const OrtSessionOptions* options) const;
  absl::StatusOr<Stock> late_stock();
  absl::Status run_from_plan(const Call& call);

  // In this order, so that each is freed before what it uses.
  Owned<OrtEnv> environment_;
  const session::OrtLibrary* ort_ = nullptr;
  Owned<OrtSessionOptions> options_;
  OrtPrepackedWeightsContainer* prepacked_ = nullptr;
  std::shared_ptr<session::Ledger> ledger_;
  DeviceStream stream_;  // For the copies into the program's tensors.
  std::optional<Stream> programs_stream_;
  std::string why_only_stock_;
  std::unique_ptr<serving::ServedModel> model_;
  std::optional<Interface> interface_;
  session::PerProcess<std::mutex> turn_to_open_;
  // With an interface, these three are under that turn.
  Stock stock_;
  std::weak_ptr<OrtSession> stock_on_trial_;
  Owned<OrtSession> threads_;
};

}  // namespace memplan::ort_api
