#pragma once

#include <unistd.h>

#include <string>

#include <onnx/defs/parser.h>

#include "schema/base/files.h"
#include "tests/support/status.h"

namespace memplan::test {

// A model in a file that lasts as long as this does.
class ModelFile {
 public:
  explicit ModelFile(const onnx::ModelProto& model) {
    must(write_file_atomically(path_, model.SerializeAsString()));
  }
  explicit ModelFile(const std::string& graph) : ModelFile(parse(graph)) {}
  ModelFile(const ModelFile&) = delete;
  ModelFile& operator=(const ModelFile&) = delete;
  ~ModelFile() { ::unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

  // From a graph in ONNX's text syntax.
  static onnx::ModelProto parse(const std::string& graph) {
    const std::string text = "<ir_version: 10, opset_import: [\"\" : 20]> g " + graph;
    onnx::ModelProto model;
    const auto status = onnx::OnnxParser::Parse(model, text.c_str());
    if (!status.IsOK()) throw std::runtime_error(status.ErrorMessage());
    return model;
  }

 private:
  static inline int count_ = 0;
  std::string path_ = testing::TempDir() + "memplan-" + std::to_string(::getpid()) + "-" +
                      std::to_string(count_++) + ".onnx";
};

}  // namespace memplan::test
