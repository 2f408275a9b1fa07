#include "runtime/serving/interim.h"

#include <malloc.h>

#include <memplan/spill.h>

#include "runtime/serving/cache/interface_models.h"
#include "runtime/serving/stock_run.h"
#include "runtime/session/dispatch.h"
#include "runtime/session/lock_within.h"
#include "runtime/session/provider_for.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/compiled/message_bytes.h"

namespace memplan::serving {
namespace {

constexpr std::chrono::seconds kTimeKeptForErrors(5);
// For some rows. It is more than a plan's arena, since the kernels here work nowhere in place.
constexpr Bytes kLeastBytesOnCpu = Bytes{16} << 20;
constexpr Bytes kLeastBytesOnCuda = Bytes{256} << 20;
constexpr Bytes kWeightsForEachByte = 16;

// Each part's outputs go into those of the whole, whose first axes are longer in proportion.
Interim::Outputs run_by_rows(
    absl::Span<const NamedValue> inputs, const std::vector<std::string>& row_inputs,
    std::int64_t at_once, const ArenaSet& pool,
    absl::FunctionRef<Interim::Outputs(absl::Span<const NamedValue>)> run) {
  const std::int64_t rows =
      std::ranges::find(inputs, row_inputs.front(), &NamedValue::name)->value.shape[0];
  std::vector<NamedValue> part(inputs.begin(), inputs.end());
  std::vector<SessionValue> outputs;
  for (std::int64_t first = 0; first < rows; first += at_once) {
    const std::int64_t count = std::min(at_once, rows - first);
    session::take_rows(inputs, row_inputs, first, count, part);
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<SessionValue> made, run(part));
    for (std::size_t i = 0; i < made.size(); ++i) {
      std::vector<std::int64_t> shape = made[i].shape;
      shape.at(0) = shape.at(0) / count * rows;
      if (first == 0) {
        MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor whole,
                                 pool.device().is_cuda()
                                     ? session::allocate_on_host(made[i].dtype, shape)
                                     : pool.allocate(made[i].dtype, shape));
        outputs.push_back(SessionValue::of(whole));
      }
      const DeviceTensor& whole = outputs[i].owner;
      if (whole.shape() != shape) return absl::InternalError("an output's rows differ in shape");
      std::copy_n(made[i].owner.data_as<char>(), made[i].owner.bytes(),
                  whole.data_as<char>() + whole.bytes() / rows * first);
    }
  }
  return outputs;
}

}  // namespace

struct Interim::Open {
  std::unique_ptr<session::LeanSession> session;
  ArenaSet pool;
  session::Admission admission;
  session::ForkWitness forks;
  std::timed_mutex stream_mutex = {};  // As a Session's.
};

Interim::Held Interim::current() {
  const std::scoped_lock lock(session::process_locks().serving);
  return open_ != nullptr && open_->forks.check().ok() ? open_ : nullptr;
}

absl::StatusOr<Interim::Held> Interim::open(const WaitLimit& limit) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto turn, session::lock_within(turn_to_open_.get(), limit));
  if (Held held = current()) return held;
  const std::shared_lock no_fork(session::process_locks().opening);
  MEMPLAN_ASSIGN_OR_RETURN(const SessionOptions options, model_.session_options());
  MEMPLAN_ASSIGN_OR_RETURN(const session::Provider provider, session::provider_for(options));
  MEMPLAN_ASSIGN_OR_RETURN(
      ArenaSet pool, ArenaSet::create({}, {.device = provider.device(), .budget = options.budget}));
  MEMPLAN_ASSIGN_OR_RETURN(const ModelFiles::Open files, model_.files().open_named());
  session::LeanSession::Options own{
      static_cast<GraphOptimizationLevel>(model_.settings().options.optimization_level)};
  own.budget = options.budget;
  for (const message::FileT& file : files.files) {
    if (file.descriptor >= 0) own.guarded[own.guarded.empty() ? "" : file.name] = file.checksum;
  }
  auto lean = without_exceptions([&]() -> absl::StatusOr<std::unique_ptr<session::LeanSession>> {
    MEMPLAN_ASSIGN_OR_RETURN(onnx::ModelProto proto, files.parse());
    const Spill spill(model_.files().is_small() ? "" : model_.disk_folder());
    return session::LeanSession::open(std::move(proto), files.paths(), provider, own);
  });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_.files().name()), lean.status()));
  // Freeing it in a forked child would wait for threads that the child lacks.
  const auto free_if_whole = [is_small = model_.files().is_small()](Open* opened) {
    if (opened->forks.has_all_it_had()) delete opened;
    if (!is_small) malloc_trim(0);
  };
  if (!model_.files().is_small()) malloc_trim(0);
  Held held(new Open{*std::move(lean),
                     std::move(pool),
                     {options.budget, ledger_},
                     session::ForkWitness(session::threads_of(options))},
            free_if_whole);
  Held earlier = held;
  const std::scoped_lock lock(session::process_locks().serving);
  std::swap(open_, earlier);
  return held;
}

void Interim::close() {
  closes_at_ = Clock::time_point::max();
  std::unique_lock lock(session::process_locks().serving);
  const Held held = std::move(open_);
  const auto rows = std::move(rows_);
  lock.unlock();  // Freeing them takes other locks.
}

void Interim::close_soon() { closes_at_ = Clock::now() + kTimeKeptForErrors; }

void Interim::close_if_due() {
  if (closes_at_.load() != Clock::time_point::max() && Clock::now() > closes_at_.load()) close();
}

void Interim::trim() {
  if (const Held held = current()) held->pool.trim();
}

absl::Status Interim::write_interface(const CacheEntry& entry, const WaitLimit& limit) {
  MEMPLAN_ASSIGN_OR_RETURN(const Held held, open(limit));
  const std::shared_lock no_fork(session::process_locks().opening);
  MEMPLAN_ASSIGN_OR_RETURN(const ModelFiles::Open files, model_.files().open());
  MEMPLAN_ASSIGN_OR_RETURN(const onnx::ModelProto proto, files.parse());
  MEMPLAN_ASSIGN_OR_RETURN(const auto outputs, held->session->stock().outputs());
  return write_interface_models(proto, outputs, entry);
}

void Interim::learn_rows(const std::string& message) {
  const auto told = parse_message<message::RowsT>(message);
  if (!told) return;
  absl::StatusOr<DeviceResolvedMemSchema> plan = parse_schema(told->plan);
  const absl::StatusOr<Resolver> resolver =
      plan.ok() ? Resolver::create(*std::move(plan)) : plan.status();
  if (!resolver.ok()) return;
  trim();
  auto rows = std::make_shared<const Rows>(told->inputs, *resolver);
  const std::scoped_lock lock(session::process_locks().serving);
  std::swap(rows_, rows);
}

// 0 if it is to run whole. The proof holds only for the sizes of its plan.
std::int64_t Interim::rows_at_once(const Rows& rows, absl::Span<const NamedValue> inputs) const {
  const std::vector<TensorInfo>& tensors = rows.resolver.schema().tensors;
  std::vector<FedShape> shapes;
  for (const auto& [name, value] : inputs) {
    const absl::StatusOr<TensorId> id = rows.resolver.find_tensor(name);
    if (!id.ok() || tensors[*id].origin != TensorOrigin::kGraphInput || !value.holds_numbers())
      return 0;
    shapes.push_back({*id, value.shape});
  }
  const absl::StatusOr<ResolvedPlan> whole = rows.resolver.resolve_inputs(shapes);
  const auto* first = std::ranges::find(inputs, rows.inputs.front(), &NamedValue::name);
  if (!whole.ok() || first == inputs.end() || first->value.shape[0] < 2) return 0;
  const bool is_cuda = session::device_for(model_.settings().options.session).is_cuda();
  const Bytes wanted = std::max(is_cuda ? kLeastBytesOnCuda : kLeastBytesOnCpu,
                                model_.files().bytes() / kWeightsForEachByte);
  if (whole->arena_bytes() <= wanted) return 0;
  return std::max<std::int64_t>(wanted / (whole->arena_bytes() / first->value.shape[0]), 1);
}

Interim::Outputs Interim::run_in(const ArenaSet& pool, Open& opened,
                                 absl::Span<const NamedValue> inputs, const RunOptions& options) {
  const WaitLimit limit{options.deadline, options.stop};
  std::unique_lock<std::timed_mutex> stream_lock;
  if (pool.device().is_cuda()) {
    MEMPLAN_ASSIGN_OR_RETURN(stream_lock, session::lock_within(opened.stream_mutex, limit));
  }
  std::unique_lock lock(session::process_locks().serving);
  const std::shared_ptr<const Rows> rows = rows_;
  lock.unlock();
  model_.has_drawn = true;
  const session::RunInProgress in_progress;
  Outputs outputs = run_on_host(
      opened.session->stock().provider().stream, inputs, options,
      [&](absl::Span<const NamedValue> on_host) {
        // Parts would need memory of their own for a cache that the caller updates in place.
        const auto is_updated = [&](const NamedValue& input) {
          return std::ranges::count(options.output_buffers, input.value.data, &NamedTensor::data) >
                 0;
        };
        const std::int64_t at_once = rows != nullptr && std::ranges::none_of(on_host, is_updated)
                                         ? rows_at_once(*rows, on_host)
                                         : 0;
        if (at_once == 0)
          return opened.session->run(on_host, options.outputs, options.output_buffers, pool, limit);
        return run_by_rows(on_host, rows->inputs, at_once, pool,
                           [&](absl::Span<const NamedValue> part) {
                             return opened.session->run(part, options.outputs, {}, pool, limit);
                           });
      });
  ledger_->note_working_bytes(pool.stats().fallback_peak_bytes);
  return outputs;
}

Interim::Outputs Interim::run(Open& opened, absl::Span<const NamedValue> inputs,
                              const RunOptions& options, bool may_overdraw) {
  Outputs outputs =
      opened.admission.run({options.deadline, options.stop},
                           may_overdraw && options.may_exceed_budget, [&]() -> Outputs {
                             MEMPLAN_ASSIGN_OR_RETURN(const session::WeightSet::Pin resident,
                                                      opened.session->weights().pin());
                             return run_in(opened.pool, opened, inputs, options);
                           });
  if (outputs.ok()) closes_at_ = Clock::time_point::max();
  return outputs;
}

Interim::Outputs Interim::run_within(Bytes most_bytes, Open& opened,
                                     absl::Span<const NamedValue> inputs, const RunOptions& options,
                                     Bytes& bytes) {
  MEMPLAN_ASSIGN_OR_RETURN(
      const ArenaSet pool,
      ArenaSet::create({}, {.device = opened.pool.device(), .budget = MemoryBudget(most_bytes)}));
  Outputs outputs = run_in(pool, opened, inputs, options);
  bytes = pool.stats().fallback_peak_bytes;
  return outputs;
}

}  // namespace memplan::serving
