if(NOT MEMPLAN_CUDA)
  message(FATAL_ERROR "The tests need CUDA's headers; leave MEMPLAN_CUDA on")
endif()
find_package(GTest CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)
include(GoogleTest)

# The tests of one executable, under one CTest label. With THREADS they also get the label
# "threads", and run under ThreadSanitizer. Tests may include anything.
add_custom_target(threaded_tests)
function(memplan_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "THREADS" "LABEL" "SOURCES;LINK")
  memplan_executable(${name} PROTOBUF SOURCES ${arg_SOURCES} LINK ${arg_LINK} GTest::gtest_main)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${name} PRIVATE MEMPLAN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  if(arg_THREADS)
    add_dependencies(threaded_tests ${name})
    # GoogleTest's discovery cannot pass on a list, and CTest matches a part of a label.
    string(APPEND arg_LABEL +threads)
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST
    PROPERTIES LABELS ${arg_LABEL} ENVIRONMENT MEMPLAN_ONNXRUNTIME=${OnnxRuntime_LIBRARY})
endfunction()

# Its definitions come before the static cudart's, so the linker never takes those.
set(fake_runtime support/cuda/fake_controls.cc support/cuda/fake_cudart.cc support/cuda/fake_driver.cc)
add_library(fake_cudart OBJECT support/cuda/cuda_test.cc ${fake_runtime})
memplan_configure(fake_cudart)
target_include_directories(fake_cudart PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fake_cudart PUBLIC memplan::runtime Cudart::headers GTest::gtest)

# With stubs for all else that it imports, this carries ONNX Runtime's CUDA provider.
add_library(cuda_stand_in STATIC ${fake_runtime} support/cuda/fake_kernels.cc
  support/cuda/fake_libraries.cc)
memplan_configure(cuda_stand_in)
target_include_directories(cuda_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(cuda_stand_in PRIVATE Cudart::headers)
set_target_properties(cuda_stand_in PROPERTIES POSITION_INDEPENDENT_CODE ON
  ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

memplan_test(schema_tests LABEL schema SOURCES schema/schema_test.cc LINK memplan::schema)
memplan_test(arena_tests THREADS LABEL arena SOURCES runtime/arena/arena_test.cc
  runtime/arena/lease_test.cc LINK fake_cudart dlpack::dlpack)
memplan_test(state_tests THREADS LABEL state
  SOURCES runtime/arena/server_test.cc runtime/state/state_test.cc LINK fake_cudart)
memplan_test(pool_tests THREADS LABEL pools
  SOURCES runtime/pools/device_stream_test.cc runtime/pools/idle_memory_test.cc
    runtime/pools/pools_test.cc runtime/pools/streams_test.cc
  LINK fake_cudart)
memplan_test(c_api_tests THREADS LABEL c_api SOURCES runtime/c_api/c_api_test.cc
  LINK fake_cudart memplan::c_entries)
memplan_test(gpu_tests LABEL gpu SOURCES gpu/gpu_test.cc LINK memplan::runtime Cudart::cudart)
if(OnnxRuntime_FOUND)
  memplan_test(ort_tests THREADS LABEL ort_arena
    SOURCES runtime/ort_arena/ort_arena_test.cc runtime/ort_arena/ort_streams_test.cc
    LINK fake_cudart memplan::onnxruntime)
endif()

memplan_test(pack_tests THREADS LABEL pack SOURCES schema/pack_test.cc LINK memplan::pack)
if(NOT MEMPLAN_BUILD_PLANNER)
  return()
endif()

find_package(Python 3.11 REQUIRED)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import onnx; print(onnx.__path__[0])"
  OUTPUT_VARIABLE onnx_package OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
memplan_test(planner_tests LABEL planner
  SOURCES planner/broken_plans_test.cc planner/broken_stages_test.cc
    planner/broken_streaming_test.cc planner/formula_test.cc planner/interface_test.cc
    planner/onnx_node_test.cc planner/order_test.cc planner/split_test.cc
  LINK memplan::export)
target_compile_definitions(planner_tests PRIVATE
  MEMPLAN_ONNX_NODE_TESTS="${onnx_package}/backend/test/data/node")

memplan_test(session_tests THREADS LABEL session
  SOURCES runtime/session/admission_test.cc runtime/session/session_test.cc
    runtime/session/usable_cores_test.cc
    runtime/serving/inference_session_test.cc
  LINK memplan::session)
target_compile_definitions(session_tests PRIVATE MEMPLAN_CLI="${PROJECT_BINARY_DIR}/bin/memplan")

add_library(custom_ops MODULE support/custom_ops.cc)
memplan_configure(custom_ops)
target_link_libraries(custom_ops PRIVATE OnnxRuntime::headers)
set_target_properties(custom_ops PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

function(memplan_stand_in_test name)
  add_test(NAME ${name}_on_the_stand_in
    COMMAND ${Python_EXECUTABLE} -m support.cuda.stand_in -m pytest -q -p no:cacheprovider ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name}_on_the_stand_in PROPERTIES LABELS "stand_in;unsanitized"
    ENVIRONMENT MEMPLAN_EXECUTABLE=$<TARGET_FILE:memplan_cli>)
endfunction()
# The CUDA provider serves one copy of ONNX Runtime in a process, and Python's module is another.
memplan_stand_in_test(cuda_c_api gpu/test_cuda_ort_api.py)
memplan_stand_in_test(cuda_provider gpu stand_in --ignore=gpu/test_cuda_ort_api.py)

# Each file is a test. Its labels are its name, and the marks in its `pytestmark`.
file(GLOB_RECURSE python_tests CONFIGURE_DEPENDS test_*.py)
list(FILTER python_tests EXCLUDE REGEX "/tests/stand_in/")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${python_tests})
foreach(path IN LISTS python_tests)
  cmake_path(GET path STEM name)
  file(STRINGS ${path} line REGEX "^pytestmark = ")
  string(REGEX MATCHALL "mark\\.[a-z_]+" labels "${line}")
  list(APPEND labels ${name})
  list(TRANSFORM labels REPLACE "^(mark\\.|test_)" "")
  add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${path}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" ENVIRONMENT
    "MEMPLAN_EXECUTABLE=$<TARGET_FILE:memplan_cli>;MEMPLAN_ONNXRUNTIME=${OnnxRuntime_LIBRARY}")
endforeach()
