// Eight threads serve a transformer and a CNN at mixed sizes, out of one arena and one budget.
// usage: example_server ENCODER ENCODER_PLAN CNN CNN_PLAN, for models/transformer_encoder.onnx and
// models/residual_cnn.onnx.

#include <atomic>
#include <cmath>
#include <iostream>
#include <numeric>
#include <thread>

#include <memplan/session.h>

namespace {

using memplan::DatumType;

// An encoder with no positions gives equal tokens equal outputs.
bool encode(const memplan::Session& encoder, std::int64_t length) {
  const std::vector<std::int64_t> tokens(length, 7);
  auto outputs = encoder.run({{"tokens", DatumType::kInt64, {1, length}, tokens.data()}});
  if (!outputs.ok()) return false;
  const float* hidden = outputs->front().data_as<float>();
  return std::abs(hidden[0] - hidden[(length - 1) * 32]) < 1e-4;
}

// The probabilities of each image add up to 1.
bool classify(const memplan::Session& cnn, std::int64_t batch) {
  const std::vector<float> images(batch * 3 * 32 * 32, 0.5F);
  auto outputs = cnn.run({{"image", DatumType::kFloat32, {batch, 3, 32, 32}, images.data()}});
  if (!outputs.ok()) return false;
  const float* probabilities = outputs->front().data_as<float>();
  return std::abs(std::reduce(probabilities, probabilities + batch * 10) -
                  static_cast<float>(batch)) < 1e-4;
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const std::vector plans = {memplan::load_schema(argv[2]).value(),
                             memplan::load_schema(argv[4]).value()};
  const memplan::ArenaSetOptions shared{.device = memplan::Device::host(),
                                        .features = memplan::FeatureSet::all(),
                                        .budget = memplan::MemoryBudget(8 << 20)};
  const auto arenas = memplan::ArenaSet::create(plans, shared).value();
  const auto encoder =
      memplan::Session::create(argv[1], plans[0], {.threads = 1, .arenas = arenas}).value();
  const auto cnn =
      memplan::Session::create(argv[3], plans[1], {.threads = 1, .arenas = arenas}).value();

  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> workers(8);
    for (std::jthread& worker : workers) {
      worker = std::jthread([&] {
        for (int request = 0; request < 100; ++request) {
          if (!encode(encoder, 1 + request % 64)) ++wrong;
          if (!classify(cnn, 1 + request % 4)) ++wrong;
        }
      });
    }
  }
  const memplan::ArenaSetStats stats = arenas.stats();
  std::cout << stats.acquisitions << " requests, " << wrong << " wrong, " << stats.waits
            << " waited, one arena of " << stats.arena_bytes << " bytes\n";
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
