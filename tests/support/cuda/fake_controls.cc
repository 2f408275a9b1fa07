// How tests, and the stand-in's libraries, look at the device and make it misbehave.

#include <cstring>

#include "tests/support/cuda/fake_cudart.h"
#include "tests/support/cuda/fake_world.h"

namespace memplan::fake {

using namespace inner;

std::int64_t calls() {
  const std::scoped_lock lock(world().mutex);
  std::int64_t total = 0;
  for (const auto& [name, count] : world().calls) total += count;
  return total;
}

std::int64_t calls(const std::string& function) {
  const std::scoped_lock lock(world().mutex);
  return world().calls[function];
}

std::int64_t live_bytes() {
  const std::scoped_lock lock(world().mutex);
  return world().live_bytes;
}

int device_of(const void* pointer) {
  const std::scoped_lock lock(world().mutex);
  const auto above = world().regions.upper_bound(static_cast<const std::uint8_t*>(pointer));
  if (above == world().regions.begin()) return -1;
  const auto& [start, region] = *std::prev(above);
  return pointer < start + region.bytes.size() ? region.device : -1;
}

bool has_context(int device) {
  const std::scoped_lock lock(world().mutex);
  return world().contexts.contains(device);
}

void fail_call(std::int64_t n, cudaError_t error, const std::string& function) {
  const std::scoped_lock lock(world().mutex);
  world().countdown = n;
  world().injected = error;
  world().failing_function = function;
  world().sticky = cudaSuccess;
}

void set_capacity(std::int64_t bytes) { world().capacity = bytes; }
void set_device_count(int count) { world().device_count = count; }
void set_has_virtual_memory(bool has) { world().has_virtual_memory = has; }
void shut_down() { world().is_shut_down = true; }

cudaStream_t create_stream() {
  const std::scoped_lock lock(world().mutex);
  return &world().streams.emplace_back(
      CUstream_st{.id = world().next_id++, .device = current_device});
}

void recreate_stream(cudaStream_t stream) {
  CUstream_st& old = world().streams.emplace_back(*stream);
  for (CUevent_st& event : world().events)
    event.stream = event.stream == stream ? &old : event.stream;
  *stream = {world().next_id++};
}

void queue_write(cudaStream_t stream, void* pointer, std::uint8_t value, std::int64_t bytes) {
  const std::scoped_lock lock(world().mutex);
  enqueue(stream, [=] {
    if (std::uint8_t* target = contents(pointer, bytes)) std::memset(target, value, bytes);
  });
}

std::uint8_t peek(const void* pointer) {
  const std::scoped_lock lock(world().mutex);
  const std::uint8_t* byte = contents(pointer, 1);
  return byte != nullptr ? *byte : 0;
}

void begin_capture(cudaStream_t stream) { stream->capture = new CUgraph_st{world().next_id++}; }

cudaGraph_t end_capture(cudaStream_t stream) {
  cudaGraph_t graph = std::exchange(stream->capture, nullptr);
  if (graph->is_valid) return graph;
  destroy(graph);
  return nullptr;
}

void launch(cudaGraph_t graph) {
  for (const auto& work : graph->work) work();
}

void destroy(cudaGraph_t graph) {
  for (cudaUserObject_t object : graph->objects) cudaUserObjectRelease(object, 1);
  delete graph;
}

void queue(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock lock(world().mutex);
  enqueue(stream, std::move(work));
}

std::uint8_t* bytes_at(const void* pointer, std::size_t count) {
  const std::scoped_lock lock(world().mutex);
  return contents(pointer, count);
}

unsigned long long allocation_at(const void* pointer) {
  const std::scoped_lock lock(world().mutex);
  if (device_of(pointer) < 0) return 0;
  return std::prev(world().regions.upper_bound(static_cast<const std::uint8_t*>(pointer)))
      ->second.id;
}

int device_of_stream(cudaStream_t stream) {
  const std::scoped_lock lock(world().mutex);
  return &resolve(stream) == &world().streams.front() ? current_device : stream->device;
}

bool has_unordered_work() {
  const std::scoped_lock lock(world().mutex);
  return std::any_of(world().streams.begin() + 1, world().streams.end(),
                     [](const CUstream_st& own) { return !own.queue.empty(); });
}

void note_call(const std::string& name) {
  const std::scoped_lock lock(world().mutex);
  ++world().calls[name];
}

void note_violation(std::string what) {
  const std::scoped_lock lock(world().mutex);
  world().violations.push_back(std::move(what));
}

void finish_work_when_polled() { world().finishes_when_polled = true; }

void reset() {
  world().calls.clear();
  world().contexts.clear();
  world().violations.clear();
  current_device = 0;
  fail_call(0, cudaSuccess);
  set_capacity(INT64_MAX);
  set_device_count(2);
  set_has_virtual_memory(true);
}

void finish_all_work() {
  const std::scoped_lock lock(world().mutex);
  run_all();
}

std::vector<std::string> take_violations() {
  const std::scoped_lock lock(world().mutex);
  return std::exchange(world().violations, {});
}

}  // namespace memplan::fake
