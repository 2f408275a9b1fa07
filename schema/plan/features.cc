#include <memplan/features.h>

#include <algorithm>
#include <array>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

struct FeatureRow {
  const char* name;
  const char* standard_operators;
};

// Frozen: engines declare features by name and rely on these lists. The Gelu family is absent
// because common kernels for it read their input twice.
constexpr std::array<FeatureRow, 6> kFeatures = {{
    {"views",
     "Reshape Flatten Squeeze Unsqueeze Identity Cast CastLike Concat Dropout Expand Pad Slice "
     "Split Tile Transpose"},
    {"inplace",
     "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr "
     "BitwiseXor Cast Ceil Celu Clip Cos Cosh Div Elu Erf Exp Floor HardSigmoid HardSwish "
     "LeakyRelu Log Max Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round "
     "ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum "
     "Tan Tanh ThresholdedRelu Where Xor com.microsoft:BiasGelu"},
    {"inplace-norm",
     "BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LogSoftmax "
     "LpNormalization RMSNormalization SimplifiedLayerNormalization Softmax "
     "com.microsoft:SkipLayerNormalization com.microsoft:SkipSimplifiedLayerNormalization"},
    {"concat", "Concat Slice Split"},
    {"reorder", ""},
    {"fold", ""},
}};

}  // namespace

absl::string_view name_of(Feature feature) {
  return kFeatures[static_cast<std::size_t>(feature)].name;
}

FeatureSet::FeatureSet(std::initializer_list<Feature> features) {
  for (const Feature feature : features) add(feature);
}

FeatureSet FeatureSet::all() {
  FeatureSet features;
  for (std::size_t i = 0; i < kFeatures.size(); ++i) features.add(static_cast<Feature>(i));
  return features;
}

absl::StatusOr<FeatureSet> FeatureSet::parse(absl::string_view list) {
  std::vector<std::string> names;
  names.reserve(kFeatures.size());
  for (const FeatureRow& row : kFeatures) names.emplace_back(row.name);
  FeatureSet features;
  for (absl::string_view word : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    word = absl::StripAsciiWhitespace(word);
    const auto found = std::find(names.begin(), names.end(), word);
    if (found != names.end()) {
      features.add(static_cast<Feature>(found - names.begin()));
    } else if (word == "all") {
      features = all();
    } else if (word != "none") {
      return invalid("unknown feature ", quote(word), " (known: ", absl::StrJoin(names, ", "),
                     ", all)", suggestion(word, names));
    }
  }
  return features;
}

FeatureSet& FeatureSet::add(Feature feature) {
  if (has(feature)) return *this;
  const char* standard = kFeatures[static_cast<std::size_t>(feature)].standard_operators;
  return set(feature, absl::StrSplit(standard, ' ', absl::SkipEmpty()));
}

FeatureSet& FeatureSet::set(Feature feature, Operators operators) {
  operators_[feature] = std::move(operators);
  return *this;
}

FeatureSet& FeatureSet::add_operator(Feature feature, const std::string& op) {
  add(feature).operators_[feature].insert(op);
  return *this;
}

FeatureSet& FeatureSet::remove_operator(Feature feature, const std::string& op) {
  if (has(feature)) operators_[feature].erase(op);
  return *this;
}

bool FeatureSet::has(Feature feature, const std::string& op) const {
  const auto found = operators_.find(feature);
  return found != operators_.end() && found->second.contains(op);
}

absl::Status FeatureSet::covers(const FeatureSet& needed) const {
  std::vector<std::string> missing;
  for (const auto& [feature, operators] : needed.operators_) {
    if (!has(feature)) {
      missing.emplace_back(name_of(feature));
      continue;
    }
    for (const std::string& op : operators) {
      if (!has(feature, op))
        missing.push_back(absl::StrCat(name_of(feature), " on ", printable(op)));
    }
  }
  if (missing.empty()) return absl::OkStatus();
  return refused("the plan needs what the engine does not declare: ", absl::StrJoin(missing, ", "));
}

}  // namespace memplan
