// The part of Triton's interface for backends that memplan calls, as of its version 1.19. No
// package has Triton's headers. The server defines these functions.
#pragma once

#include <cstddef>
#include <cstdint>

#include <absl/status/status.h>

namespace memplan::triton {

inline constexpr std::uint32_t kApiMajor = 1;
inline constexpr std::uint32_t kApiMinor = 19;

struct Backend;
struct Error;
struct Input;
struct Instance;
struct Message;
struct Metric;
struct MetricFamily;
struct Model;
struct Output;
struct Parameter;
struct Request;
struct Response;

// NOLINTBEGIN(performance-enum-size, readability-identifier-naming): they are Triton's.
enum class ErrorCode : int {
  kInternal = 1,
  kNotFound,
  kInvalidArgument,
  kUnavailable,
  kUnsupported,
  kCancelled = 7
};
enum class InstanceKind : int { kCpu = 1, kGpu };
enum class LogLevel : int { kWarning = 1 };
enum class MemoryType : int { kCpu, kPinned, kGpu };
enum class MetricKind : int { kCounter, kGauge };
enum class ParameterType : int { kString };
using DataType = int;  // See data_types.h.

inline constexpr std::uint32_t kSequenceStarts = 1;
inline constexpr std::uint32_t kSequenceEnds = 2;
inline constexpr std::uint32_t kReleaseAll = 1;
inline constexpr std::uint32_t kFinalResponse = 1;
inline constexpr std::uint32_t kConfigVersion = 1;

extern "C" {
Error* TRITONSERVER_ErrorNew(ErrorCode code, const char* message);
const char* TRITONSERVER_ErrorMessage(Error* error);
void TRITONSERVER_ErrorDelete(Error* error);
Error* TRITONSERVER_LogMessage(LogLevel level, const char* file, int line, const char* text);
Error* TRITONSERVER_MessageNewFromSerializedJson(Message** message, const char* json,
                                                 std::size_t size);
Error* TRITONSERVER_MessageSerializeToJson(Message* message, const char** json, std::size_t* size);
Error* TRITONSERVER_MessageDelete(Message* message);

Parameter* TRITONSERVER_ParameterNew(const char* name, ParameterType type, const void* value);
void TRITONSERVER_ParameterDelete(Parameter* parameter);
Error* TRITONSERVER_MetricFamilyNew(MetricFamily** family, MetricKind kind, const char* name,
                                    const char* description);
Error* TRITONSERVER_MetricFamilyDelete(MetricFamily* family);
Error* TRITONSERVER_MetricNew(Metric** metric, MetricFamily* family, Parameter** labels,
                              std::uint64_t count);
Error* TRITONSERVER_MetricIncrement(Metric* metric, double by);
Error* TRITONSERVER_MetricDelete(Metric* metric);

Error* TRITONBACKEND_ApiVersion(std::uint32_t* major, std::uint32_t* minor);
Error* TRITONBACKEND_BackendConfig(Backend* backend, Message** config);
Error* TRITONBACKEND_BackendState(Backend* backend, void** state);
Error* TRITONBACKEND_BackendSetState(Backend* backend, void* state);

Error* TRITONBACKEND_ModelBackend(Model* model, Backend** backend);
Error* TRITONBACKEND_ModelName(Model* model, const char** name);
Error* TRITONBACKEND_ModelVersion(Model* model, std::uint64_t* version);
Error* TRITONBACKEND_ModelRepository(Model* model, int* kind, const char** location);
Error* TRITONBACKEND_ModelConfig(Model* model, std::uint32_t version, Message** config);
Error* TRITONBACKEND_ModelAutoCompleteConfig(Model* model, bool* completes);
Error* TRITONBACKEND_ModelSetConfig(Model* model, std::uint32_t version, Message* config);
Error* TRITONBACKEND_ModelState(Model* model, void** state);
Error* TRITONBACKEND_ModelSetState(Model* model, void* state);

Error* TRITONBACKEND_ModelInstanceModel(Instance* instance, Model** model);
Error* TRITONBACKEND_ModelInstanceKind(Instance* instance, InstanceKind* kind);
Error* TRITONBACKEND_ModelInstanceDeviceId(Instance* instance, std::int32_t* device);
Error* TRITONBACKEND_ModelInstanceState(Instance* instance, void** state);
Error* TRITONBACKEND_ModelInstanceSetState(Instance* instance, void* state);
// The times are when the work started, when the run started and ended, and when the work ended.
Error* TRITONBACKEND_ModelInstanceReportStatistics(Instance* instance, Request* request,
                                                   bool has_succeeded, std::uint64_t, std::uint64_t,
                                                   std::uint64_t, std::uint64_t);
Error* TRITONBACKEND_ModelInstanceReportBatchStatistics(Instance* instance, std::uint64_t rows,
                                                        std::uint64_t, std::uint64_t, std::uint64_t,
                                                        std::uint64_t);

Error* TRITONBACKEND_RequestIsCancelled(Request* request, bool* is_cancelled);
Error* TRITONBACKEND_RequestFlags(Request* request, std::uint32_t* flags);
Error* TRITONBACKEND_RequestCorrelationId(Request* request, std::uint64_t* id);
Error* TRITONBACKEND_RequestCorrelationIdString(Request* request, const char** id);
Error* TRITONBACKEND_RequestInputCount(Request* request, std::uint32_t* count);
Error* TRITONBACKEND_RequestInputByIndex(Request* request, std::uint32_t index, Input** input);
Error* TRITONBACKEND_RequestOutputCount(Request* request, std::uint32_t* count);
Error* TRITONBACKEND_RequestOutputName(Request* request, std::uint32_t index, const char** name);
Error* TRITONBACKEND_RequestOutputBufferProperties(Request* request, const char* name,
                                                   std::size_t* bytes, MemoryType* type,
                                                   std::int64_t* device);
Error* TRITONBACKEND_RequestRelease(Request* request, std::uint32_t flags);
Error* TRITONBACKEND_InputProperties(Input* input, const char** name, DataType* type,
                                     const std::int64_t** shape, std::uint32_t* rank,
                                     std::uint64_t* bytes, std::uint32_t* buffers);
Error* TRITONBACKEND_InputBuffer(Input* input, std::uint32_t index, const void** data,
                                 std::uint64_t* bytes, MemoryType* type, std::int64_t* device);

Error* TRITONBACKEND_ResponseNew(Response** response, Request* request);
Error* TRITONBACKEND_ResponseOutput(Response* response, Output** output, const char* name,
                                    DataType type, const std::int64_t* shape, std::uint32_t rank);
Error* TRITONBACKEND_OutputBuffer(Output* output, void** data, std::uint64_t bytes,
                                  MemoryType* type, std::int64_t* device);
Error* TRITONBACKEND_ResponseSend(Response* response, std::uint32_t flags, Error* error);
}
// NOLINTEND(performance-enum-size, readability-identifier-naming)

absl::Status check(Error* error);  // It takes the error over.
Error* error_for(const absl::Status& status);
void warn(const std::string& text);

}  // namespace memplan::triton
