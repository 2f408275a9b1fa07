// What the Python package cannot do through ctypes. It uses only Python's stable ABI and libc, so
// one build serves every interpreter.

#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <cstdint>
#include <cstdlib>

#include <dlpack/dlpack.h>
#include <onnxruntime_c_api.h>

namespace {

const OrtApiBase* onnxruntime_api = nullptr;
thread_local const OrtSessionOptions* latest_options = nullptr;

constexpr std::uint32_t kFirstToListConfigEntries = 23;

constexpr const char* kVersioned = "dltensor_versioned";
constexpr const char* kLegacy = "dltensor";

// A consumer renames the capsule when it takes the tensor over.
template <typename Managed>
void delete_unless_taken(PyObject* capsule, const char* name) {
  if (PyCapsule_IsValid(capsule, name) == 0) return;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, name));
  managed->deleter(managed);
}

void destroy_capsule(PyObject* capsule) {
  delete_unless_taken<DLManagedTensorVersioned>(capsule, kVersioned);
  delete_unless_taken<DLManagedTensor>(capsule, kLegacy);
}

void delete_legacy(DLManagedTensor* legacy) {
  auto* managed = static_cast<DLManagedTensorVersioned*>(legacy->manager_ctx);
  managed->deleter(managed);
  std::free(legacy);
}

PyObject* legacy_capsule(DLManagedTensorVersioned* managed) {
  auto* legacy = static_cast<DLManagedTensor*>(std::malloc(sizeof(DLManagedTensor)));
  if (legacy == nullptr) return PyErr_NoMemory();
  *legacy = {managed->dl_tensor, managed, delete_legacy};
  PyObject* capsule = PyCapsule_New(legacy, kLegacy, destroy_capsule);
  if (capsule == nullptr) std::free(legacy);
  return capsule;
}

}  // namespace

// Takes `managed` over, also if it fails.
extern "C" PyObject* memplan_python_capsule(DLManagedTensorVersioned* managed, bool is_versioned) {
  PyObject* capsule =
      is_versioned ? PyCapsule_New(managed, kVersioned, destroy_capsule) : legacy_capsule(managed);
  if (capsule == nullptr) managed->deleter(managed);
  return capsule;
}

// ONNX Runtime's Python module exports no API, but passes it to a library of custom operators.
// NOLINTNEXTLINE(readability-identifier-naming): the name that it looks for.
extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* api) {
  latest_options = options;
  onnxruntime_api = api;
  return nullptr;
}

extern "C" const OrtApiBase* memplan_python_onnxruntime_api() { return onnxruntime_api; }

// A list of (key, value), for the options on which this thread has just registered this library.
// Python's SessionOptions can only be asked for an entry by its key.
extern "C" PyObject* memplan_python_config_entries() {
  const OrtApi& api = *onnxruntime_api->GetApi(kFirstToListConfigEntries);
  OrtKeyValuePairs* pairs = nullptr;
  if (OrtStatus* status = api.GetSessionOptionsConfigEntries(latest_options, &pairs)) {
    PyErr_SetString(PyExc_RuntimeError, api.GetErrorMessage(status));
    api.ReleaseStatus(status);
    return nullptr;
  }
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  std::size_t count = 0;
  api.GetKeyValuePairs(pairs, &keys, &values, &count);
  PyObject* entries = PyList_New(static_cast<Py_ssize_t>(count));
  for (std::size_t i = 0; entries != nullptr && i < count; ++i) {
    PyObject* entry = Py_BuildValue("ss", keys[i], values[i]);
    if (entry == nullptr || PyList_SetItem(entries, static_cast<Py_ssize_t>(i), entry) != 0)
      Py_CLEAR(entries);
  }
  api.ReleaseKeyValuePairs(pairs);
  return entries;
}
