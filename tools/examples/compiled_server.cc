// Serves one request from a folder of `memplan compile`.
// usage: example_compiled_server FOLDER, for models/transformer_encoder.onnx.

#include <iostream>

#include <memplan/session.h>

int main(int /*argc*/, char** argv) try {
  const std::vector<std::int64_t> tokens = {3, 1, 4};
  const auto session = memplan::Session::create(argv[1]).value();
  const auto outputs =
      session.run({{"tokens", memplan::DatumType::kInt64, {1, 3}, tokens.data()}}).value();
  std::cout << outputs.front().data_as<float>()[0] << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
