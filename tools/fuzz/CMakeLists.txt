# libFuzzer needs Clang. Other builds only compile these, so that they cannot rot.
function(memplan_fuzzer name)
  if(MEMPLAN_FUZZ)
    memplan_executable(${name} SOURCES ${name}.cc ${ARGN})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT)
    memplan_declare(${name} SOURCES ${name}.cc ${ARGN})
  endif()
endfunction()

memplan_fuzzer(model_fuzzer PROTOBUF LINK memplan::planner)
memplan_fuzzer(plan_fuzzer USES report LINK memplan::report memplan::runtime)
