// What any planner must at least do: parse a model and call ONNX's shape inference.

#include <fstream>

#include <onnx/shape_inference/implementation.h>

int main(int /*argc*/, char** argv) try {
  onnx::ModelProto model;
  std::ifstream file(argv[1], std::ios::binary);
  if (!model.ParseFromIstream(&file)) return 1;
  onnx::shape_inference::InferShapes(model);
} catch (const std::exception&) {
  return 1;
}
