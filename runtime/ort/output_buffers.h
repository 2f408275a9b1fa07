#pragma once

#include <absl/functional/function_ref.h>
#include <onnx/onnx_pb.h>

#include <memplan/session_value.h>
#include <memplan/state.h>

namespace memplan::session {

// Which of a caller's buffers the kernels of one graph may write their outputs to.
class OutputBuffers {
 public:
  OutputBuffers() = default;
  // `is_in_place` tells whether the kernel gets that input and that output at the caller's
  // addresses.
  using IsInPlace = absl::FunctionRef<bool(const std::string&, const std::string&)>;
  OutputBuffers(const onnx::GraphProto& graph, IsInPlace is_in_place);

  // An output may be written before an input has last been read. So a buffer that overlaps an input
  // is left out, unless it is the very cache that a kernel updates. Without `outputs`, all are
  // wanted.
  std::vector<NamedTensor> usable(absl::Span<const NamedTensor> buffers,
                                  absl::Span<const NamedValue> inputs,
                                  const std::vector<std::string>& outputs,
                                  const Device& device) const;

 private:
  // Those of one node, which works in place only if it can for all of them.
  using Caches = std::vector<std::pair<std::string, std::string>>;
  std::vector<Caches> kernels_;
};

}  // namespace memplan::session
