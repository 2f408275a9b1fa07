#pragma once

#include <list>

#include "runtime/execute/gathered_rows.h"

namespace memplan::session {

// Whether a run of that graph has to fetch its resident weights. It needs a pin.
bool is_waking(const Program& program, const ProfileProgram& own);

// Brings each weight to one run of a graph in time for its first reader.
class WeightPass {
 public:
  explicit WeightPass(const RunTensors& tensors);
  WeightPass(const WeightPass&) = delete;
  WeightPass& operator=(const WeightPass&) = delete;
  ~WeightPass();

  // Calls `feed` with each input of the graph that is a weight, or that stands for indices.
  using Feed = absl::FunctionRef<absl::Status(const std::string& name, const TensorView&)>;
  absl::Status start(Feed feed);
  // Once the steps before it have been queued.
  absl::Status before(std::size_t step) { return has_work_ ? advance(step) : absl::OkStatus(); }
  void note_success() const;

  Bytes fetched_bytes = 0;

 private:
  struct Flight {
    const WeightUse* use = nullptr;
    DeviceEvent place_is_free;
    std::optional<DeviceEvent> arrival = std::nullopt;
    bool has_arrived = false;
  };

  bool is_replaced(TensorId id) const { return tensors_.other_inputs().contains(id); }
  std::byte* address_of(const WeightUse& use) const;
  TensorView view_of(TensorId id, void* data) const;
  absl::Status feed_rows(Feed feed);
  absl::Status advance(std::size_t step);
  void take_off(const std::vector<WeightUse>& uses, std::size_t& next, std::size_t step);
  absl::Status fetch(Flight& flight);
  absl::Status await(Flight& flight) const;
  void let_go(const WeightUse& use) const;

  const RunTensors& tensors_;
  const WeightSteps& steps_;
  WeightSet& set_;
  const DeviceStream& kernels_;
  WeightSet::Pin pin_;
  bool is_waking_ = false;
  bool has_work_ = false;
  std::size_t next_resident_ = 0;
  std::size_t next_in_window_ = 0;
  std::list<Flight> flights_;
  std::list<GatheredRows> rows_;
};

}  // namespace memplan::session
