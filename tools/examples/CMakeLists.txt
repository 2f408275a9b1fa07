memplan_executable(example_first_tensor SOURCES first_tensor.cc LINK memplan::runtime)
memplan_executable(example_pools SOURCES pools.cc LINK memplan::runtime)
memplan_executable(example_server SOURCES server.cc LINK memplan::runtime)
if(OnnxRuntime_FOUND)
  memplan_executable(example_ort_server SOURCES ort_server.cc LINK memplan::onnxruntime)
endif()

enable_language(C)
add_executable(example_c_server c_server.c)
target_compile_options(example_c_server PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${MEMPLAN_WERROR}>:-Werror>)
target_link_libraries(example_c_server PRIVATE memplan::c)
set_target_properties(example_c_server PROPERTIES C_STANDARD 11 C_EXTENSIONS OFF
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
