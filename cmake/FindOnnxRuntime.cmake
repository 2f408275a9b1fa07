# Defines OnnxRuntime::headers and OnnxRuntime::onnxruntime. ONNX Runtime's own CMake package is
# missing from its release archives, and names the wrong include folder in some distributions.
find_path(OnnxRuntime_INCLUDE_DIR onnxruntime_cxx_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(OnnxRuntime_LIBRARY onnxruntime)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(OnnxRuntime
  REQUIRED_VARS OnnxRuntime_LIBRARY OnnxRuntime_INCLUDE_DIR)

if(OnnxRuntime_FOUND)
  file(STRINGS ${OnnxRuntime_INCLUDE_DIR}/onnxruntime_c_api.h OnnxRuntime_API_VERSION
    REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" OnnxRuntime_API_VERSION "${OnnxRuntime_API_VERSION}")
endif()
if(OnnxRuntime_FOUND AND NOT TARGET OnnxRuntime::onnxruntime)
  add_library(OnnxRuntime::headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(OnnxRuntime::headers INTERFACE ${OnnxRuntime_INCLUDE_DIR})
  add_library(OnnxRuntime::onnxruntime SHARED IMPORTED GLOBAL)
  set_target_properties(OnnxRuntime::onnxruntime PROPERTIES IMPORTED_LOCATION ${OnnxRuntime_LIBRARY})
  target_link_libraries(OnnxRuntime::onnxruntime INTERFACE OnnxRuntime::headers)
endif()
