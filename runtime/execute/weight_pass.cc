// One schedule serves both ways in which a kernel gets a weight.
//
//                  A weight that is fed             A weight that ONNX Runtime has mapped
//   fetch step     is copied on the second stream   is read ahead from its file
//   first reader   is waited for by the kernels     has its pages mapped
//   last reader    leaves its place to the next     has them let go
//
// A resident weight goes through the first two only in a run that wakes it.
//
// Copying to a GPU keeps this thread busy, and it is also the one that queues the kernels. So a
// copy is put off until a kernel that reads a weight has just been queued, and can run meanwhile.
#include "runtime/execute/weight_pass.h"

#include "schema/base/errors.h"

namespace memplan::session {

bool is_waking(const Program& program, const ProfileProgram& own) {
  if (own.weights.resident.empty()) return false;
  const std::int64_t generation = program.weights().generation();
  return generation != *own.woken_for && !program.weights().was_woken_for(generation);
}

WeightPass::WeightPass(const RunTensors& tensors)
    : tensors_(tensors),
      steps_(tensors.steps().weights),
      set_(tensors.program().weights()),
      kernels_(tensors.program().provider().stream) {}

// The lease and the pool go back on the kernels' stream, also after a failure.
WeightPass::~WeightPass() {
  if (!has_work_) return;
  for (const Flight& flight : flights_) let_go(*flight.use);
  if (!kernels_.follow(set_.uploads().handle()).ok()) set_.uploads().synchronize().IgnoreError();
}

std::byte* WeightPass::address_of(const WeightUse& use) const {
  return use.streamed != nullptr ? tensors_.window().data() + use.streamed->offset
                                 : set_.address_of(use.index);
}

TensorView WeightPass::view_of(TensorId id, void* data) const {
  const TensorSlot& slot = tensors_.steps().profile->tensors[id];
  return {slot.dtype, *slot.shape, static_cast<std::byte*>(data), kernels_.device().is_cuda()};
}

absl::Status WeightPass::start(Feed feed) {
  MEMPLAN_ASSIGN_OR_RETURN(pin_, set_.pin());
  is_waking_ = is_waking(tensors_.program(), tensors_.steps());
  has_work_ = is_waking_ || !steps_.in_window.empty() || !steps_.gathered.empty();
  if (tensors_.steps().interface.fed_weights.empty() && !has_work_) return absl::OkStatus();
  for (const auto* uses : {&steps_.resident, &steps_.in_window}) {
    for (const WeightUse& use : *uses) {
      if (use.is_fed && !is_replaced(use.tensor))
        MEMPLAN_RETURN_IF_ERROR(feed(tensors_.steps().schema->tensors[use.tensor].name,
                                     view_of(use.tensor, address_of(use))));
    }
  }
  MEMPLAN_RETURN_IF_ERROR(feed_rows(feed));
  return before(0);
}

absl::Status WeightPass::feed_rows(Feed feed) {
  for (const WeightUse& table : steps_.gathered) {
    if (table.is_fed) continue;
    flights_.push_back({&table, {}, DeviceEvent(), /*has_arrived=*/true});
    MEMPLAN_RETURN_IF_ERROR(map_rows(tensors_, table));
  }
  for (const FedLookup& lookup : tensors_.steps().interface.lookups) {
    GatheredRows& rows = rows_.emplace_back();
    MEMPLAN_RETURN_IF_ERROR(gather_rows(tensors_, lookup, rows));
    fetched_bytes += rows.bytes;
    for (std::size_t i = 0; i < lookup.tables.size(); ++i) {
      const TensorId id = lookup.tables[i];
      if (is_replaced(id)) continue;
      MEMPLAN_RETURN_IF_ERROR(
          feed(tensors_.steps().schema->tensors[id].name, view_of(id, rows.tables[i].data())));
    }
    MEMPLAN_RETURN_IF_ERROR(feed(lookup.indices.name,
                                 {rows.indices.dtype(), rows.indices.shape(),
                                  rows.indices.data_as<std::byte>(), kernels_.device().is_cuda()}));
  }
  return rows_.empty() ? absl::OkStatus() : kernels_.follow(set_.uploads().handle());
}

void WeightPass::take_off(const std::vector<WeightUse>& uses, std::size_t& next, std::size_t step) {
  for (; next < uses.size() && uses[next].fetch_step <= step; ++next) {
    const WeightUse& use = uses[next];
    flights_.push_back(
        {&use, use.is_fed && use.streamed != nullptr ? kernels_.mark() : DeviceEvent()});
  }
}

absl::Status WeightPass::fetch(Flight& flight) {
  const WeightUse& use = *flight.use;
  const StoredWeight& stored = set_.stored(use.index);
  if (use.is_fed && use.streamed == nullptr) {
    MEMPLAN_ASSIGN_OR_RETURN(flight.arrival, set_.fetch(use.index, fetched_bytes));
    return absl::OkStatus();
  }
  fetched_bytes += stored.bytes;
  for (const FileMapping& pages : use.pages) stored.file->read_ahead(pages);
  if (use.is_fed) {
    MEMPLAN_RETURN_IF_ERROR(set_.uploads().wait_for(flight.place_is_free));
    // A GPU's limit leaves the host's pages alone, and the next run needs them again.
    MEMPLAN_RETURN_IF_ERROR(stored.upload(address_of(use), set_.uploads(),
                                          /*keeps_pages=*/kernels_.device().is_cuda()));
  }
  flight.arrival = set_.uploads().mark();
  return absl::OkStatus();
}

absl::Status WeightPass::await(Flight& flight) const {
  flight.has_arrived = true;
  if (flight.use->streamed != nullptr) std::ranges::for_each(flight.use->pages, map_pages_now);
  return kernels_.wait_for(*flight.arrival);
}

void WeightPass::let_go(const WeightUse& use) const {
  if (use.streamed == nullptr) return;
  for (const FileMapping& pages : use.pages) set_.stored(use.index).file->let_go(pages);
}

absl::Status WeightPass::advance(std::size_t step) {
  std::erase_if(flights_, [&](const Flight& flight) {
    const bool is_over =
        flight.has_arrived && (flight.use->streamed == nullptr || flight.use->reads.last < step);
    if (is_over) let_go(*flight.use);
    return is_over;
  });
  if (is_waking_) take_off(steps_.resident, next_resident_, step);
  take_off(steps_.in_window, next_in_window_, step);
  const bool has_cover = step > 0 && steps_.reads_a_weight[step - 1];
  for (Flight& flight : flights_) {
    const WeightUse& use = *flight.use;
    const bool is_needed = use.reads.first <= step;
    if (!flight.arrival && (is_needed || !use.is_fed || (has_cover && use.fetch_step < step)))
      MEMPLAN_RETURN_IF_ERROR(fetch(flight));
  }
  for (Flight& flight : flights_) {
    if (!flight.has_arrived && flight.use->reads.first <= step)
      MEMPLAN_RETURN_IF_ERROR(await(flight));
  }
  return absl::OkStatus();
}

// A run may have no kernel to call.
void WeightPass::note_success() const {
  if (is_waking_ && next_resident_ == steps_.resident.size() &&
      std::ranges::all_of(flights_, &Flight::has_arrived))
    *tensors_.steps().woken_for = set_.generation();
}

}  // namespace memplan::session
