#include "planner/shapes/node_view.h"

#include <absl/strings/str_cat.h>

#include "planner/shapes/fact.h"

namespace memplan::shapes {

const onnx::AttributeProto* NodeView::attribute(std::string_view name) const {
  for (const onnx::AttributeProto& own : proto_->attribute()) {
    if (own.name() != name) continue;
    if (own.ref_attr_name().empty()) return &own;
    return caller_ == nullptr ? nullptr : caller_->attribute(own.ref_attr_name());
  }
  if (callee_ != nullptr) {
    for (const onnx::AttributeProto& fallback : callee_->attribute_proto()) {
      if (fallback.name() == name) return &fallback;
    }
  }
  return nullptr;
}

std::int64_t NodeView::int_attribute(std::string_view name, std::int64_t fallback) const {
  const onnx::AttributeProto* found = attribute(name);
  return found == nullptr ? fallback : found->i();
}

std::int64_t NodeView::size_attribute(std::string_view name) const {
  const std::int64_t size = int_attribute(name, 0);
  if (size <= 0) throw InvalidModel(absl::StrCat("attribute ", name, " must be positive"));
  return size;
}

Ints NodeView::ints_attribute(std::string_view name, const Ints& fallback) const {
  const onnx::AttributeProto* found = attribute(name);
  return found == nullptr || found->ints().empty()
             ? fallback
             : Ints(found->ints().begin(), found->ints().end());
}

std::string NodeView::string_attribute(std::string_view name, const char* fallback) const {
  const onnx::AttributeProto* found = attribute(name);
  return found == nullptr ? fallback : found->s();
}

}  // namespace memplan::shapes
