#pragma once

#include "runtime/triton/copier.h"
#include "runtime/triton/model_config.h"

namespace memplan::triton {

// One of Triton's requests, and its response.
class Exchange {
 public:
  struct Given {
    std::string name;
    DatumType dtype = DatumType::kUndefined;
    std::vector<std::int64_t> shape = {};
    std::vector<Buffer> pieces = {};
    std::vector<std::string> strings = {};  // In their place.
  };

  // `status` tells if the request cannot be read.
  Exchange(Request* own, const ModelConfig& config, const Device& device, Copier& copier);

  std::int64_t rows() const {
    return config_.most_rows > 0 && !inputs.empty() ? inputs.front().shape.at(0) : 1;
  }
  // Whether they differ in nothing but their rows.
  bool can_join(const Exchange& other) const;
  // Whether Triton will keep some output on the instance's GPU.
  bool wants_gpu_outputs() const;

  // Triton's memory for an output, or null if no kernel may write there.
  void* place_for(const std::string& name, DatumType dtype, ShapeView shape);
  // Gives it those rows of an output, unless they are there already.
  absl::Status answer(const std::string& name, const SessionValue& value, bool is_on_gpu,
                      std::optional<std::int64_t> first_row);
  void send();  // The request is then Triton's again.

  Request* const request;
  absl::Status status;
  std::vector<Given> inputs;  // In the order of their names.
  std::vector<std::string> outputs;

 private:
  absl::Status read();
  absl::Status read_input(Input* input);
  absl::StatusOr<Buffer> buffer_for(const std::string& name, DatumType dtype, ShapeView shape,
                                    Bytes bytes);

  const ModelConfig& config_;
  const std::optional<int> gpu_;
  Copier& copier_;
  Response* response_ = nullptr;
  std::map<std::string, Buffer> buffers_;
};

// The inputs of those requests, joined along their rows. One that a single request has in one piece
// is borrowed.
absl::StatusOr<std::vector<NamedValue>> join_inputs(absl::Span<Exchange* const> batch,
                                                    const Device& device, Copier& copier);

}  // namespace memplan::triton
