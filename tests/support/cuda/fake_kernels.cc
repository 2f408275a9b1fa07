// Kernel launches, the rest of the runtime that ONNX Runtime's CUDA provider needs, and the
// functions through which Python tests look at the stand-in.

#include "tests/support/cuda/fake_kernels.h"

#include <cxxabi.h>

#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <utility>

#include "tests/support/cuda/fake_cudart.h"

namespace memplan::fake {
namespace {

struct Signature {
  std::string name;
  std::vector<std::string> parameters;
};

struct Launch {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

struct Kernels {
  std::mutex mutex;
  std::map<const void*, const char*> mangled_names;
  std::string log;  // A line for each kernel that has run: "name r<address>... w<address>...".
  std::string answer;
};

Kernels& kernels() {
  static auto* const all = new Kernels();
  return *all;
}

thread_local Launch pending_launch;

// From "void space::Name<int>(float const*, Pair<int, int>)".
Signature signature_of(const char* mangled) {
  const std::unique_ptr<char, decltype(&std::free)> text(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), &std::free);
  Signature signature;
  std::string word;
  int depth = 0;
  for (const char letter : std::string(text != nullptr ? text.get() : "")) {
    depth -= letter == '>' || letter == ')' ? 1 : 0;
    if (depth == 0 && (letter == '<' || letter == '(')) {
      if (!word.empty()) signature.name = std::exchange(word, "");
      signature.parameters = {""};
    } else if (depth == 0 && letter != '>' && letter != ')') {
      word += letter;
      if (letter == ' ' || letter == ':') word.clear();
    } else if (depth == 1 && letter == ',') {
      signature.parameters.emplace_back();
    } else if (depth > 0) {
      signature.parameters.back() += letter;
    }
    depth += letter == '<' || letter == '(' ? 1 : 0;
  }
  return signature;
}

// A pointer to const is an input, and any other an output. Those within structs are not seen.
cudaError_t launch_kernel(const void* function, void** arguments, cudaStream_t stream) {
  std::unique_lock lock(kernels().mutex);
  const Signature signature = signature_of(kernels().mangled_names.at(function));
  lock.unlock();
  std::vector<const void*> inputs;
  std::vector<const void*> outputs;
  for (std::size_t i = 0; i < signature.parameters.size(); ++i) {
    const std::string& type = signature.parameters[i];
    if (!type.ends_with('*')) continue;
    (type.ends_with(" const*") ? inputs : outputs).push_back(*static_cast<void**>(arguments[i]));
  }
  queue_kernel(stream, signature.name, std::move(inputs), std::move(outputs));
  return cudaSuccess;
}

void run_kernel(const std::string& name, const std::vector<const void*>& inputs,
                const std::vector<const void*>& outputs) {
  std::ostringstream line;
  line << name;
  std::string seen = name;
  for (const void* input : inputs) {
    line << " r" << input;
    if (const std::uint8_t* bytes = bytes_at(input, 4)) seen.append(bytes, bytes + 4);
  }
  const std::uint32_t result = 0x3f800000 | (std::hash<std::string>()(seen) & 0x7fffff);
  for (const void* output : outputs) {
    line << " w" << output;
    if (std::uint8_t* bytes = bytes_at(output, 4)) std::memcpy(bytes, &result, 4);
  }
  const std::scoped_lock lock(kernels().mutex);
  kernels().log += line.str() + "\n";
}

const char* answer(std::string text) {
  kernels().answer = std::move(text);
  return kernels().answer.c_str();
}

[[gnu::constructor]] void behave_like_a_gpu() { finish_work_when_polled(); }

}  // namespace

void queue_kernel(cudaStream_t stream, const std::string& name, std::vector<const void*> inputs,
                  std::vector<const void*> outputs) {
  int current = 0;
  cudaGetDevice(&current);
  if (current != device_of_stream(stream))
    note_violation(name + " is launched while another device is current");
  std::map<const void*, unsigned long long> allocations;
  for (auto* pointers : {&inputs, &outputs}) {
    std::erase_if(*pointers, [](const void* pointer) { return device_of(pointer) < 0; });
    for (const void* pointer : *pointers) {
      allocations[pointer] = allocation_at(pointer);
      if (device_of(pointer) != current) note_violation(name + " is given another device's memory");
    }
  }
  queue(stream, [=] {
    for (const auto& [pointer, allocation] : allocations) {
      if (allocation_at(pointer) != allocation)
        note_violation(name + " runs on memory that was freed");
    }
    run_kernel(name, inputs, outputs);
  });
}

}  // namespace memplan::fake

namespace fake = memplan::fake;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// bugprone-reserved-identifier)
extern "C" {

std::int64_t stand_in_calls(const char* function) { return fake::calls(function); }
std::int64_t stand_in_live_bytes() { return fake::live_bytes(); }
const char* stand_in_take_kernels() {
  const std::scoped_lock lock(fake::kernels().mutex);
  return fake::answer(std::exchange(fake::kernels().log, ""));
}
const char* stand_in_take_violations() {
  std::string lines;
  for (const std::string& violation : fake::take_violations()) lines += violation + "\n";
  return fake::answer(lines);
}

void** __cudaRegisterFatBinary(void* /*binary*/) {
  static void* handle = nullptr;
  return &handle;
}
void __cudaRegisterFunction(void** /*binary*/, const char* function, char* /*on_device*/,
                            const char* name) {
  const std::scoped_lock lock(fake::kernels().mutex);
  fake::kernels().mangled_names[function] = name;
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     cudaStream_t stream) {
  fake::pending_launch = {grid, block, shared_bytes, stream};
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       cudaStream_t* stream) {
  const fake::Launch& launch = fake::pending_launch;
  *grid = launch.grid;
  *block = launch.block;
  *shared_bytes = launch.shared_bytes;
  *stream = launch.stream;
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}
cudaError_t __cudaLaunchKernel(const void* function, dim3 /*grid*/, dim3 /*block*/,
                               void** arguments, std::size_t /*shared*/, cudaStream_t stream) {
  return fake::launch_kernel(function, arguments, stream);
}
cudaError_t cudaLaunchKernel(const void* function, dim3 /*grid*/, dim3 /*block*/, void** arguments,
                             std::size_t /*shared*/, cudaStream_t stream) {
  return fake::launch_kernel(function, arguments, stream);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* function,
                                void** arguments) {
  return fake::launch_kernel(function, arguments, launch->stream);
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  fake::queue(stream, [=] { function(argument); });
  return cudaSuccess;
}

// A GPU of compute capability 8.0.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  properties->major = 8;
  properties->totalGlobalMem = std::size_t{40} << 30;
  properties->warpSize = 32;
  properties->multiProcessorCount = 108;
  properties->maxThreadsPerBlock = 1024;
  properties->maxThreadsPerMultiProcessor = 2048;
  properties->sharedMemPerBlock = 48 << 10;
  properties->sharedMemPerBlockOptin = 163 << 10;
  properties->sharedMemPerMultiprocessor = 164 << 10;
  for (int axis = 0; axis < 3; ++axis) {
    properties->maxThreadsDim[axis] = 1024;
    properties->maxGridSize[axis] = axis == 0 ? INT32_MAX : 65535;
  }
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, device);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = properties.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = properties.minor; break;
    case cudaDevAttrWarpSize: *value = properties.warpSize; break;
    case cudaDevAttrMultiProcessorCount: *value = properties.multiProcessorCount; break;
    case cudaDevAttrMaxThreadsPerBlock: *value = properties.maxThreadsPerBlock; break;
    default: *value = properties.maxGridSize[1];
  }
  return cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*function*/) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->ptxVersion = 80;
  attributes->binaryVersion = 80;
  return cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* /*function*/,
                                                                   int /*threads*/,
                                                                   std::size_t /*shared*/,
                                                                   unsigned /*flags*/) {
  *blocks = 1;
  return cudaSuccess;
}
cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }
cudaError_t cudaMemGetInfo(std::size_t* available, std::size_t* total) {
  *total = std::size_t{40} << 30;
  *available = *total - fake::live_bytes();
  return cudaSuccess;
}
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

// Other forms of what fake_cudart.cc has.
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  unsigned long long id = 0;
  cudaGraph_t graph = nullptr;
  return cudaStreamGetCaptureInfo(stream, status, &id, &graph);
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t queued = cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return queued != cudaSuccess ? queued : cudaStreamSynchronize(nullptr);
}
cudaError_t cudaMemset(void* pointer, int value, std::size_t bytes) {
  if (fake::has_unordered_work()) fake::note_violation("cudaMemset overtakes work that is queued");
  const cudaError_t queued = cudaMemsetAsync(pointer, value, bytes, nullptr);
  return queued != cudaSuccess ? queued : cudaStreamSynchronize(nullptr);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name,
// bugprone-reserved-identifier)
