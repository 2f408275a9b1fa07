#include "planner/operators/ml_rules.h"

#include <numeric>

namespace memplan::shapes::ml {
namespace {

constexpr DatumType kFloat = DatumType::kFloat32;

Formula rows_of(const FormulaCall& call) { return call.dims(0).size() < 2 ? 1 : call.dim(0, 0); }

std::int64_t list_length(const Call& node, const char* name) {
  const onnx::AttributeProto* list = node.attribute(name);
  return list == nullptr ? 0 : list->ints_size() + list->floats_size() + list->strings_size();
}

void set_table(FormulaCall& call, int output, Formula columns) {
  call.set_type(output, kFloat);
  call.set(output, {rows_of(call), columns});
}

// Sets the first output, and returns the number of classes.
std::int64_t set_labels(FormulaCall& call, const char* integer_labels) {
  const std::int64_t names = list_length(call.node(), "classlabels_strings");
  call.set_type(0, names > 0 ? DatumType::kString : DatumType::kInt64);
  call.set_type(1, kFloat);
  call.set(0, {rows_of(call)});
  return names > 0 ? names : list_length(call.node(), integer_labels);
}

}  // namespace

void floats_like_input(FormulaCall& call) {
  call.set_type(0, kFloat);
  call.set(0, call.dims(0));
}

void array_features(FormulaCall& call) {
  Formulas dims = with_last(call.dims(0), product(call.dims(1)));
  if (dims.size() == 1) dims.insert(dims.begin(), 1);
  call.set(0, dims);
}

void feature_vectorizer(FormulaCall& call) {
  const Ints widths = call.node().ints_attribute("inputdimensions");
  set_table(call, 0, std::accumulate(widths.begin(), widths.end(), Formula(0)));
}

void one_hot_encoder(FormulaCall& call) {
  call.set_type(0, kFloat);
  Formulas dims = call.dims(0);
  dims.emplace_back(list_length(call.node(), "cats_int64s") +
                    list_length(call.node(), "cats_strings"));
  call.set(0, dims);
}

void linear_regressor(FormulaCall& call) {
  set_table(call, 0, call.node().int_attribute("targets", 1));
}
void svm_regressor(FormulaCall& call) { set_table(call, 0, 1); }
void tree_regressor(FormulaCall& call) {
  set_table(call, 0, call.node().size_attribute("n_targets"));
}
void tree_ensemble(FormulaCall& call) {
  call.set(0, {rows_of(call), call.node().size_attribute("n_targets")});
}

// One row of coefficients for two classes still gives a score for each.
void linear_classifier(FormulaCall& call) {
  const std::int64_t classes = set_labels(call, "classlabels_ints");
  const std::int64_t scores = list_length(call.node(), "intercepts");
  set_table(call, 1, scores == 0 || (scores == 1 && classes == 2) ? classes : scores);
}

// With support vectors and no probabilities, each pair of classes has a score.
void svm_classifier(FormulaCall& call) {
  const Formula classes = set_labels(call, "classlabels_ints");
  const bool scores_pairs =
      list_length(call.node(), "vectors_per_class") > 0 && list_length(call.node(), "prob_a") == 0;
  set_table(call, 1, scores_pairs ? max(floor_divide(classes * (classes - 1), 2), 2) : classes);
}

void tree_classifier(FormulaCall& call) {
  set_table(call, 1, set_labels(call, "classlabels_int64s"));
}

}  // namespace memplan::shapes::ml
