// Times requests through one of the native ways in: ways_bench ort|c|c++ MODEL LIBRARY THREADS
//
// A line of its input is a request: for each tensor a name, a file, a type, a rank and the dims. It
// answers each with the seconds of the fastest run in a short turn.

#include <dlfcn.h>

#include <fstream>
#include <iostream>
#include <sstream>

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <memplan/c_api.h>
#include <memplan/inference_session.h>

#include "tools/bench/timing.h"

namespace {

struct Input {
  std::string name;
  std::string bytes;
  int dtype = 0;
  std::vector<std::int64_t> shape;
};
using Serve = std::function<void(std::vector<Input>&)>;

std::vector<Input> read_request(const std::string& line) {
  std::vector<Input> inputs;
  std::istringstream words(line);
  std::string path;
  std::size_t rank = 0;
  for (Input input; words >> input.name >> path >> input.dtype >> rank; inputs.push_back(input)) {
    input.shape.resize(rank);
    for (std::int64_t& size : input.shape) words >> size;
    input.bytes = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  }
  return inputs;
}

Serve through_ort(const char* model, const char* library, int threads) {
  const auto base =
      reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(dlopen(library, RTLD_NOW), "OrtGetApiBase"));
  Ort::InitApi(base()->GetApi(ORT_API_VERSION));
  static auto* const environment = new Ort::Env(ORT_LOGGING_LEVEL_ERROR);
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(threads);
  const auto session = std::make_shared<Ort::Session>(*environment, model, options);
  return [session, names = session->GetOutputNames()](std::vector<Input>& inputs) {
    const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    std::vector<const char*> input_names;
    std::vector<Ort::Value> values;
    for (auto& [name, bytes, dtype, shape] : inputs) {
      input_names.push_back(name.c_str());
      values.push_back(Ort::Value::CreateTensor(host, bytes.data(), bytes.size(), shape.data(),
                                                shape.size(),
                                                static_cast<ONNXTensorElementDataType>(dtype)));
    }
    std::vector<const char*> output_names(names.size());
    std::ranges::transform(names, output_names.begin(), &std::string::c_str);
    session->Run({}, input_names.data(), values.data(), values.size(), output_names.data(),
                 output_names.size());
  };
}

Serve through_cpp(const char* model, const char* library, int threads) {
  return [session = memplan::InferenceSession::create(
                        model, {.session = {.threads = threads, .onnxruntime = library}})
                        .value()](std::vector<Input>& inputs) {
    std::vector<memplan::NamedValue> values;
    values.reserve(inputs.size());
    for (const auto& [name, bytes, dtype, shape] : inputs)
      values.push_back({name,
                        {.dtype = static_cast<memplan::DatumType>(dtype),
                         .shape = shape,
                         .data = bytes.data()}});
    memplan::bench::keep(session.run(values).value().data());
  };
}

Serve through_c(const char* model, const char* library, int threads) {
  const auto check = [](memplan_status* status) {
    if (status != nullptr) throw std::runtime_error(memplan_status_message(status));
  };
  const memplan_session_options own{
      .struct_size = sizeof own, .threads = threads, .onnxruntime = library};
  const memplan_inference_options options{.struct_size = sizeof options, .session = &own};
  memplan_inference_session* session = nullptr;
  check(memplan_inference_create(model, &options, &session));
  return [=](std::vector<Input>& inputs) {
    std::vector<const char*> names;
    std::vector<memplan_value> values;
    for (const auto& [name, bytes, dtype, shape] : inputs) {
      names.push_back(name.c_str());
      values.push_back(
          {.dtype = dtype, .shape = shape.data(), .rank = std::ssize(shape), .data = bytes.data()});
    }
    const memplan_value* outputs = nullptr;
    memplan_results* results = nullptr;
    check(memplan_inference_run_values(session, names.data(), values.data(), values.size(), nullptr,
                                       0, nullptr, &outputs, &results));
    memplan_free(results);
  };
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr double kNanosecondsOfATurn = 5e7;
  if (argc != 5) return 2;
  const std::string way = argv[1];
  const auto open = way == "ort" ? through_ort : way == "c" ? through_c : through_cpp;
  const Serve serve = open(argv[2], argv[3], std::stoi(argv[4]));
  for (std::string line; std::getline(std::cin, line);) {
    std::vector<Input> inputs = read_request(line);
    double best = 1e300;
    for (double spent = 0; spent < kNanosecondsOfATurn;) {
      const double own = memplan::bench::race(1, {[&] { serve(inputs); }}).front();
      best = std::min(best, own);
      spent += own;
    }
    std::cout << best / 1e9 << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
