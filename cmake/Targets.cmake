# How targets are declared, and what each may include.
#
# No target sees the repository's root. It sees links to the headers beside its own sources, and to
# those of the targets that it USES, directly or not. Those must have been declared before it, so
# the CMake files read in the order of the data flow. LINK gives a library's public headers alone.
#
#   SOURCES   Files; a folder without a source file is named by one of its headers.
#   USES      Libraries of this project, without the prefix, whose private headers it may include.
#   LINK      Any other libraries.
#   PROTOBUF  It may include protobuf and ONNX.

function(memplan_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Designated initializers leave fields at their defaults on purpose, and GCC takes the union in
  # absl::InlinedVector for uninitialized.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized>
    $<$<BOOL:${MEMPLAN_WERROR}>:-Werror>)
endfunction()

# Fills `root` with links to the headers beside `sources`, at their paths in the repository.
function(memplan_link_headers root sources)
  file(REMOVE_RECURSE ${root})
  set(patterns)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(REPLACE_FILENAME source *.h)
    list(APPEND patterns ${source})
  endforeach()
  list(REMOVE_DUPLICATES patterns)
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
  foreach(header IN LISTS headers)
    cmake_path(GET header PARENT_PATH folder)
    file(MAKE_DIRECTORY ${root}/${folder})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${root}/${header} SYMBOLIC)
  endforeach()
endfunction()

function(memplan_declare target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PROTOBUF" "" "SOURCES;USES;LINK")
  memplan_configure(${target})
  target_sources(${target} PRIVATE ${arg_SOURCES})
  set(roots ${PROJECT_BINARY_DIR}/visible/${target})
  memplan_link_headers(${roots} "${arg_SOURCES}")
  foreach(name IN LISTS arg_USES)
    if(NOT TARGET memplan_${name})
      message(FATAL_ERROR "${target} uses ${name}, which is not declared before it")
    endif()
    get_target_property(inherited memplan_${name} MEMPLAN_INCLUDE_ROOTS)
    list(APPEND roots ${inherited})
    target_link_libraries(${target} PUBLIC memplan::${name})
  endforeach()
  list(REMOVE_DUPLICATES roots)
  set_target_properties(${target} PROPERTIES MEMPLAN_INCLUDE_ROOTS "${roots}")
  target_include_directories(${target} PRIVATE ${roots})
  target_link_libraries(${target} PUBLIC ${arg_LINK})
  if(NOT arg_PROTOBUF)
    target_include_directories(${target} BEFORE PRIVATE ${PROJECT_SOURCE_DIR}/cmake/no_protobuf)
  endif()
endfunction()

# The static library memplan::NAME. With PUBLIC_HEADERS, ./include is its interface.
function(memplan_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PUBLIC_HEADERS" "" "")
  add_library(memplan_${name} STATIC)
  add_library(memplan::${name} ALIAS memplan_${name})
  set_target_properties(memplan_${name} PROPERTIES EXPORT_NAME ${name} POSITION_INDEPENDENT_CODE ON)
  memplan_declare(memplan_${name} ${arg_UNPARSED_ARGUMENTS})
  if(arg_PUBLIC_HEADERS)
    target_include_directories(memplan_${name} PUBLIC
      $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  endif()
endfunction()

function(memplan_executable name)
  add_executable(${name})
  memplan_declare(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

# Generates NAME_generated.h from ./NAME.fbs. Only FlatBuffers' headers are used, so users of an
# installed memplan do not need it.
function(memplan_flatbuffers target name)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}_generated.h)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND flatbuffers::flatc --cpp -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.fbs
    DEPENDS ${name}.fbs)
  target_sources(${target} PRIVATE ${generated})
  target_include_directories(${target} SYSTEM PRIVATE
    ${CMAKE_CURRENT_BINARY_DIR} ${MEMPLAN_FLATBUFFERS_INCLUDE_DIR})
endfunction()
