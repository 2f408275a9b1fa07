#pragma once

#include "planner/shapes/formula_call.h"

// The ai.onnx.ml domain. An input is [rows, features], or the features of one row.
namespace memplan::shapes::ml {

void floats_like_input(FormulaCall& call);
void array_features(FormulaCall& call);
void feature_vectorizer(FormulaCall& call);
void one_hot_encoder(FormulaCall& call);
void linear_regressor(FormulaCall& call);
void svm_regressor(FormulaCall& call);
void tree_regressor(FormulaCall& call);
void tree_ensemble(FormulaCall& call);
void linear_classifier(FormulaCall& call);
void svm_classifier(FormulaCall& call);
void tree_classifier(FormulaCall& call);

}  // namespace memplan::shapes::ml
