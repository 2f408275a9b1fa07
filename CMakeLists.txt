cmake_minimum_required(VERSION 3.25)
project(memplan VERSION 0.1.0 LANGUAGES CXX)

# As a subproject the default is the runtime alone, which needs neither ONNX nor protobuf.
option(MEMPLAN_BUILD_PLANNER "Build the planner and the command line" ${PROJECT_IS_TOP_LEVEL})
option(MEMPLAN_BUILD_TESTS "Build the tests and examples" OFF)
option(MEMPLAN_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(MEMPLAN_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(Targets)

find_package(Threads REQUIRED)
find_package(Cudart REQUIRED)
if(NOT TARGET absl::statusor)
  find_package(absl CONFIG REQUIRED)
endif()
if(NOT TARGET flatbuffers::flatc)
  find_package(flatbuffers CONFIG REQUIRED NAMES flatbuffers FlatBuffers Flatbuffers)
endif()
find_path(MEMPLAN_FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)
# Optional. Its own CMake package points at the wrong folder in some distributions.
find_path(MEMPLAN_ORT_INCLUDE_DIR onnxruntime_cxx_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(MEMPLAN_ORT_LIBRARY onnxruntime)

add_subdirectory(schema)
