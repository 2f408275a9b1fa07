// The ai.onnx.ml domain. An input is [rows, features], or the features of one row.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

void array_features_formula(FormulaCall& call) {
  Formulas dims = with_last(call.dims(0), product(call.dims(1)));
  if (dims.size() == 1) dims.insert(dims.begin(), 1);
  call.set(0, dims);
}

Formula rows_of(const FormulaCall& call) { return call.dims(0).size() < 2 ? 1 : call.dim(0, 0); }

void set_table(FormulaCall& call, int output, Formula columns) {
  call.set_type(output, DatumType::kFloat32);
  call.set(output, {rows_of(call), columns});
}

void feature_vectorizer_formula(FormulaCall& call) {
  const Ints widths = call.ints_attribute("inputdimensions");
  set_table(call, 0, std::accumulate(widths.begin(), widths.end(), Formula(0)));
}

std::int64_t list_length(const NodeView& node, const char* name) {
  const onnx::AttributeProto* list = node.attribute(name);
  return list == nullptr ? 0 : list->ints_size() + list->floats_size() + list->strings_size();
}

// Sets the first output, and returns the number of classes.
std::int64_t set_labels(FormulaCall& call, const char* integer_labels) {
  const std::int64_t names = list_length(call, "classlabels_strings");
  call.set_type(0, names > 0 ? DatumType::kString : DatumType::kInt64);
  call.set_type(1, DatumType::kFloat32);
  call.set(0, {rows_of(call)});
  return names > 0 ? names : list_length(call, integer_labels);
}

// One row of coefficients for two classes still gives a score for each.
void linear_classifier_formula(FormulaCall& call) {
  const std::int64_t classes = set_labels(call, "classlabels_ints");
  const std::int64_t scores = list_length(call, "intercepts");
  set_table(call, 1, scores == 0 || (scores == 1 && classes == 2) ? classes : scores);
}

void linear_regressor_formula(FormulaCall& call) {
  set_table(call, 0, call.int_attribute("targets", 1));
}

void floats_like_input(FormulaCall& call) {
  call.set_type(0, DatumType::kFloat32);
  call.set(0, call.dims(0));
}

void one_hot_encoder_formula(FormulaCall& call) {
  call.set_type(0, DatumType::kFloat32);
  Formulas dims = call.dims(0);
  dims.emplace_back(list_length(call, "cats_int64s") + list_length(call, "cats_strings"));
  call.set(0, dims);
}

// With support vectors and no probabilities, each pair of classes has a score.
void svm_classifier_formula(FormulaCall& call) {
  const Formula classes = set_labels(call, "classlabels_ints");
  const bool scores_pairs =
      list_length(call, "vectors_per_class") > 0 && list_length(call, "prob_a") == 0;
  set_table(call, 1, scores_pairs ? max(floor_divide(classes * (classes - 1), 2), 2) : classes);
}

void svm_regressor_formula(FormulaCall& call) { set_table(call, 0, 1); }

void tree_ensemble_formula(FormulaCall& call) {
  call.set(0, {rows_of(call), call.size_attribute("n_targets")});
}

void tree_classifier_formula(FormulaCall& call) {
  set_table(call, 1, set_labels(call, "classlabels_int64s"));
}

void tree_regressor_formula(FormulaCall& call) {
  set_table(call, 0, call.size_attribute("n_targets"));
}

}  // namespace

constinit const Rows kClassicalMlRows = {
    {.domain = kClassicalMl, .names = "ArrayFeatureExtractor", .formula = array_features_formula},
    {.domain = kClassicalMl, .names = "Binarizer Imputer", .formula = like_input},
    {.domain = kClassicalMl,
     .names = "CategoryMapper LabelEncoder",
     .shape = correct_by_formula,
     .formula = like_input},
    {.domain = kClassicalMl, .names = "FeatureVectorizer", .formula = feature_vectorizer_formula},
    {.domain = kClassicalMl, .names = "LinearClassifier", .formula = linear_classifier_formula},
    {.domain = kClassicalMl, .names = "LinearRegressor", .formula = linear_regressor_formula},
    {.domain = kClassicalMl, .names = "Normalizer Scaler", .formula = floats_like_input},
    {.domain = kClassicalMl, .names = "OneHotEncoder", .formula = one_hot_encoder_formula},
    {.domain = kClassicalMl, .names = "SVMClassifier", .formula = svm_classifier_formula},
    {.domain = kClassicalMl, .names = "SVMRegressor", .formula = svm_regressor_formula},
    {.domain = kClassicalMl, .names = "TreeEnsemble", .formula = tree_ensemble_formula},
    {.domain = kClassicalMl, .names = "TreeEnsembleClassifier", .formula = tree_classifier_formula},
    {.domain = kClassicalMl, .names = "TreeEnsembleRegressor", .formula = tree_regressor_formula},
};

}  // namespace memplan::operators
