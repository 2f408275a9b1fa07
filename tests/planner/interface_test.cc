#include <memplan/planner.h>

#include <filesystem>

#include "tests/support/models.h"

namespace memplan::test {
namespace {

constexpr const char* kPair =
    "(float[b, n] x, float[?] m) => (float[?] y, float[?] z) { y = Neg(x) z = Exp(m) }";

TEST(TypedOptions, GiveThePlanThatTheStringsGive) {
  const ModelFile model(kPair);
  const PlanOptions strings{
      .dims = {"b=2", "total=n+1"}, .shapes = {"m=total,"}, .profiles = {"n=1..4", "n=8"}};
  const PlanOptions typed{.dim_ranges = {{"b", 2, 2}, {.name = "total", .expression = "n+1"}},
                          .input_shapes = {{"m", {"total"}}},
                          .profile_ranges = {{{"n", 1, 4}}, {{"n", 8, 8}}}};
  const DeviceResolvedMemSchema schema = must(plan_model(model.path(), typed)).schema;
  EXPECT_TRUE(schema == must(plan_model(model.path(), strings)).schema);
  EXPECT_EQ(schema.profiles[1].tensors.back().bytes, 9 * 4);
}

TEST(TypedOptions, AreCheckedLikeTheStrings) {
  const ModelFile model(kPair);
  const auto plan = [&](const PlanOptions& options) { return plan_model(model.path(), options); };
  EXPECT_TRUE(fails_with(plan({.dim_ranges = {{"n", 4, 1}}}), "has the empty range 4..1"));
  EXPECT_TRUE(fails_with(plan({.profile_ranges = {{{"n", -1, 1}}}}), "cannot be -1..1"));
  EXPECT_TRUE(fails_with(plan({.dims = {"n=1"}, .dim_ranges = {{"n", 1, 1}}}), "given twice"));
  EXPECT_TRUE(fails_with(plan({.input_shapes = {{"x", {1, 2, 3}}}}), "has 2 dims, not 3"));
}

TEST(ModelInMemory, GivesThePlanThatItsFileGives) {
  const std::string path = MEMPLAN_SOURCE_DIR "/models/transformer_encoder.onnx";
  const std::string bytes = must(read_file(path));
  const PlanOptions options{.dims = {"batch=1..2,seq=8"}, .allow = FeatureSet::all()};
  const DeviceResolvedMemSchema schema = must(plan_model_in_memory({bytes}, options)).schema;
  EXPECT_TRUE(schema == must(plan_model(path, options)).schema);
  must(verify_plan_in_memory({bytes}, schema));
  EXPECT_TRUE(fails_with(plan_model_in_memory({bytes.substr(0, 999)}), "truncated"));
}

TEST(ModelInMemory, ShapeOperandIsReadFromItsSkippedBytesOrFromTheGivenFolder) {
  onnx::ModelProto model =
      ModelFile::parse("() => (float[?] y) { n = ReduceSum(ones) y = ConstantOfShape(n) }");
  onnx::TensorProto& ones = *model.mutable_graph()->add_initializer();
  ones.set_name("ones");
  ones.set_data_type(onnx::TensorProto::INT64);
  ones.add_dims(300);
  const std::vector<std::int64_t> values(300, 1);
  ones.set_raw_data(values.data(), 300 * sizeof(std::int64_t));
  const auto bytes_of_y = [&](const std::string& folder) {
    const PlanResult result = must(plan_model_in_memory({model.SerializeAsString(), folder}));
    return result.schema.profiles[0].tensors.back().bytes;
  };
  EXPECT_EQ(bytes_of_y(""), 1200);

  must(write_file_atomically(testing::TempDir() + "memplan-ones", ones.raw_data()));
  ones.clear_raw_data();
  ones.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& location = *ones.add_external_data();
  location.set_key("location");
  location.set_value("memplan-ones");
  EXPECT_EQ(bytes_of_y(testing::TempDir()), 1200);
  EXPECT_EQ(bytes_of_y(""), 0);
  std::filesystem::remove(testing::TempDir() + "memplan-ones");
}

}  // namespace
}  // namespace memplan::test
