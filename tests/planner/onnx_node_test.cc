// ONNX's own node tests, with their inputs made constant and their declared output shapes removed.

#include <memplan/planner.h>

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "tests/support/models.h"

namespace memplan::test {
namespace {

template <typename Message>
Message read(const std::filesystem::path& path) {
  Message message;
  EXPECT_TRUE(message.ParseFromString(must(read_file(path)))) << path;
  return message;
}

std::filesystem::path data_file(const std::filesystem::path& folder, const char* kind, int index) {
  return folder / "test_data_set_0" / (kind + std::to_string(index) + ".pb");
}

// Whether every output got its size.
bool check_case(const std::filesystem::path& folder, onnx::ModelProto model) {
  onnx::GraphProto& graph = *model.mutable_graph();
  for (int i = 0; i < graph.input_size(); ++i) {
    (*graph.add_initializer() = read<onnx::TensorProto>(data_file(folder, "input_", i)))
        .set_name(graph.input(i).name());
  }
  graph.clear_input();
  graph.clear_value_info();
  for (auto& output : *graph.mutable_output()) output.clear_type();
  const absl::StatusOr<PlanResult> result = plan_model(ModelFile(model).path());
  EXPECT_TRUE(result.ok()) << folder.filename() << result.status();
  bool is_resolved = result.ok();
  for (int i = 0; result.ok() && i < graph.output_size(); ++i) {
    const auto& tensors = result->schema.tensors;
    const TensorSlot& slot =
        result->schema.profiles[0]
            .tensors[std::ranges::find(tensors, graph.output(i).name(), &TensorInfo::name) -
                     tensors.begin()];
    const auto real = read<onnx::TensorProto>(data_file(folder, "output_", i));
    const bool is_dynamic = slot.placement == Placement::kDynamic;
    const auto agree = [&](std::int64_t dim, std::int64_t real_dim) {
      return dim == real_dim || (is_dynamic && dim == kUnknownDim);
    };
    EXPECT_TRUE(slot.shape ? std::ranges::equal(*slot.shape, real.dims(), agree) : is_dynamic)
        << folder.filename() << " output " << i << testing::PrintToString(slot.shape);
    EXPECT_TRUE(is_dynamic || static_cast<int>(slot.dtype) == real.data_type())
        << folder.filename() << " output " << i;
    is_resolved &= !is_dynamic;
  }
  return is_resolved;
}

TEST(OnnxNodeTests, NoShapeIsWrongAndNearlyAllResolve) {
  int total = 0;
  int resolved = 0;
  for (const auto& entry : std::filesystem::directory_iterator(MEMPLAN_ONNX_NODE_TESTS)) {
    const auto model = read<onnx::ModelProto>(entry.path() / "model.onnx");
    const auto is_tensor = [](const onnx::ValueInfoProto& value) {
      return value.type().has_tensor_type();
    };
    if (!std::ranges::all_of(model.graph().input(), is_tensor) ||
        !std::ranges::all_of(model.graph().output(), is_tensor))
      continue;
    ++total;
    if (check_case(entry.path(), model)) {
      ++resolved;
    } else {
      std::cout << "dynamic: " << entry.path().filename().string() << "\n";
    }
  }
  std::cout << resolved << " of " << total << " resolved\n";
  EXPECT_GT(total, 1700);
  EXPECT_GE(resolved, 0.97 * total);
}

}  // namespace
}  // namespace memplan::test
