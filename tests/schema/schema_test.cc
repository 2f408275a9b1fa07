#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <functional>

#include "schema/base/text.h"
#include "schema/plan/dim_expression.h"
#include "schema/plan/file_header.h"
#include "tests/support/plans.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

DeviceResolvedMemSchema full_plan() {
  DeviceResolvedMemSchema schema = resolvable_chain_plan(3, Bytes{3} << 30);
  schema.features.set(Feature::kInplace, {"Neg"}).add(Feature::kFold);
  schema.input_shapes = {"x=4"};
  schema.engine_json = "{}";
  schema.nodes[1].captures = {0};
  schema.bounds_dynamic = true;
  schema.inner_nodes = 5;
  schema.profiles[0].formulas->data_dims = {{0, 9}};
  schema.profiles[0].formulas->conditions = {{0, {1, 7}, "why"}};
  schema.profiles[0].formulas->tensors[1].values = {0};
  schema.profiles[0].formulas->tensors[2].is_sampled = true;
  schema.profiles.push_back(schema.profiles[0]);
  Profile& profile = schema.profiles[1];
  profile.formulas.reset();
  profile.limits = {"n<=4"};
  profile.proved = false;
  profile.unproved_cause = "no formula";
  profile.dims.push_back({"m", 2, 4, "n+1"});
  profile.tensors[1].shape = std::vector<std::int64_t>();
  profile.tensors[2] = {.cause = "why"};
  profile.tensors[3].sharing = Sharing::kInPlace;
  profile.tensors[3].alias_of = 1;
  profile.nodes[1] = {NodeAction::kSkip, {0}, 256, 7};
  return schema;
}

TEST(PlanFile, KeepsEveryFieldAndSizesOver4GiB) {
  EXPECT_TRUE(must(parse_schema(must(serialize_schema(full_plan())))) == full_plan());
}

TEST(PlanFile, EveryTruncationAndBitFlipIsRefused) {
  const std::string bytes = must(serialize_schema(full_plan()));
  for (std::size_t size = 8; size < bytes.size(); ++size)
    ASSERT_TRUE(fails_with(parse_schema(bytes.substr(0, size)), "truncated")) << size;
  for (std::size_t bit = 0; bit < bytes.size() * 8; ++bit) {
    std::string damaged = bytes;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ 1 << bit % 8);
    ASSERT_TRUE(fails_with(parse_schema(damaged),
                           bit / 32 == 1 ? "not a memplan plan" : "the plan file is"))
        << bit;
  }
  EXPECT_TRUE(fails_with(parse_schema(""), "empty"));
}

TEST(PlanFile, NewerVersionIsNamed) {
  std::string bytes = must(serialize_schema(full_plan()));
  seal_file(bytes, kFormatVersion + 1);
  EXPECT_TRUE(fails_with(parse_schema(bytes), "format version 5"));
}

TEST(PlanFile, WellSealedNonsenseIsRefused) {
  using Schema = DeviceResolvedMemSchema;
  const std::vector<std::pair<std::string, std::function<void(Schema&)>>> faults = {
      {"out of bounds for an arena", [](Schema& s) { s.profiles[0].tensors[2].offset += 256; }},
      {"out of bounds for an arena", [](Schema& s) { s.profiles[0].tensors[2].bytes = INT64_MAX; }},
      {"out of bounds for an arena", [](Schema& s) { s.profiles[0].tensors[1].offset = -256; }},
      {"not aligned", [](Schema& s) { s.profiles[0].tensors[1].offset = 4; }},
      {"workspace", [](Schema& s) { s.profiles[0].nodes[0].workspace_bytes = INT64_MAX; }},
      {"twice in the order", [](Schema& s) { s.profiles[0].order[1] = 0; }},
      {"alias_of 9", [](Schema& s) { s.profiles[1].tensors[3].alias_of = 9; }},
      {"names tensor 9", [](Schema& s) { s.nodes[0].inputs[0] = 9; }},
      {"each tensor and node once", [](Schema& s) { s.profiles[0].tensors.pop_back(); }},
      {"power of two", [](Schema& s) { s.alignment = 0; }},
      {"no profile", [](Schema& s) { s.profiles.clear(); }}};
  for (const auto& [message, apply] : faults) {
    Schema schema = full_plan();
    apply(schema);
    EXPECT_TRUE(fails_with(parse_schema(must(serialize_schema(schema))), message));
  }
}

TEST(PlanFile, HostileFormulasAreRefused) {
  using Formulas = internal::ProfileFormulas;
  const auto chain = [](FormulaOp op, std::size_t count) {
    return [=](Formulas& f) {
      for (FormulaId id = 0; f.steps.size() <= count; ++id) f.steps.push_back({op, {id, id}});
    };
  };
  const std::vector<std::pair<std::string, std::function<void(Formulas&)>>> faults = {
      {"a formula overflows 64 bits", chain(FormulaOp::kMultiply, 3)},
      {"nested over 4096 deep", chain(FormulaOp::kMax, 5000)},
      {"have over 1048576 steps", [](Formulas& f) { f.steps.resize(kMaxFormulaSteps + 1); }},
      {"a formula divides by 0",
       [](Formulas& f) { f.steps = {{}, {FormulaOp::kRemainder, {0, 0}}}; }},
      {"formula 0 is malformed", [](Formulas& f) { f.steps[0] = {FormulaOp::kAdd, {0, 0}}; }},
      {"formula 0 is malformed", [](Formulas& f) { f.steps[0].value = 2; }},
      {"formula 0 is malformed", [](Formulas& f) { f.steps[0].op = FormulaOp{99}; }},
      {"a condition has no formula", [](Formulas& f) { f.conditions[0].formula = 1; }},
      {"formulas are out of bounds", [](Formulas& f) { f.tensors[1].shape = {0, 0}; }},
      {"formulas are out of bounds", [](Formulas& f) { f.tensors[1].values = {-1}; }},
      {"buffer 9 is out of bounds", [](Formulas& f) { f.tensors[1].buffer = 9; }},
      {"does not lie within its buffer", [](Formulas& f) { f.stack[0].last_step = 0; }},
      {"each tensor and node once", [](Formulas& f) { f.nodes.pop_back(); }}};
  for (const auto& [message, apply] : faults) {
    DeviceResolvedMemSchema schema = full_plan();
    apply(*schema.profiles[0].formulas);
    EXPECT_TRUE(fails_with(parse_schema(must(serialize_schema(schema))), message));
  }
}

// Writes past `bytes` fail while this lives, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

TEST(PlanFile, SaveThatFailsMidwayLeavesTheOldFileWholeAndNoOther) {
  const std::filesystem::path folder = testing::TempDir() + "memplan-kept";
  std::filesystem::create_directory(folder);
  const std::string path = folder / "plan";
  must(save_schema(full_plan(), path));
  absl::Status saved;
  {
    const FileSizeLimit limit(100);
    saved = save_schema(chain_plan(50, 4), path);
  }
  EXPECT_TRUE(fails_with(saved, "cannot write: File too large"));
  EXPECT_TRUE(must(load_schema(path)) == full_plan());
  EXPECT_TRUE(fails_with(save_schema(full_plan(), path + "/below-a-file"), "cannot write"));
  EXPECT_EQ(std::filesystem::remove_all(folder), 2);
}

TEST(TensorBytes, PacksSmallTypesAndCatchesOverflow) {
  EXPECT_EQ(must(tensor_bytes(DatumType::kInt4, {9})), 5);
  EXPECT_EQ(must(tensor_bytes(DatumType::kUint2, {3, 3})), 3);
  EXPECT_EQ(must(tensor_bytes(DatumType::kComplex128, {})), 16);
  EXPECT_EQ(must(tensor_bytes(DatumType::kFloat32, {INT64_MAX, 0})), 0);
  EXPECT_TRUE(fails_with(tensor_bytes(DatumType::kFloat32, {1LL << 31, 1LL << 31}), "overflows"));
  EXPECT_TRUE(fails_with(tensor_bytes(DatumType::kFloat32, {-2, -2}), "negative"));
  EXPECT_TRUE(fails_with(tensor_bytes(DatumType::kString, {1}), "no fixed size"));
}

TEST(DimExpression, FollowsPrecedenceAndRoundsDown) {
  const DimValues values = {{"a", 7}, {"b", 2}, {"a + b?", 5}};
  EXPECT_EQ(must(evaluate_dim("a + b*3 - 1", values)), 12);
  EXPECT_EQ(must(evaluate_dim("(b - a)//2 + Max(a, b) % 4", values)), 0);
  EXPECT_EQ(must(evaluate_dim("a + b?", values)), 5);
  EXPECT_TRUE(fails_with(evaluate_dim("a/(b-2)", values), "divides by 0"));
  EXPECT_TRUE(fails_with(evaluate_dim("a b", values), "not a size"));
}

TEST(DimExpression, SymPyNamesDivideExactlyAndThenRound) {
  const DimValues values = {{"n", 5}};
  EXPECT_EQ(must(evaluate_dim("floor(n/2 + 1/2)", values)), 3);
  EXPECT_EQ(must(evaluate_dim("floor(n/2 - 1/2) + 1", values)), 3);
  EXPECT_EQ(must(evaluate_dim("ceiling(n/3) + Mod(n, 3)", values)), 4);
  EXPECT_EQ(must(evaluate_dim("floor(floor(n/2)/3 + 1/3)", values)), 1);
  EXPECT_EQ(must(evaluate_dim("n/2 + 1/2", values, Division::kExact)), 3);
  EXPECT_EQ(must(evaluate_dim("n/2*2", values)), 4) << "a user's division still rounds down";
}

TEST(DimLimit, ComparesTwoExpressions) {
  const DimValues values = {{"a", 4}, {"b", 8}};
  for (const char* text : {"a*b<=32", "a < b", "b>=2*a", "b>a", "b%a==0"})
    EXPECT_TRUE(must(limit_holds(text, values))) << text;
  for (const char* text : {"a*b<32", "b<=a", "a>=b", "b>2*a", "a%b==0"})
    EXPECT_FALSE(must(limit_holds(text, values))) << text;
  EXPECT_TRUE(fails_with(limit_holds("a=4", values), "should look like"));
}

TEST(Printable, EscapesWhatCouldSteerATerminal) {
  EXPECT_EQ(printable("é\x1b[2J\xc2\x9b\xff"), "é\\x1b[2J\\xc2\\x9b\\xff");
  EXPECT_EQ(printable(std::string("\0\xe2\x80\xae\xed\xa0\x80\xe2\x82", 9)),
            "\\x00\\xe2\\x80\\xae\\xed\\xa0\\x80\\xe2\\x82");
}

}  // namespace
}  // namespace memplan::test
