set(engines)
set(missing_engines)
if(TARGET memplan_ort_arena)
  list(APPEND engines memplan::ort_arena)
  set(uses ort_facts)
else()
  list(APPEND missing_engines ort_arenas.cc)
endif()
if(TARGET memplan_session)
  list(APPEND engines memplan::session)
  list(APPEND uses serving)
  set(protobuf PROTOBUF)
else()
  list(APPEND missing_engines binding.cc inference.cc run_arguments.cc sessions.cc values.cc)
endif()
memplan_layer(c_api ${protobuf} FOLDERS . EXCLUDE ${missing_engines}
  USES plan ${uses} LINK memplan::runtime ${engines} dlpack::dlpack)
target_compile_definitions(memplan_c_api_layer PRIVATE MEMPLAN_VERSION="${PROJECT_VERSION}")
if(TARGET memplan_serving_layer)
  memplan_use_serving_messages(memplan_c_api_layer)
endif()
# Static, so that tests can link it with a stand-in for CUDA.
memplan_library(c_entries LAYERS c_api)

add_library(memplan_c SHARED exports.map)
add_library(memplan::c ALIAS memplan_c)
target_link_libraries(memplan_c PRIVATE $<BUILD_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,memplan_c_entries>>)
target_link_options(memplan_c PRIVATE
  LINKER:--as-needed LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(memplan_c INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(memplan_c PROPERTIES
  OUTPUT_NAME memplan EXPORT_NAME c SOVERSION 1 LINKER_LANGUAGE CXX INSTALL_RPATH_USE_LINK_PATH ON
  MEMPLAN_PUBLIC_HEADERS ${CMAKE_CURRENT_SOURCE_DIR}/include
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
