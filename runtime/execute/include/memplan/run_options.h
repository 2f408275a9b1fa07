#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <memplan/state.h>

namespace memplan {

struct RunOptions {
  std::vector<std::string> outputs;  // By default all, but for those that `state` keeps.
  std::optional<State> state;        // Then the inputs leave the state's out.
  // These end the wait for room in an arena, and the run before its next kernel.
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
  std::stop_token stop = {};
  // On CUDA, the run comes after the work now on this stream, and later work there comes after the
  // run. Device inputs must stay as they are until then. Without a stream, the run follows the
  // default stream, and has ended when the call returns.
  std::optional<Stream> stream = std::nullopt;
  // By default outputs are on the GPU if any input is.
  std::optional<bool> outputs_on_device = std::nullopt;
  // Memory of the caller's that outputs may be written to, by name. One is passed over if its type,
  // shape or device is not the output's, or if it overlaps an input, so compare the result's
  // data(). But a cache of GroupQueryAttention or TensorScatter may be updated in its own input.
  std::vector<NamedTensor> output_buffers = {};
  // For a caller that must know an output's shape first. It is asked for those without a buffer,
  // perhaps more than once or not at all. It gives null, or memory that overlaps no input.
  std::function<void*(const std::string& name, DatumType dtype, ShapeView shape)> place_output =
      nullptr;
  // If not, a request that does not fit MEMPLAN_MEMORY even alone fails, and can be cut up.
  bool may_exceed_budget = true;
  // With a state: outputs that have an axis of the new tokens keep only the last so many.
  std::optional<std::int64_t> last_tokens = std::nullopt;
};

struct SessionStats {
  std::int64_t runs = 0;
  std::int64_t kernel_calls = 0;
  // What kernels allocated: scratch that fitted in dead bytes of the arena, and all else.
  std::int64_t allocations_in_arena = 0;
  std::int64_t allocations_in_pool = 0;
  // Tensors that have a slot but come from the pool, in the profile that has most of them.
  std::int64_t unbound_tensors = 0;
  std::int64_t graph_replays = 0;
  Bytes fetched_weight_bytes = 0;  // That runs have streamed, or fetched when they woke.
};

}  // namespace memplan
