# Warnings and the include root, for every target of this project.
function(memplan_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # Designated initializers leave fields at their defaults on purpose, and GCC takes the union in
  # absl::InlinedVector for uninitialized.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized>
    $<$<BOOL:${MEMPLAN_WERROR}>:-Werror>)
endfunction()

# The static library memplan::NAME, whose public headers are in ./include.
function(memplan_library name)
  add_library(memplan_${name} STATIC ${ARGN})
  add_library(memplan::${name} ALIAS memplan_${name})
  set_target_properties(memplan_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  memplan_configure(memplan_${name})
  if(IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(memplan_${name} PUBLIC
      $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  endif()
endfunction()

function(memplan_executable name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  memplan_configure(${name})
  target_link_libraries(${name} PRIVATE ${arg_LINK})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()
