#pragma once

#include <atomic>
#include <map>
#include <string>
#include <vector>

#include <absl/container/flat_hash_set.h>
#include <onnx/onnx_pb.h>

#include <memplan/device_stream.h>

#include "runtime/ort/kernel_allocator.h"
#include "runtime/ort/provider.h"
#include "runtime/ort/rowwise_operator.h"
#include "runtime/ort/step_marker.h"
#include "runtime/weights/weight_file.h"

namespace memplan::session {

// The contents of an initializer that a graph only declares.
struct Weight {
  std::string name;
  const OrtValue* value = nullptr;   // If set, it is on the host, and the session copies it.
  const OrtValue* shared = nullptr;  // If set, the session keeps using this one.
};

// An ONNX Runtime session that runs a graph as it stands, and allocates with memplan.
class PlainSession {
 public:
  struct Options {
    absl::Span<const Weight> weights;
    OrtPrepackedWeightsContainer* prepacked = nullptr;  // For those that are shared.
    // Gets the graph as ONNX Runtime will run it, in its order and with the nodes that it added.
    onnx::ModelProto* final_model = nullptr;
    bool is_fused = false;            // Only to see what ONNX Runtime makes of it.
    std::string weights_folder = {};  // What the locations of external data start from.
    // One there that ONNX Runtime maps by itself.
    std::shared_ptr<WeightFile> weight_file = nullptr;
  };
  static absl::StatusOr<std::unique_ptr<PlainSession>> open(const Provider& provider,
                                                            const onnx::ModelProto& model,
                                                            const Options& options);

  PlainSession(const PlainSession&) = delete;
  PlainSession& operator=(const PlainSession&) = delete;
  ~PlainSession();

  // An output that is null is allocated by ONNX Runtime, on the host, and is the caller's.
  absl::Status run(const OrtRunOptions* options, absl::Span<const char* const> input_names,
                   const OrtValue* const* inputs, absl::Span<const char* const> output_names,
                   OrtValue** outputs) const;

  // Has one of the threads that help its kernels call `job`, once that has nothing else to do.
  absl::Status run_later(std::function<void()> job) const;

  // Whether kernels read that input, or write that output, in the memory of the provider's device.
  bool is_on_device(const std::string& name) const { return !elsewhere_.contains(name); }
  const OrtMemoryInfo* device_memory() const { return allocator_->memory(); }
  // Where ONNX Runtime has mapped those bytes of `Options::weight_file`.
  std::vector<FileMapping> pages_of(FileRange range) const {
    return weight_file_->pages_of(this, range);
  }
  const MarkerOperator& markers() const { return *markers_; }

 private:
  PlainSession(const OrtLibrary& ort, const Device& device) : ort_(ort), device_(device) {}
  absl::StatusOr<Owned<OrtSessionOptions>> options_for(const Provider& provider,
                                                       bool is_fused) const;
  absl::Status add_weights(OrtSessionOptions* options, absl::Span<const Weight> weights) const;
  absl::Status find_placements(bool of_inputs);

  const OrtLibrary& ort_;
  const Device device_;
  KernelAllocator* allocator_ = nullptr;
  std::unique_ptr<MarkerOperator> markers_;
  RowwiseOperators rowwise_;
  std::shared_ptr<WeightFile> weight_file_;
  mutable std::atomic<int> jobs_ = 0;  // That have yet to start.
  Owned<OrtSession> session_;
  absl::flat_hash_set<std::string> elsewhere_;
};

}  // namespace memplan::session
