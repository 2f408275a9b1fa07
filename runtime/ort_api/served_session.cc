#include "runtime/ort_api/served_session.h"

#include <malloc.h>

#include "runtime/ort_api/side_table.h"
#include "runtime/serving/verdicts.h"
#include "runtime/session/provider_for.h"
#include "schema/base/errors.h"

namespace memplan::ort_api {
namespace {

using serving::is_left_to_stock;
using serving::left_to_stock;

}  // namespace

absl::StatusOr<std::unique_ptr<ServedSession>> ServedSession::open(
    const Library& library, const ModelSource& source, const OrtSessionOptions* options,
    OrtPrepackedWeightsContainer* prepacked) {
  const OrtApi& api = library.api;
  MEMPLAN_ASSIGN_OR_RETURN(DeviceStream host, DeviceStream::create(Device::host()));
  std::unique_ptr<ServedSession> made(new ServedSession(library, std::move(host)));
  MEMPLAN_ASSIGN_OR_RETURN(made->ort_,
                           session::OrtLibrary::sharing(&library.base, made->environment_));
  MEMPLAN_ASSIGN_OR_RETURN(
      made->options_,
      options != nullptr
          ? made->ort_->make(api.ReleaseSessionOptions, api.CloneSessionOptions, options)
          : made->ort_->make(api.ReleaseSessionOptions, api.CreateSessionOptions));
  made->prepacked_ = prepacked;
  made->ledger_ = session::Ledger::open(serving::name_of_model(source));

  absl::Status planned =
      made->open_plans(source, options != nullptr ? SideTable<NotedSessionOptions>::copy(options)
                                                  : NotedSessionOptions{&library});
  if (!planned.ok() && !is_left_to_stock(planned)) return planned;
  if (planned.ok() && made->interface_) return made;
  made->interface_.reset();
  if (!planned.ok()) made->model_.reset();
  // The program's own options, since another thread may cancel the loading through those.
  MEMPLAN_ASSIGN_OR_RETURN(made->stock_, made->open_stock(source, options));
  if (planned.ok() && !made->model_->cached().files().is_unchanged()) {
    planned = left_to_stock("the model was replaced while it was opened");
    made->model_.reset();
  }
  made->why_only_stock_ = planned.message();
  return made;
}

// Runs that are still queued use all the rest.
ServedSession::~ServedSession() {
  threads_.reset();
  stock_.reset();
  model_.reset();
  if (interface_) malloc_trim(0);
}

absl::Status ServedSession::open_plans(const ModelSource& source,
                                       const std::optional<NotedSessionOptions>& noted) {
  if (!noted) return left_to_stock("its options were not made through memplan's table");
  MEMPLAN_ASSIGN_OR_RETURN(const InferenceOptions options, noted->for_plans());
  MEMPLAN_ASSIGN_OR_RETURN(serving::Settings settings, serving::Settings::of(options));
  model_ = std::make_unique<serving::ServedModel>(source, std::move(settings), ledger_);
  MEMPLAN_RETURN_IF_ERROR(model_->plannable());
  MEMPLAN_ASSIGN_OR_RETURN(stream_, DeviceStream::create(session::device_for(options.session)));
  programs_stream_ = noted->stream;
  if (model_->cached().is_small()) return absl::OkStatus();
  const absl::StatusOr<serving::CacheEntry::Held> entry = model_->entry_with_interface({});
  absl::StatusOr<Interface> interface =
      entry.ok() ? Interface::open(*ort_, (*entry)->folder(), *options_, device(),
                                   model_->cached().files().defaults)
                 : entry.status();
  MEMPLAN_RETURN_IF_ERROR(serving::unless_given_up(interface.status()));
  interface_ = *std::move(interface);
  return model_->start({}, nullptr);
}

absl::StatusOr<ServedSession::Stock> ServedSession::open_stock(
    const ModelSource& source, const OrtSessionOptions* options) const {
  const OrtApi& api = library.api;
  const auto open = [&](auto plain, auto with_container, auto... model) {
    return prepacked_ != nullptr
               ? ort_->make(api.ReleaseSession, with_container, environment_.get(), model...,
                            options, prepacked_)
               : ort_->make(api.ReleaseSession, plain, environment_.get(), model..., options);
  };
  MEMPLAN_ASSIGN_OR_RETURN(
      Owned<OrtSession> opened,
      source.bytes ? open(api.CreateSessionFromArray,
                          api.CreateSessionFromArrayWithPrepackedWeightsContainer,
                          source.bytes->data(), source.bytes->size())
                   : open(api.CreateSession, api.CreateSessionWithPrepackedWeightsContainer,
                          source.path.c_str()));
  return Stock(std::move(opened));
}

// Until it has been of use, only its callers hold it.
absl::StatusOr<ServedSession::Stock> ServedSession::late_stock() {
  const std::scoped_lock turn(turn_to_open_.get());
  if (Stock open = stock_on_trial_.lock()) return open;
  MEMPLAN_ASSIGN_OR_RETURN(const serving::Place intact, model_->cached().files().intact_path());
  MEMPLAN_ASSIGN_OR_RETURN(Stock opened, open_stock({intact.path}, options_.get()));
  stock_on_trial_ = opened;
  return opened;
}

absl::Status ServedSession::use_stock(OnStock use) {
  if (!interface_) return use(stock_.get());
  MEMPLAN_ASSIGN_OR_RETURN(Stock stock, late_stock());
  absl::Status status = use(stock.get());
  if (status.ok()) {
    const std::scoped_lock turn(turn_to_open_.get());
    stock_ = stock;
  } else if (stock.use_count() == 1) {  // One wrong request should not cost a server the weights.
    stock.reset();
    malloc_trim(0);
  }
  return status;
}

absl::Status ServedSession::run_on_stock(absl::string_view reason, OnStock on_stock) {
  MEMPLAN_RETURN_IF_ERROR(use_stock(on_stock));
  if (model_ == nullptr) reason = why_only_stock_;
  if (ledger_->stock_runs == 0) warn(serving::stock_warning(*ledger_, reason));
  ledger_->count_stock_run(reason);
  return absl::OkStatus();
}

absl::Status ServedSession::run_from_plan(const Call& call) {
  const std::optional<NotedRunOptions> noted =
      call.options != nullptr ? SideTable<NotedRunOptions>::copy(call.options)
                              : NotedRunOptions{std::stop_source(std::nostopstate)};
  if (!noted) return left_to_stock("its run options were not made through memplan's table");
  if (!noted->not_understood.empty())
    return left_to_stock("its run options were given " + noted->not_understood);
  MEMPLAN_ASSIGN_OR_RETURN(Translation request, Translation::of(*ort_, device(), call));
  RunOptions& options = request.options;
  options.stop = noted->stop.get_token();
  if (device().is_cuda()) options.stream = noted->stream ? noted->stream : programs_stream_;

  auto results = model_->serve(request.inputs, options, /*may_prepare=*/false);
  if (absl::IsUnavailable(results.status())) {
    if (interface_)
      MEMPLAN_RETURN_IF_ERROR(
          interface_->check(call));  // So that nothing is opened for a wrong one.
    results = model_->serve(request.inputs, options, /*may_prepare=*/true);
    while (const auto warning = model_->take_warning()) warn(*warning);
  }
  MEMPLAN_RETURN_IF_ERROR(results.status());

  if (options.stream) MEMPLAN_RETURN_IF_ERROR(stream_.follow(*options.stream));
  absl::Status delivered = request.deliver(*results, stream_);
  // The results are freed on the program's stream, where later work also expects the copies.
  if (options.stream) MEMPLAN_RETURN_IF_ERROR(stream_.precede(*options.stream));
  if (!options.stream || noted->synchronizes) MEMPLAN_RETURN_IF_ERROR(stream_.synchronize());
  if (noted->shrinks) MEMPLAN_RETURN_IF_ERROR(model_->trim());
  return delivered;
}

absl::Status ServedSession::run(const Call& call, OnStock on_stock) {
  if (model_ == nullptr) return run_on_stock(why_only_stock_, on_stock);
  absl::Status status = run_from_plan(call);
  if (status.ok()) return status;
  if (!interface_) return run_on_stock(status.message(), on_stock);
  MEMPLAN_RETURN_IF_ERROR(interface_->check(call));
  if (absl::IsCancelled(status))
    return ort_->check(
        library.api.CreateStatus(ORT_FAIL, "Exiting due to terminate flag being set to true."));
  return status.GetPayload(session::kOwnError) ? status : run_on_stock(status.message(), on_stock);
}

absl::Status ServedSession::run(const Call& call) {
  return run(call, [&](OrtSession* stock) {
    return ort_->check(library.api.Run(
        stock, call.options, call.input_names.data(), call.inputs.data(), call.inputs.size(),
        call.output_names.data(), call.outputs.size(), call.outputs.data()));
  });
}

// A real session lends its threads, so as many calls run at once as in stock, and a session without
// threads is refused in the same words.
absl::Status ServedSession::run_async(const Call& call, RunAsyncCallbackFn callback,
                                      void* user_data) {
  const OrtApi& api = library.api;
  if (model_ == nullptr) {
    return run_on_stock(why_only_stock_, [&](OrtSession* stock) {
      return ort_->check(api.RunAsync(
          stock, call.options, call.input_names.data(), call.inputs.data(), call.inputs.size(),
          call.output_names.data(), call.outputs.size(), call.outputs.data(), callback, user_data));
    });
  }
  std::unique_lock turn(turn_to_open_.get());
  if (threads_ == nullptr) {
    MEMPLAN_ASSIGN_OR_RETURN(threads_, open_threads(*ort_, *options_));
  }
  OrtSession* const threads = threads_.get();
  turn.unlock();
  return ort_->run_later(threads, [this, call, callback, user_data] {
    const absl::Status status = without_exceptions([&] { return run(call); });
    callback(user_data, call.outputs.data(), status.ok() ? call.outputs.size() : 0,
             library.status_for(status));
  });
}

}  // namespace memplan::ort_api
