#pragma once

#include "planner/operators/common_rules.h"
#include "planner/operators/contents.h"
#include "planner/shapes/onnx_inference.h"

// The operator table: all that the planner knows of each operator. Each family's file has its rules
// and, at its end, its rows. Adding an operator is a row and a test; see docs/contributing.md.
//
// Two things are kept elsewhere on purpose. Which operators a feature covers is frozen in
// schema/plan/features.cc, since engines rely on it, and the verifier has knowledge of its own.
namespace memplan::operators {

inline constexpr const char* kContrib = "com.microsoft";
inline constexpr const char* kBlocked = "com.microsoft.nchwc";
inline constexpr const char* kClassicalMl = "ai.onnx.ml";

using FlowRule = Flow (*)(const FlowCall&);
using WorkRule = std::int64_t (*)(const FlowCall&);

struct Row {
  const char* domain = "";
  const char* names = "";  // With spaces between them.
  // For what ONNX added or changed after the release that is linked. From that opset on, `formula`
  // takes the place of ONNX's schema and of the operator's other rules.
  int since_opset = 0;

  // The outputs' types and dims at one point. By default they come from ONNX's inference in its own
  // domain, and from `formula` in the others. Ours is needed where ONNX's loses ranks, or errs.
  Rule shape = nullptr;
  // The outputs' dims at every size. Without it, a range is sampled.
  FormulaRule formula = nullptr;
  // For operators that sizes may be computed from: the contents at one point, and at every size.
  Evaluator values = nullptr;
  FormulaEvaluator value_formulas = nullptr;
  // Throws InvalidModel for contents that no size depends on, but that show dims to be tied.
  Rule check = nullptr;

  SharingTraits sharing;
  // What a piece of the outputs needs of the inputs. Without it, `split` leaves the node whole.
  FlowRule flow = nullptr;
  // The multiply-adds for each element of the first output.
  WorkRule work = nullptr;
  OperatorTraits traits;
};

inline constexpr SharingTraits kRelabels{.view = ViewWhen::kAlways};
inline constexpr SharingTraits kMayChangeNothing{.view = ViewWhen::kCountIsKept};
inline constexpr SharingTraits kOverEither{.overwritable = 0b11};

using Rows = std::initializer_list<Row>;
extern const Rows kActivationsRows;
extern const Rows kArithmeticRows;
extern const Rows kAttentionRows;
extern const Rows kClassicalMlRows;
extern const Rows kControlFlowRows;
extern const Rows kConvolutionRows;
extern const Rows kFusedLayersRows;
extern const Rows kGeneratorsRows;
extern const Rows kImagesRows;
extern const Rows kIndexingRows;
extern const Rows kNormalizationRows;
extern const Rows kPaddingRows;
extern const Rows kPoolingRows;
extern const Rows kProductsRows;
extern const Rows kQuantizationRows;
extern const Rows kRecurrentRows;
extern const Rows kReductionsRows;
extern const Rows kReshapingRows;
extern const Rows kResizeRows;
extern const Rows kSelectionRows;
extern const Rows kSequencesRows;
extern const Rows kSignalsRows;
extern const Rows kSlicingRows;

const Row& row_of(const Node& node);  // An empty one if the table has none.

}  // namespace memplan::operators
