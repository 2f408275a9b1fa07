#include <memplan/planner.h>

#include <algorithm>
#include <random>

#include <absl/strings/str_cat.h>

#include "tests/support/models.h"

namespace memplan::test {
namespace {

// Value 0 is the external input, and value i + 1 the output of step i.
struct Step {
  std::vector<int> inputs;
  int units = 1;  // Of 256 bytes.
  bool is_elementwise = false;
};

std::vector<Step> random_steps(std::mt19937& random, int count, std::string& text) {
  std::vector<Step> steps;
  std::vector<int> units = {1};
  for (int i = 0; i < count; ++i) {
    const int a = static_cast<int>(random() % units.size());
    const int b = static_cast<int>(random() % units.size());
    absl::StrAppend(&text, "v", i + 1, " = ");
    if (random() % 2 == 0) {
      const int width = 1 + static_cast<int>(random() % 9);
      steps.push_back({{a}, width});
      absl::StrAppend(&text, "Resize(v", a, ", , , size", width, ")\n");
    } else if (units[a] == units[b]) {
      steps.push_back({{a, b}, units[a], true});
      absl::StrAppend(&text, "Add(v", a, ", v", b, ")\n");
    } else {
      steps.push_back({{a, b}, units[a] + units[b]});
      absl::StrAppend(&text, "Concat <axis = 0> (v", a, ", v", b, ")\n");
    }
    units.push_back(steps.back().units);
  }
  return steps;
}

// The lowest peak over every way to go on from the steps in `done`.
int best_peak(const std::vector<Step>& steps, unsigned done, bool in_place) {
  const int count = static_cast<int>(steps.size());
  const auto is_needed = [&](int value, unsigned after) {
    for (int i = 0; i < count; ++i) {
      if ((after >> i & 1) == 0 && std::ranges::count(steps[i].inputs, value) > 0) return true;
    }
    return value == count;
  };
  int live = 0;
  for (int i = 0; i < count; ++i)
    live += (done >> i & 1) != 0 && is_needed(i + 1, done) ? steps[i].units : 0;
  int best = done + 1 == 1U << count ? 0 : INT32_MAX;
  for (int i = 0; i < count; ++i) {
    const Step& step = steps[i];
    if ((done >> i & 1) != 0 || !std::ranges::all_of(step.inputs, [&](int value) {
          return value == 0 || (done >> (value - 1) & 1) != 0;
        }))
      continue;
    const unsigned after = done | 1U << i;
    const bool reuses =
        in_place && step.is_elementwise && std::ranges::any_of(step.inputs, [&](int value) {
          return value > 0 && !is_needed(value, after);
        });
    best = std::min(best,
                    std::max(live + (reuses ? 0 : step.units), best_peak(steps, after, in_place)));
  }
  return best;
}

TEST(Reorder, EqualsBruteForceAndSaysSo) {
  std::string sizes = "int64[1] size1 = {64}";
  for (int width = 2; width <= 9; ++width)
    absl::StrAppend(&sizes, ", int64[1] size", width, " = {", 64 * width, "}");
  int improved = 0;
  for (int seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    std::string body;
    const std::vector<Step> steps = random_steps(random, 9, body);
    const ModelFile model(
        absl::StrCat("(float[64] v0) => (float[?] v9) <", sizes, "> {", body, "}"));
    const bool in_place = seed % 2 == 0;
    FeatureSet allowed = in_place ? FeatureSet{Feature::kInplace} : FeatureSet();
    const Bytes in_file_order =
        must(plan_model(model.path(), {.allow = allowed})).schema.profiles[0].lower_bound_bytes;
    const Profile profile =
        must(plan_model(model.path(), {.allow = allowed.add(Feature::kReorder)}))
            .schema.profiles[0];
    ASSERT_EQ(profile.lower_bound_bytes, 256 * best_peak(steps, 0, in_place)) << body;
    ASSERT_TRUE(profile.order_optimal) << body;
    improved += profile.lower_bound_bytes < in_file_order ? 1 : 0;
  }
  EXPECT_GT(improved, 50);
}

}  // namespace
}  // namespace memplan::test
