#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <set>
#include <string>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

namespace memplan {

// What a plan may ask of an engine beyond running nodes one by one in file order.
enum class Feature : std::uint8_t { kViews, kInplace, kInplaceNorm, kConcat, kReorder, kFold };

// The command line's spelling: "views", "inplace-norm" and so on.
absl::string_view name_of(Feature feature);

// Features, each with the operators that it covers. An operator outside ONNX's default domain is
// written "domain:Name". kReorder and kFold concern the whole graph and have no operators.
class FeatureSet {
 public:
  using Operators = std::set<std::string>;

  FeatureSet() = default;
  // Each feature with its standard operators. Those lists never grow, so a later planner cannot
  // ask an unchanged engine for more than its author tested.
  FeatureSet(std::initializer_list<Feature> features);
  static FeatureSet all();
  // From a comma-separated list of names, or "all".
  static absl::StatusOr<FeatureSet> parse(absl::string_view list);

  // Turns `feature` on with its standard operators, unless it is on already.
  FeatureSet& add(Feature feature);
  // Turns `feature` on with exactly these operators.
  FeatureSet& set(Feature feature, Operators operators);
  FeatureSet& add_operator(Feature feature, const std::string& op);
  FeatureSet& remove_operator(Feature feature, const std::string& op);

  bool has(Feature feature) const { return operators_.contains(feature); }
  bool has(Feature feature, const std::string& op) const;
  const std::map<Feature, Operators>& entries() const { return operators_; }

  // OK if this set includes all of `needed`; otherwise names what is missing.
  absl::Status covers(const FeatureSet& needed) const;

  bool operator==(const FeatureSet&) const = default;

 private:
  std::map<Feature, Operators> operators_;
};

}  // namespace memplan
