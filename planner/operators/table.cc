#include "planner/operators/table.h"

#include <absl/strings/str_split.h>
#include <onnx/defs/schema.h>

#include "planner/operators/row.h"

namespace memplan {
namespace operators {
namespace {

constexpr std::array kFamilies = {
    &kActivationsRows,   &kArithmeticRows,  &kAttentionRows,  &kClassicalMlRows, &kControlFlowRows,
    &kConvolutionRows,   &kFusedLayersRows, &kGeneratorsRows, &kImagesRows,      &kIndexingRows,
    &kNormalizationRows, &kPaddingRows,     &kPoolingRows,    &kProductsRows,    &kQuantizationRows,
    &kRecurrentRows,     &kReductionsRows,  &kReshapingRows,  &kResizeRows,      &kSelectionRows,
    &kSequencesRows,     &kSignalsRows,     &kSlicingRows};

struct Entry {
  const Row* row = nullptr;
  const Row* revision = nullptr;  // One with `since_opset`.
};

Entry entry_of(const std::string& name) {
  static const auto* const entries = [] {
    auto* by_name = new absl::flat_hash_map<std::string, Entry>();
    for (const Rows* rows : kFamilies) {
      for (const Row& row : *rows) {
        for (const absl::string_view op : absl::StrSplit(row.names, ' ')) {
          Entry& entry = (*by_name)[qualified_op(row.domain, std::string(op))];
          const Row*& place = row.since_opset > 0 ? entry.revision : entry.row;
          if (place != nullptr) throw std::logic_error(absl::StrCat(op, " has two rows"));
          place = &row;
        }
      }
    }
    return by_name;
  }();
  const auto found = entries->find(name);
  return found == entries->end() ? Entry() : found->second;
}

}  // namespace

const Row& row_of(const Node& node) {
  static constexpr Row kUnknown;
  // Only the engine knows a custom operator, so its word that one is a view is taken.
  static constexpr Row kCustom{.sharing = kMayChangeNothing};
  if (const Row* row = entry_of(node.op).row) return *row;
  return node.is_custom ? kCustom : kUnknown;
}

}  // namespace operators

shapes::Operator look_up_operator(const std::string& domain, const std::string& op, int opset) {
  shapes::Operator found{qualified_op(domain, op), opset,
                         onnx::OpSchemaRegistry::Schema(op, opset, domain)};
  found.is_newer_than_known = domain.empty() && opset > kNewestOpset;
  const auto [row, revision] = operators::entry_of(found.name);
  if (revision != nullptr && opset >= revision->since_opset) {
    found.schema = nullptr;
    found.rule = shapes::infer_by_formula;
    found.formula = revision->formula;
    return found;
  }
  if (found.schema != nullptr && found.schema->has_type_and_shape_inference_function())
    found.rule = shapes::infer_with_onnx;
  if (row == nullptr) return found;

  if (!domain.empty()) found.rule = shapes::infer_by_formula;
  if (row->shape != nullptr) found.rule = row->shape;
  if (found.rule != nullptr) found.formula = row->formula;
  found.check = row->check;
  found.traits = row->traits;
  found.deciding_operands = row->sharing.deciding_operands;
  // Only ONNX's schema vouches for the inputs and attributes that an evaluator counts on.
  if (found.schema == nullptr) return found;
  found.evaluator = row->values;
  found.formula_evaluator = row->value_formulas;
  return found;
}

const SharingTraits& sharing_of(const Node& node) { return operators::row_of(node).sharing; }
const OperatorTraits& traits_of(const Node& node) { return operators::row_of(node).traits; }

}  // namespace memplan
