// A run of either kind of session, from Python's objects to Python's objects. The kernels leave the
// processor's caches cold, so each Python function around them would cost some microseconds. Arrays
// of NumPy's own numbers are therefore handled here, and the package is asked about all else.

#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#define NPY_NO_DEPRECATED_API NPY_1_20_API_VERSION
#include <numpy/ndarrayobject.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>

#include <memplan/c_api.h>
#include <onnxruntime_c_api.h>

#include "binding.h"

namespace {

struct NumberType {
  int numpy;
  std::int64_t onnx;
};

constexpr std::array<NumberType, 14> kNumberTypes = {{
    {NPY_FLOAT32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
    {NPY_INT64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
    {NPY_INT32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
    {NPY_INT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16},
    {NPY_INT8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8},
    {NPY_UINT64, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64},
    {NPY_UINT32, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32},
    {NPY_UINT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16},
    {NPY_UINT8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},
    {NPY_BOOL, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL},
    {NPY_FLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
    {NPY_FLOAT64, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE},
    {NPY_COMPLEX64, ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64},
    {NPY_COMPLEX128, ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128},
}};

// As the package's class of the same name.
enum class Door : int { kSession, kBindingIfReady, kBinding };  // NOLINT(performance-enum-size)

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Release>;

struct Free {
  void operator()(void* memory) const { PyMem_Free(memory); }
};
template <typename Element>
using Elements = std::unique_ptr<Element[], Free>;  // NOLINT(modernize-avoid-c-arrays)

template <typename Element>
Elements<Element> allocate(Py_ssize_t count) {
  void* memory = PyMem_Calloc(static_cast<std::size_t>(count), sizeof(Element));
  return Elements<Element>(static_cast<Element*>(memory));
}

// Takes `handle` over, also if it fails.
Reference owner_of(void* handle) {
  Reference capsule(PyCapsule_New(
      handle, nullptr, [](PyObject* own) { memplan_free(PyCapsule_GetPointer(own, nullptr)); }));
  if (!capsule) memplan_free(handle);
  return capsule;
}

// False unless each is bytes or a str that can stand as a C string.
bool find_texts(PyObject* names, const char** texts) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(names); ++i) {
    PyObject* name = PyTuple_GetItem(names, i);
    Py_ssize_t size = PyBytes_Check(name) ? PyBytes_Size(name) : 0;
    texts[i] = PyBytes_Check(name) ? PyBytes_AsString(name) : PyUnicode_AsUTF8AndSize(name, &size);
    PyErr_Clear();
    if (texts[i] == nullptr || std::strlen(texts[i]) != static_cast<std::size_t>(size))
      return false;
  }
  return true;
}

using Shape = std::array<std::int64_t, 8>;

// The shape is a copy, since another thread may set the array's.
bool describe_array(PyObject* feed, Shape& shape, memplan_value& value) {
  if (!PyArray_CheckExact(feed)) return false;
  auto* array = reinterpret_cast<PyArrayObject*>(feed);
  const auto* type = std::ranges::find(kNumberTypes, PyArray_TYPE(array), &NumberType::numpy);
  const auto rank = static_cast<std::size_t>(PyArray_NDIM(array));
  if (type == kNumberTypes.end() || !PyArray_ISCARRAY_RO(array) || rank > shape.size())
    return false;
  std::copy_n(PyArray_DIMS(array), rank, shape.begin());
  value.kind = MEMPLAN_TENSOR;
  value.dtype = type->onnx;
  value.shape = shape.data();
  value.rank = PyArray_NDIM(array);
  value.data = PyArray_DATA(array);
  return true;
}

// A view of so few elements would take more memory than a copy.
bool is_better_copied(const memplan_value& value) {
  constexpr npy_intp kMostElementsToCopy = 512;
  return PyArray_MultiplyList(value.shape, static_cast<int>(value.rank)) <= kMostElementsToCopy;
}

PyObject* to_array(const memplan_results* results, std::size_t index, const memplan_value& value,
                   int type) {
  const auto rank = static_cast<int>(value.rank);
  if (is_better_copied(value)) {
    auto* copy = reinterpret_cast<PyArrayObject*>(PyArray_SimpleNew(rank, value.shape, type));
    if (copy != nullptr)
      std::copy_n(static_cast<const char*>(value.data), PyArray_NBYTES(copy), PyArray_BYTES(copy));
    return reinterpret_cast<PyObject*>(copy);
  }
  // A handle of its own, so that holding one output does not hold the others.
  memplan_tensor* tensor = nullptr;
  if (memplan_status* status = memplan_results_tensor(results, index, &tensor)) {
    PyErr_SetString(PyExc_MemoryError, memplan_status_message(status));
    memplan_free(status);
    return nullptr;
  }
  Reference owner = owner_of(tensor);
  if (!owner) return nullptr;
  Reference view(PyArray_SimpleNewFromData(rank, value.shape, type, const_cast<void*>(value.data)));
  if (!view) return nullptr;
  auto* array = reinterpret_cast<PyArrayObject*>(view.get());
  return PyArray_SetBaseObject(array, owner.release()) == 0 ? view.release() : nullptr;
}

// Takes `results` over.
PyObject* to_list(memplan_results* results, const memplan_value* outputs, bool are_on_host,
                  PyObject* convert) {
  const Reference owner = owner_of(results);
  if (!owner) return nullptr;
  std::int64_t count = 0;
  memplan_free(memplan_results_count(results, &count));
  Reference list(PyList_New(count));
  for (Py_ssize_t i = 0; list && i < count; ++i) {
    const memplan_value& value = outputs[i];
    const auto* type = std::ranges::find(kNumberTypes, value.dtype, &NumberType::onnx);
    PyObject* made =
        are_on_host && value.kind == MEMPLAN_TENSOR && type != kNumberTypes.end()
            ? to_array(results, static_cast<std::size_t>(i), value, type->numpy)
            : PyObject_CallFunction(convert, "ONnNi", owner.get(), PyLong_FromVoidPtr(results), i,
                                    PyLong_FromVoidPtr(const_cast<memplan_value*>(&value)),
                                    static_cast<int>(is_better_copied(value)));
    if (made == nullptr || PyList_SetItem(list.get(), i, made) != 0) return nullptr;
  }
  return list.release();
}

}  // namespace

// Gives the list of outputs, or the address of a status. `feeds` has arrays, or else `described`
// has a value for each. It gives None, without having run, for a feed or a name that it cannot
// take. `convert(owner, results, index, value, is_better_copied)` makes an output that is no array
// of numbers on the host.
extern "C" PyObject* memplan_python_run(const void* session, Door door, PyObject* input_names,
                                        PyObject* feeds, const memplan_value* described,
                                        PyObject* output_names, const memplan_run_options* given,
                                        bool are_on_host, PyObject* convert) {
  if (PyArray_ImportNumPyAPI() != 0) return nullptr;
  const Py_ssize_t input_count = PyTuple_Size(input_names);
  const Py_ssize_t output_count = PyTuple_Size(output_names);
  const auto names = allocate<const char*>(input_count + output_count);
  const auto values = allocate<memplan_value>(input_count);
  const auto shapes = allocate<Shape>(input_count);
  if (!names || !values || !shapes) return PyErr_NoMemory();
  const char** wanted = names.get() + input_count;
  if (!find_texts(input_names, names.get()) || !find_texts(output_names, wanted)) Py_RETURN_NONE;
  for (Py_ssize_t i = 0; described == nullptr && i < input_count; ++i) {
    if (!describe_array(PyTuple_GetItem(feeds, i), shapes.get()[i], values.get()[i]))
      Py_RETURN_NONE;
  }

  memplan_run_options defaults{};
  defaults.struct_size = sizeof(defaults);
  defaults.output_place = MEMPLAN_ON_HOST;
  const memplan_value* outputs = nullptr;
  memplan_results* results = nullptr;
  const auto run = [&](auto function, auto... first) {
    return function(first..., names.get(), described != nullptr ? described : values.get(),
                    static_cast<std::size_t>(input_count), wanted,
                    static_cast<std::size_t>(output_count), given != nullptr ? given : &defaults,
                    &outputs, &results);
  };
  PyThreadState* thread = PyEval_SaveThread();
  memplan_status* status =
      door == Door::kSession
          ? run(memplan_session_run_values, static_cast<const memplan_session*>(session))
          : run(memplan_binding_run, static_cast<const memplan_inference_session*>(session),
                door == Door::kBinding ? 1 : 0);
  PyEval_RestoreThread(thread);
  if (status != nullptr) return PyLong_FromVoidPtr(status);
  return to_list(results, outputs, are_on_host, convert);
}
