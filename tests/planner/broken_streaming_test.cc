#include <memplan/planner.h>

#include <algorithm>

#include "planner/verify/verify_plan.h"
#include "tests/support/models.h"

namespace memplan::test {
namespace {

// Each weight has 64 KiB. The first is read twice, at steps 1 and 3.
onnx::ModelProto model_with_weights() {
  onnx::ModelProto model =
      ModelFile::parse(R"((int64[2] ids, int64[2] others) => (float[2, 128] y) {
      a = Gather(table, ids) b = MatMul(a, u) c = MatMul(b, v) d = MatMul(c, u) y = MatMul(d, w) })");
  for (const char* name : {"table", "u", "v", "w"}) {
    onnx::TensorProto& weight = *model.mutable_graph()->add_initializer();
    weight.set_name(name);
    weight.set_data_type(onnx::TensorProto::FLOAT);
    weight.add_dims(128);
    weight.add_dims(128);
    weight.mutable_raw_data()->resize(64 << 10);
  }
  return model;
}

class BrokenStreaming : public testing::Test {
 protected:
  TensorId id(const std::string& name) const {
    return std::ranges::find(schema_.tensors, name, &TensorInfo::name) - schema_.tensors.begin();
  }
  StreamedWeight& weight(const std::string& name) {
    return *std::ranges::find(schema_.profiles[0].streamed, id(name), &StreamedWeight::tensor);
  }
  absl::Status verify() const { return verify_plan(model_.path(), schema_); }

  const ModelFile model_{model_with_weights()};
  DeviceResolvedMemSchema schema_ = must(plan_model(model_.path(), {.memory = 0})).schema;
};

TEST_F(BrokenStreaming, SoundPlanReusesAPlace) {
  must(verify());
  EXPECT_EQ(schema_.profiles[0].streamed.size(), 4);
  EXPECT_EQ(schema_.profiles[0].window_bytes, 128 << 10);
}

TEST_F(BrokenStreaming, FetchOverAWeightThatIsReadAgain) {
  weight("v").offset = weight("u").offset;
  EXPECT_TRUE(fails_with(verify(), "over \"u\", which is needed until step 3"));
}

TEST_F(BrokenStreaming, FetchWhileTheLastReaderRuns) {
  weight("w").offset = weight("v").offset;
  weight("w").fetch_step = 3;
  must(verify());
  weight("w").fetch_step = 2;
  EXPECT_TRUE(fails_with(verify(), "\"w\" is fetched at step 2 over \"v\""));
}

TEST_F(BrokenStreaming, LifeThatLeavesOutAReader) {
  weight("u").last_step = 1;
  EXPECT_TRUE(fails_with(verify(), "\"u\" is read at step 3, outside its life"));
}

TEST_F(BrokenStreaming, RowsThatAnotherInputNames) {
  weight("table").indices = id("others");
  EXPECT_TRUE(fails_with(verify(), "beyond the rows that \"others\" names"));
}

TEST_F(BrokenStreaming, MatrixTakenForATable) {
  weight("w").indices = id("ids");
  EXPECT_TRUE(fails_with(verify(), "\"w\" is read at step 4 beyond the rows"));
}

TEST_F(BrokenStreaming, PlaceBeyondTheWindow) {
  weight("w").offset = schema_.profiles[0].window_bytes - 256;
  EXPECT_TRUE(fails_with(verify(), "\"w\" cannot be streamed as planned"));
}

TEST_F(BrokenStreaming, WindowOverTheTensors) {
  schema_.profiles[0].window_bytes += 256;
  EXPECT_FALSE(verify().ok());
}

}  // namespace
}  // namespace memplan::test
