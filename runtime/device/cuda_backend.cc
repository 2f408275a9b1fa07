#include <atomic>
#include <map>
#include <mutex>

#include "runtime/device/backend.h"
#include "runtime/device/cuda_address_range.h"
#include "runtime/device/cuda_calls.h"
#include "runtime/device/cuda_graph.h"
#include "runtime/device/cuda_staging.h"
#include "schema/base/errors.h"

namespace memplan::internal {
namespace {

// Events are reused, since creating one costs more than recording it.
class EventPool {
 public:
  absl::StatusOr<cudaEvent_t> take() {
    {
      const std::scoped_lock lock(mutex_);
      if (!idle_.empty()) {
        cudaEvent_t event = idle_.back();
        idle_.pop_back();
        return event;
      }
    }
    cudaEvent_t event = nullptr;
    MEMPLAN_RETURN_IF_ERROR(cuda_status(
        cudart().cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate"));
    return event;
  }

  void give_back(cudaEvent_t event) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(event);
  }

 private:
  std::mutex mutex_;
  std::vector<cudaEvent_t> idle_;
};

class EventFence final : public Fence {
 public:
  EventFence(int ordinal, cudaEvent_t event, EventPool& pool)
      : ordinal_(ordinal), event_(event), pool_(pool) {}
  ~EventFence() override { pool_.give_back(event_); }

  bool has_passed() override { return check(cudart().cudaEventQuery); }
  bool wait() override { return check(cudart().cudaEventSynchronize); }
  absl::Status hold_up(Stream stream) override {
    return cuda_call(ordinal_, "cudaStreamWaitEvent", cudart().cudaStreamWaitEvent, stream, event_,
                     0U);
  }

 private:
  bool check(cudaError_t (*call)(cudaEvent_t)) {
    if (has_passed_) return true;
    const CudaScope scope(ordinal_);
    const cudaError_t result = scope.status().ok() ? call(event_) : cudaErrorNotReady;
    if (result == cudaErrorNotReady || !cuda_status(result, "cudaEventQuery").ok()) return false;
    has_passed_ = true;
    return true;
  }

  int ordinal_;
  cudaEvent_t event_;
  EventPool& pool_;
  std::atomic<bool> has_passed_ = false;
};

// The last resort, for work that could not be marked with an event. It fails, and spoils the
// capture, while any stream is capturing. cudaFree would spare that, but is not promised to wait.
class DeviceFence final : public Fence {
 public:
  explicit DeviceFence(int ordinal) : ordinal_(ordinal) {}

  bool has_passed() override { return has_passed_; }
  bool needs_wait() const override { return true; }
  bool wait() override {
    if (!has_passed_ &&
        cuda_call(ordinal_, "cudaDeviceSynchronize", cudart().cudaDeviceSynchronize).ok())
      has_passed_ = true;
    return has_passed_;
  }

 private:
  int ordinal_;
  std::atomic<bool> has_passed_ = false;
};

// Passes when CUDA drops a user object that the graph, and every instance of it, holds.
class GraphFence final : public Fence {
 public:
  // If the object cannot be attached, the fence never passes: memory is lost, but not corrupted.
  static std::shared_ptr<GraphFence> attach(cudaGraph_t graph) {
    auto fence = std::make_shared<GraphFence>();
    auto held = std::make_unique<std::shared_ptr<GraphFence>>(fence);
    const auto on_destroy = [](void* pointer) {
      const std::unique_ptr<std::shared_ptr<GraphFence>> owner(
          static_cast<std::shared_ptr<GraphFence>*>(pointer));
      (*owner)->is_dropped_ = true;
    };
    cudaUserObject_t object = nullptr;
    if (!cuda_status(cudart().cudaUserObjectCreate(&object, held.get(), on_destroy, 1,
                                                   cudaUserObjectNoDestructorSync),
                     "cudaUserObjectCreate")
             .ok())
      return fence;
    static_cast<void>(held.release());  // NOLINT(bugprone-unused-return-value): CUDA owns it now.
    fence->is_attached_ =
        cuda_status(cudart().cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove),
                    "cudaGraphRetainUserObject")
            .ok();
    if (!fence->is_attached_)
      cuda_status(cudart().cudaUserObjectRelease(object, 1), "cudaUserObjectRelease").IgnoreError();
    return fence;
  }

  bool has_passed() override { return is_attached_ && is_dropped_; }
  bool wait() override { return has_passed(); }

 private:
  std::atomic<bool> is_attached_ = false;
  std::atomic<bool> is_dropped_ = false;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal) : Backend(/*is_cuda=*/true, ordinal) {}

  absl::StatusOr<void*> allocate(Bytes bytes) override {
    void* pointer = nullptr;
    MEMPLAN_RETURN_IF_ERROR(
        cuda_call(ordinal(), "cudaMalloc", cudart().cudaMalloc, &pointer, bytes));
    std::call_once(has_context_, watch_for_exit);
    return pointer;
  }

  // The pointer names its device, so this goes ahead even if the scope could not be entered.
  void release(void* pointer, Bytes /*bytes*/) override {
    const CudaScope scope(ordinal());
    if (cuda_is_usable()) cuda_status(cudart().cudaFree(pointer), "cudaFree").IgnoreError();
  }

  std::unique_ptr<AddressRange> reserve(Bytes bytes) override {
    std::unique_ptr<AddressRange> range = reserve_cuda_addresses(ordinal(), bytes);
    if (range != nullptr) std::call_once(has_context_, watch_for_exit);
    return range;
  }

  absl::StatusOr<MemoryKind> kind_of(const void* pointer) override {
    return cuda_memory_kind(ordinal(), pointer);
  }

  absl::Status fill(void* pointer, std::uint8_t value, Bytes bytes, Stream stream) override {
    return cuda_call(ordinal(), "cudaMemsetAsync", cudart().cudaMemsetAsync, pointer, value, bytes,
                     stream);
  }

  absl::Status copy_rows(std::byte* to, Bytes to_stride, const std::byte* from, StridedRows rows,
                         Stream stream) override {
    return cuda_call(ordinal(), "cudaMemcpy2DAsync", cudart().cudaMemcpy2DAsync, to, to_stride,
                     from, rows.stride, rows.bytes, rows.count, cudaMemcpyDeviceToDevice, stream);
  }

  // CUDA has taken pageable bytes by the time that it returns, but reads pinned ones later.
  absl::Status copy(void* to, const void* from, Bytes bytes, Stream stream) override {
    MEMPLAN_ASSIGN_OR_RETURN(const MemoryKind source, kind_of(from));
    MEMPLAN_ASSIGN_OR_RETURN(const MemoryKind target, kind_of(to));
    MEMPLAN_RETURN_IF_ERROR(cuda_call(ordinal(), "cudaMemcpyAsync", cudart().cudaMemcpyAsync, to,
                                      from, bytes, cudaMemcpyDefault, stream));
    const bool must_wait = target != MemoryKind::kDevice || source == MemoryKind::kPinned;
    return must_wait ? synchronize(stream) : absl::OkStatus();
  }

  absl::Status upload(std::byte* to, const std::byte* from, Bytes bytes, Stream stream) override {
    return staging_.upload(to, from, bytes, stream);
  }

  absl::StatusOr<std::shared_ptr<CUstream_st>> create_stream() override {
    Stream stream = nullptr;
    MEMPLAN_RETURN_IF_ERROR(cuda_call(ordinal(), "cudaStreamCreate",
                                      cudart().cudaStreamCreateWithFlags, &stream,
                                      cudaStreamNonBlocking));
    return std::shared_ptr<CUstream_st>(stream, [this](Stream own) {
      cuda_call(ordinal(), "cudaStreamDestroy", cudart().cudaStreamDestroy, own).IgnoreError();
    });
  }

  absl::Status synchronize(Stream stream) override {
    return cuda_call(ordinal(), "cudaStreamSynchronize", cudart().cudaStreamSynchronize, stream);
  }

  absl::StatusOr<bool> is_idle(Stream stream) override {
    const CudaScope scope(ordinal());
    MEMPLAN_RETURN_IF_ERROR(scope.status());
    const cudaError_t result = cudart().cudaStreamQuery(stream);
    if (result == cudaErrorNotReady) return false;
    MEMPLAN_RETURN_IF_ERROR(cuda_status(result, "cudaStreamQuery"));
    return true;
  }

  absl::StatusOr<std::shared_ptr<CapturedGraph>> capture(
      Stream stream, absl::FunctionRef<absl::Status()> queue_work) override {
    return capture_cuda_graph(ordinal(), stream, queue_work);
  }

  absl::StatusOr<StreamId> identify(Stream stream) override {
    const CudaScope scope(ordinal());
    MEMPLAN_RETURN_IF_ERROR(scope.status());
    MEMPLAN_ASSIGN_OR_RETURN(const StreamState state, inspect(stream));
    return state.id;
  }

  StreamMark mark(Stream stream, StreamId expected) override {
    const CudaScope scope(ordinal());
    absl::StatusOr<StreamMark> mark =
        scope.status().ok() ? record(stream, expected) : scope.status();
    return mark.ok() ? *std::move(mark)
                     : StreamMark{std::nullopt, std::make_shared<DeviceFence>(ordinal())};
  }

  absl::Status order_after(Stream later, Stream earlier) override {
    MEMPLAN_ASSIGN_OR_RETURN(const StreamId id, identify(earlier));
    if (!id) return refused("the stream is capturing, so no other can wait for it");
    const CudaScope scope(ordinal());
    MEMPLAN_ASSIGN_OR_RETURN(cudaEvent_t event, events_.take());
    const EventFence owner(ordinal(), event, events_);
    MEMPLAN_RETURN_IF_ERROR(
        cuda_status(cudart().cudaEventRecord(event, earlier), "cudaEventRecord"));
    return cuda_status(cudart().cudaStreamWaitEvent(later, event, 0), "cudaStreamWaitEvent");
  }

  absl::Status wait_for_device() override {
    return DeviceFence(ordinal()).wait()
               ? absl::OkStatus()
               : absl::UnavailableError("the device cannot be waited for");
  }

  absl::Status while_current(absl::FunctionRef<absl::Status()> work) override {
    const CurrentDevice current(ordinal());
    return current.status().ok() ? work() : current.status();
  }

 private:
  struct StreamState {
    StreamId id;
    unsigned long long capture = 0;
    cudaGraph_t graph = nullptr;
  };

  // Asking a capturing stream for its id would invalidate the capture.
  static absl::StatusOr<StreamState> inspect(Stream stream) {
    StreamState state;
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    MEMPLAN_RETURN_IF_ERROR(
        cuda_status(cudart().cudaStreamGetCaptureInfo(stream, &status, &state.capture, &state.graph,
                                                      nullptr, nullptr, nullptr),
                    "cudaStreamGetCaptureInfo"));
    if (status == cudaStreamCaptureStatusInvalidated)
      return refused("the stream's graph capture has been invalidated");
    if (status == cudaStreamCaptureStatusActive) return state;
    unsigned long long id = 0;
    MEMPLAN_RETURN_IF_ERROR(cuda_status(cudart().cudaStreamGetId(stream, &id), "cudaStreamGetId"));
    state.id = id;
    return state;
  }

  absl::StatusOr<StreamMark> record(Stream stream, StreamId expected) {
    MEMPLAN_ASSIGN_OR_RETURN(const StreamState state, inspect(stream));
    if (!state.id) return StreamMark{std::nullopt, fence_of_capture(state)};
    if (expected && expected != state.id) return refused("the handle now names another stream");
    MEMPLAN_ASSIGN_OR_RETURN(cudaEvent_t event, events_.take());
    auto fence = std::make_shared<EventFence>(ordinal(), event, events_);
    MEMPLAN_RETURN_IF_ERROR(
        cuda_status(cudart().cudaEventRecord(event, stream), "cudaEventRecord"));
    return StreamMark{state.id, std::move(fence)};
  }

  std::shared_ptr<Fence> fence_of_capture(const StreamState& state) {
    const std::scoped_lock lock(captures_mutex_);
    std::erase_if(captures_, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<Fence> fence = captures_[state.capture].lock();
    if (fence == nullptr) {
      fence = GraphFence::attach(state.graph);
      captures_[state.capture] = fence;
    }
    return fence;
  }

  std::once_flag has_context_;
  EventPool events_;
  CudaStaging staging_{*this};
  std::mutex captures_mutex_;
  std::map<unsigned long long, std::weak_ptr<Fence>> captures_;
};

absl::StatusOr<Device> open_device(std::optional<int> ordinal) {
  if (!cuda_is_usable()) return absl::UnavailableError("the process is exiting");
  choose_cudart();
  int count = 0;
  const absl::Status counted =
      cuda_status(cudart().cudaGetDeviceCount(&count), "cudaGetDeviceCount");
  if (!counted.ok() || count == 0) {
    return absl::UnavailableError(
        absl::StrCat("there is no usable CUDA device", counted.ok() ? "" : ": ", counted.message(),
                     R"(; to use host memory, ask for Device::host() or the device "cpu")"));
  }
  int chosen = ordinal.value_or(0);
  if (!ordinal)
    MEMPLAN_RETURN_IF_ERROR(cuda_status(cudart().cudaGetDevice(&chosen), "cudaGetDevice"));
  if (chosen < 0 || chosen >= count)
    return invalid("there is no CUDA device ", chosen, "; this machine has ", count);

  static auto* const mutex = new std::mutex();
  static auto* const backends = new std::map<int, CudaBackend>();
  const std::scoped_lock lock(*mutex);
  if (backends->empty()) watch_for_exit();
  return Device(&backends->try_emplace(chosen, chosen).first->second);
}

}  // namespace
}  // namespace memplan::internal

absl::StatusOr<memplan::Device> memplan::Device::cuda(std::optional<int> ordinal) {
  return without_exceptions([&] { return internal::open_device(ordinal); });
}
