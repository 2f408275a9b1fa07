#include "schema/onnx/prepacked_forms.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "schema/base/errors.h"

namespace memplan {

absl::Status place_prepacked_forms(
    onnx::TensorProto& tensor, absl::FunctionRef<absl::StatusOr<std::int64_t>(FileRange)> place) {
  for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
    if (!entry.key().starts_with("prepacked")) continue;
    std::vector<std::string> parts = absl::StrSplit(entry.value(), '|');
    for (std::string& part : absl::MakeSpan(parts).subspan(1)) {
      std::vector<std::string> numbers = absl::StrSplit(part, ';');
      FileRange range;
      if (numbers.size() != 3 || !absl::SimpleAtoi(numbers[0], &range.offset) ||
          !absl::SimpleAtoi(numbers[1], &range.length))
        return absl::UnimplementedError(
            "ONNX Runtime lists a prepacked weight in an unknown way: " + entry.value());
      MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t offset, place(range));
      numbers[0] = std::to_string(offset);
      part = absl::StrJoin(numbers, ";");
    }
    entry.set_value(absl::StrJoin(parts, "|"));
  }
  return absl::OkStatus();
}

}  // namespace memplan
