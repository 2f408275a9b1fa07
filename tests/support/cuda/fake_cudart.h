#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <cuda_runtime_api.h>

// A stand-in for the CUDA runtime, linked in place of it. Its pointers fault if the host touches
// them, it has two devices, and a stream's work runs only when something waits for it.
namespace memplan::fake {

std::int64_t calls();
std::int64_t calls(const std::string& function);
std::int64_t live_bytes();
int device_of(const void* pointer);
// Since the test began. As in CUDA 12 and later, cudaSetDevice makes one.
bool has_context(int device);

// The n-th call from now, counting from 1, fails. Sticky errors stay.
void fail_call(std::int64_t n, cudaError_t error, const std::string& function = "");
void set_capacity(std::int64_t bytes);
void set_device_count(int count);
void set_has_virtual_memory(bool has);

cudaStream_t create_stream();
// The handle stays, as when CUDA reuses it, but names a new stream.
void recreate_stream(cudaStream_t stream);
void queue_write(cudaStream_t stream, void* pointer, std::uint8_t value, std::int64_t bytes);
// Waits for no stream.
std::uint8_t peek(const void* pointer);

void begin_capture(cudaStream_t stream);
// Null if something invalidated the capture.
cudaGraph_t end_capture(cudaStream_t stream);
void launch(cudaGraph_t graph);
void destroy(cudaGraph_t graph);

// From now on, any call ends the process.
void shut_down();

// For the libraries that stand on the runtime. Work reaches device memory through bytes_at(), which
// gives null, and notes a violation, unless all of those bytes are allocated.
void queue(cudaStream_t stream, std::function<void()> work);
std::uint8_t* bytes_at(const void* pointer, std::size_t count);
unsigned long long allocation_at(const void* pointer);  // Not that of an earlier one there.
int device_of_stream(cudaStream_t stream);
bool has_unordered_work();  // Whether any is queued that the default stream would not wait for.
void note_call(const std::string& name);
void note_violation(std::string what);
void finish_work_when_polled();

void reset();
void finish_all_work();
// The rules of CUDA's that have been broken since the last call.
std::vector<std::string> take_violations();

}  // namespace memplan::fake
