#pragma once

#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

#include <memplan/datum_type.h>

#include "schema/base/files.h"
#include "schema/onnx/model_source.h"

namespace memplan {

// An element of any type that shape arithmetic uses. Holds every int64 and double exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

absl::StatusOr<std::string> read_range(const std::filesystem::path& path, FileRange range);
// NotFound if it is absent. One outside the model's folder is refused.
absl::StatusOr<std::string> find_external_file(const std::string& location,
                                               const ModelSource& source);
// Where the whole tensor is in the model file, if its contents were skipped.
absl::StatusOr<std::optional<FileRange>> skipped_range(const onnx::TensorProto& tensor);

bool has_inline_data(const onnx::TensorProto& tensor);

// A tensor's elements in raw_data's layout, wherever they are kept: in either kind of field, in
// the skipped part of the model file, or in an external file inside the model's folder.
// NotFound if that external file is absent.
absl::StatusOr<std::string> load_tensor_bytes(const onnx::TensorProto& tensor,
                                              const ModelSource& source);

// Where those same bytes lie in one piece.
struct RawData {
  std::string path;  // Canonical if the file has a name. It is empty for a model in memory.
  FileRange range;
};
// Nothing if they are in the message itself, are stored in another form, or cannot be found.
std::optional<RawData> find_raw_data(const onnx::TensorProto& tensor, const ModelSource& source);

// The tensor as it stands in the model file, with any skipped contents put back.
absl::StatusOr<onnx::TensorProto> restore_skipped(const onnx::TensorProto& tensor,
                                                  const ModelSource& source);

// Whether decode_numbers handles the type: bool, integers of 8 bits and up, floats of 16 and up.
bool is_number_type(DatumType type);
std::vector<Number> decode_numbers(DatumType type, const std::string& bytes);

}  // namespace memplan
