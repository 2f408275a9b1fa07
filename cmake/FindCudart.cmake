# The CUDA runtime alone. FindCUDAToolkit wants nvcc, and without it mixes the headers of one
# toolkit with the libraries of another.
#
# Defines Cudart::headers and Cudart::cudart (static, so programs need only a driver).
# Looks in CUDAToolkit_ROOT, CMAKE_PREFIX_PATH, CUDA_PATH and /usr/local/cuda, in that order.
set(_cudart_target targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
find_path(Cudart_INCLUDE_DIR cuda_runtime_api.h
  PATHS ${CUDAToolkit_ROOT} ${CMAKE_PREFIX_PATH} ENV CUDA_PATH /usr/local/cuda /usr
  PATH_SUFFIXES ${_cudart_target}/include targets/sbsa-linux/include include
  NO_DEFAULT_PATH)
find_library(Cudart_LIBRARY cudart_static
  PATHS ${Cudart_INCLUDE_DIR}/..
  PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE}
  NO_DEFAULT_PATH)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Cudart REQUIRED_VARS Cudart_LIBRARY Cudart_INCLUDE_DIR
  REASON_FAILURE_MESSAGE "Set CUDAToolkit_ROOT to a CUDA 12 or 13 toolkit, or MEMPLAN_CUDA to OFF.")

if(Cudart_FOUND AND NOT TARGET Cudart::cudart)
  find_package(Threads REQUIRED)
  add_library(Cudart::headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(Cudart::headers INTERFACE ${Cudart_INCLUDE_DIR})
  add_library(Cudart::cudart STATIC IMPORTED GLOBAL)
  set_target_properties(Cudart::cudart PROPERTIES IMPORTED_LOCATION ${Cudart_LIBRARY})
  target_link_libraries(Cudart::cudart INTERFACE Cudart::headers Threads::Threads ${CMAKE_DL_LIBS} rt)
endif()
