#pragma once

#include <chrono>
#include <set>

#include <nlohmann/json.hpp>

#include <memplan/inference_session.h>

namespace memplan::triton {

using Json = nlohmann::json;

// What a model's configuration and its files say.
struct ModelConfig {
  // `config` is completed from the model if that is asked for, and is held against it either way.
  // `default_batch` is the largest for a model that could have a batch, and whose config has none.
  static absl::StatusOr<ModelConfig> read(const std::string& version_folder, Json& config,
                                          bool completes, std::int64_t default_batch);

  std::string path;
  bool is_compiled = false;
  InferenceOptions options = {};
  std::int64_t most_rows = 0;  // 0 if requests have no batch.
  // Otherwise the first axis only looks like one, and joining requests along it may mix them.
  bool declares_batch = false;
  // The model's. The sequence batcher adds its controls to those.
  std::set<std::string> inputs = {};
  std::set<std::string> scalars = {};  // Triton has none, so it is shown one element for each.
  // The largest request, if the config fixes all of its sizes. It has no values.
  std::optional<std::vector<NamedValue>> largest_request = std::nullopt;

  struct Sequences {
    std::size_t most_on_an_instance = 0;
    std::chrono::microseconds longest_pause{};  // Between two runs of an instance that has one.
  };
  std::optional<Sequences> sequences = std::nullopt;  // Set if each gets a State.
  std::optional<std::int64_t> last_tokens = std::nullopt;
};

}  // namespace memplan::triton
