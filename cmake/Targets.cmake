# How targets are declared, and what each may include.
#
# A layer is a folder of sources. It does not see the repository's root. It sees links to its own
# headers, and to those of the layers that it USES, directly or not. Those must have been declared
# before it, so the CMake files read from the bottom layer up. A library is made of layers, and is
# what users link; only libraries are installed.
#
#   USES      Layers whose private headers it may include.
#   LINK      Libraries. One of this project gives its public headers alone.
#   PROTOBUF  It may include protobuf and ONNX.

function(memplan_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Designated initializers leave fields at their defaults on purpose. GCC takes the union in
  # absl::InlinedVector for uninitialized, and the files of a unity build for headers.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-subobject-linkage>
    $<$<BOOL:${MEMPLAN_WERROR}>:-Werror>)
endfunction()

# Fills `root` with links to the headers in `folders`, at their paths in the repository.
function(memplan_link_headers root folders)
  file(REMOVE_RECURSE ${root})
  list(TRANSFORM folders APPEND /*.h)
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folders})
  foreach(header IN LISTS headers)
    cmake_path(GET header PARENT_PATH folder)
    file(MAKE_DIRECTORY ${root}/${folder})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${root}/${header} SYMBOLIC)
  endforeach()
endfunction()

# Gives a target its SOURCES, and the headers that it may include.
function(memplan_declare target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PROTOBUF" "" "FOLDERS;SOURCES;USES;LINK")
  memplan_configure(${target})
  target_sources(${target} PRIVATE ${arg_SOURCES})
  # Most of a file's time goes into headers and templates that its neighbours have too.
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)

  set(includes ${PROJECT_BINARY_DIR}/visible/${target})
  set(folders ${arg_FOLDERS})
  if(NOT folders)
    set(folders ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  memplan_link_headers(${includes} "${folders}")
  list(GET folders 0 folder)
  if(EXISTS ${folder}/include)
    set_target_properties(${target} PROPERTIES MEMPLAN_PUBLIC_HEADERS ${folder}/include)
    list(APPEND includes ${folder}/include)
  endif()

  set(libraries ${arg_LINK})
  foreach(name IN LISTS arg_USES)
    if(NOT TARGET memplan_${name}_layer)
      message(FATAL_ERROR "${target} uses ${name}, which is not declared before it")
    endif()
    get_property(their_includes TARGET memplan_${name}_layer PROPERTY MEMPLAN_INCLUDES)
    get_property(their_libraries TARGET memplan_${name}_layer PROPERTY MEMPLAN_LIBRARIES)
    list(APPEND includes ${their_includes})
    list(APPEND libraries ${their_libraries})
  endforeach()
  list(REMOVE_DUPLICATES includes)
  list(REMOVE_DUPLICATES libraries)
  set_target_properties(${target} PROPERTIES
    MEMPLAN_INCLUDES "${includes}" MEMPLAN_LIBRARIES "${libraries}")
  target_include_directories(${target} PRIVATE ${includes})
  target_link_libraries(${target} PRIVATE ${libraries})
  if(NOT arg_PROTOBUF)
    target_include_directories(${target} BEFORE PRIVATE ${PROJECT_SOURCE_DIR}/cmake/no_protobuf)
  endif()
endfunction()

# The sources in FOLDERS, by default in ./NAME, but for those to EXCLUDE. Public headers are in the
# first folder's include/.
function(memplan_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;EXCLUDE;USES;LINK")
  if(NOT arg_FOLDERS)
    set(arg_FOLDERS ${name})
  endif()
  set(folders)
  set(sources)
  foreach(folder IN LISTS arg_FOLDERS)
    get_filename_component(folder ${folder} ABSOLUTE)
    file(GLOB found CONFIGURE_DEPENDS ${folder}/*.cc)
    list(APPEND folders ${folder})
    list(APPEND sources ${found})
  endforeach()
  foreach(file IN LISTS arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "/${file}$")
  endforeach()
  add_library(memplan_${name}_layer OBJECT)
  set_target_properties(memplan_${name}_layer PROPERTIES POSITION_INDEPENDENT_CODE ON)
  memplan_declare(memplan_${name}_layer ${arg_UNPARSED_ARGUMENTS}
    FOLDERS ${folders} SOURCES ${sources} USES ${arg_USES} LINK ${arg_LINK})
endfunction()

# The static library memplan::NAME, with the code and the public headers of its LAYERS.
function(memplan_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LAYERS;LINK")
  set(target memplan_${name})
  add_library(${target} STATIC)
  add_library(memplan::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set(libraries ${arg_LINK})
  foreach(layer IN LISTS arg_LAYERS)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:memplan_${layer}_layer>)
    get_property(their_libraries TARGET memplan_${layer}_layer PROPERTY MEMPLAN_LIBRARIES)
    list(APPEND libraries ${their_libraries})
    get_property(headers TARGET memplan_${layer}_layer PROPERTY MEMPLAN_PUBLIC_HEADERS)
    if(headers)
      target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${headers}>)
      set_property(TARGET ${target} APPEND PROPERTY MEMPLAN_PUBLIC_HEADERS ${headers})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES libraries)
  target_link_libraries(${target} INTERFACE ${libraries})
endfunction()

function(memplan_executable name)
  add_executable(${name})
  memplan_declare(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

# Generates NAME_generated.h from PATH/NAME.fbs for a target, with any further flags for flatc. Only
# FlatBuffers' headers are used, so users of an installed memplan do not need it.
function(memplan_flatbuffers target path)
  cmake_path(GET path STEM name)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}_generated.h)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND flatbuffers::flatc --cpp ${ARGN} -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${path}
    DEPENDS ${path})
  target_sources(${target} PRIVATE ${generated})
  target_include_directories(${target} SYSTEM PRIVATE
    ${CMAKE_CURRENT_BINARY_DIR} ${MEMPLAN_FLATBUFFERS_INCLUDE_DIR})
endfunction()

# For a target that USES serving, whose headers include the one that is generated for its messages.
function(memplan_use_serving_messages target)
  add_dependencies(${target} memplan_serving_layer)
  target_include_directories(${target} SYSTEM PRIVATE
    ${PROJECT_BINARY_DIR}/runtime ${MEMPLAN_FLATBUFFERS_INCLUDE_DIR})
endfunction()
