// A request goes to the first open plan that accepts it. If none does, one thread at a time opens
// the cache's other folders.
//
// A child of a fork opens the folders again, so that its sessions have threads. If it cannot, it
// goes on with its parent's sessions, as it would with stock ones.
#include "runtime/serving/plans.h"

#include "runtime/serving/cache/compiled_folders.h"
#include "runtime/session/lock_within.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan::serving {
namespace {

constexpr int kMostTriesToOpen = 5;  // Beside others that write to the entry.

}  // namespace

Plans::Plans(const CachedModel& model, std::shared_ptr<session::Ledger> ledger)
    : model_(model), ledger_(std::move(ledger)), given_name_(given_name(model.settings())) {}

Plans::OpenList Plans::open_list() {
  const pid_t process = getpid();
  std::unique_lock lock(session::process_locks().serving);
  if (std::exchange(process_, process) == process) return open_;
  inherited_.insert(inherited_.end(), open_->begin(), open_->end());
  const OpenList empty = open_ = std::make_shared<std::vector<Open>>();
  lock.unlock();
  model_.files().hold_after_fork();
  return empty;
}

std::vector<session::Core> Plans::cores() {
  std::vector<session::Core> cores;
  for (const OpenList list = open_list(); const Open& plan : *list) cores.push_back(plan.core);
  return cores;
}

session::Core Plans::given() {
  const OpenList list = open_list();
  const auto found = std::ranges::find(*list, given_name_, &Open::name);
  return found != list->end() ? found->core : nullptr;
}

std::optional<Plans::Found> Plans::find(absl::Span<const NamedValue> inputs,
                                        const RunOptions& options, Fit fit) {
  for (const OpenList list = open_list(); const Open& plan : *list) {
    session::Room room = plan.core->room();
    if (fit == Fit::kWithAnyArena) room = {room.arena_bytes, OpenRanges{kMaxBytes}};
    if (auto choice = plan.core->choose(inputs, options, room); choice.ok())
      return Found{plan.core, *std::move(choice)};
  }
  return std::nullopt;
}

// Null if it is gone or damaged. It is then removed, so that it will be compiled again. Any other
// failure may be this process's own, and others may be serving from the folder.
absl::StatusOr<session::Core> Plans::open(const CacheEntry& entry, const std::string& name) {
  MEMPLAN_ASSIGN_OR_RETURN(const SessionOptions options, model_.session_options());
  absl::StatusOr<session::Core> opened;
  for (int tries = 0; tries < kMostTriesToOpen; ++tries) {
    const MoveWitness witness(entry.descriptor(), entry.path());
    opened = without_exceptions(
        [&] { return session::open_compiled(entry.path() / name, options, ledger_); });
    if (absl::Status unmoved = witness.check(); !unmoved.ok()) opened = std::move(unmoved);
    if (!absl::IsAborted(opened.status())) break;
  }
  if (opened.ok()) return opened;
  if (!entry.is_own()) return nullptr;
  const absl::Status manifest = load_manifest(entry.folder() / name).status();
  if (!absl::IsDataLoss(opened.status()) && !absl::IsNotFound(manifest) &&
      !absl::IsInvalidArgument(manifest))
    return opened;
  if (model_.may_store()) remove_folder(entry, name);
  return nullptr;
}

// One whose folder has been replaced is closed. On CUDA each holds an arena, and may have fused
// other weights, so only the latest stays beside that of the user's states.
void Plans::keep(const Open& plan) {
  const OpenList before = open_list();
  auto after = std::make_shared<std::vector<Open>>(1, plan);
  std::ranges::copy_if(*before, std::back_inserter(*after), [&](const Open& other) {
    std::error_code ignored;
    const bool is_replaced = other.entry != nullptr &&
                             !std::filesystem::exists(other.entry->folder() / other.name, ignored);
    return other.name == given_name_ || (!plan.core->arenas.device().is_cuda() && !is_replaced);
  });
  model_.has_drawn = true;
  const std::scoped_lock lock(session::process_locks().serving);
  open_ = std::move(after);
}

absl::StatusOr<bool> Plans::open_first(const std::string& prefix,
                                       absl::FunctionRef<bool(const Open&)> is_wanted,
                                       const WaitLimit& limit) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto turn, session::lock_within(turn_.get(), limit));
  const OpenList list = open_list();
  if (std::ranges::any_of(*list, is_wanted)) return true;
  for (const CacheEntry::Held& entry : model_.entries()) {
    for (const std::string& name : folder_names(*entry, prefix)) {
      if (std::ranges::count(*list, name, &Open::name) > 0) continue;
      Open plan{name, nullptr, entry->is_temporary() ? nullptr : entry};
      MEMPLAN_ASSIGN_OR_RETURN(plan.core, open(*entry, name));
      if (plan.core == nullptr || !is_wanted(plan)) continue;
      keep(plan);
      return true;
    }
  }
  const auto inherited = std::ranges::find_if(inherited_, is_wanted);
  if (inherited != inherited_.end()) keep(*inherited);
  return inherited != inherited_.end();
}

absl::StatusOr<bool> Plans::open_for(absl::Span<const NamedValue> inputs, const WaitLimit& limit) {
  // A child of a fork has yet to open that one again, and its name may have another prefix.
  if (model_.settings().has_given_sizes()) MEMPLAN_RETURN_IF_ERROR(open_given(limit).status());
  const auto takes_it = [&](const Open& plan) {
    return plan.core->choose(inputs, {}, plan.core->room()).ok();
  };
  return open_first(prefix_for(model_.settings()), takes_it, limit);
}

absl::StatusOr<bool> Plans::open_newest(const WaitLimit& limit) {
  return open_first(prefix_for(model_.settings()), [](const Open&) { return true; }, limit);
}

absl::StatusOr<bool> Plans::open_given(const WaitLimit& limit) {
  return open_first(given_name_, [&](const Open& plan) { return plan.name == given_name_; }, limit);
}

}  // namespace memplan::serving
