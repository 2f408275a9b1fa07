#include "runtime/c_api/values.h"

#include "runtime/c_api/boundary.h"

namespace memplan::c {
namespace {

using ValueKind = SessionValue::Kind;
static_assert(static_cast<int>(ValueKind::kTensor) == MEMPLAN_TENSOR &&
              static_cast<int>(ValueKind::kSequence) == MEMPLAN_SEQUENCE &&
              static_cast<int>(ValueKind::kMap) == MEMPLAN_MAP &&
              static_cast<int>(ValueKind::kNone) == MEMPLAN_NONE);

SessionValue value_from(const memplan_value& value, int depth) {
  constexpr int kDeepest = 16;  // Far more than ONNX Runtime has types for.
  if (value.kind < MEMPLAN_TENSOR || value.kind > MEMPLAN_NONE)
    must(invalid("a value cannot be of kind ", value.kind));
  if (depth > kDeepest) must(invalid("a value holds itself, or nests too deeply"));
  SessionValue own{.kind = static_cast<ValueKind>(value.kind)};
  if (own.kind != ValueKind::kTensor) {
    for (const memplan_value& item : span_of(value.items, value.item_count, "the list of items"))
      own.items.push_back(value_from(item, depth + 1));
    return own;
  }
  const ShapeView shape = shape_of(value.shape, value.rank);
  own.dtype = static_cast<DatumType>(small_count(value.dtype, "a dtype"));
  own.shape.assign(shape.begin(), shape.end());
  if (own.holds_numbers()) {
    own.data = value.data;
    return own;
  }
  const Bytes count = must(tensor_bytes(DatumType::kUint8, shape));
  for (const auto& [data, size] :
       span_of(static_cast<const memplan_string*>(value.data), count, "the list of strings"))
    own.strings.emplace_back(size == 0 ? "" : required(data, "a string"), size);
  return own;
}

}  // namespace

SessionValue value_from(const memplan_value& value) { return value_from(value, 0); }

DescribedValues::DescribedValues(std::vector<SessionValue> values)
    : values_(std::move(values)), descriptions_(describe(values_)) {}

const memplan_value* DescribedValues::describe(const std::vector<SessionValue>& values) {
  std::vector<memplan_value> list;
  for (const SessionValue& value : values) {
    memplan_value& own = list.emplace_back(memplan_value{.kind = static_cast<int>(value.kind),
                                                         .dtype = static_cast<int>(value.dtype),
                                                         .shape = value.shape.data(),
                                                         .rank = std::ssize(value.shape),
                                                         .data = value.data,
                                                         .item_count = value.items.size()});
    if (!value.items.empty()) own.items = describe(value.items);
    if (value.strings.empty()) continue;
    std::vector<memplan_string>& strings = strings_.emplace_back();
    for (const std::string& text : value.strings) strings.push_back({text.data(), text.size()});
    own.data = strings.data();
  }
  return lists_.emplace_back(std::move(list)).data();
}

}  // namespace memplan::c
