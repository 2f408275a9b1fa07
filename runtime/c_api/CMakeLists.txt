# The entry points are a library of their own, so that tests can link them with a stand-in for CUDA.
memplan_library(c_entries PUBLIC_HEADERS USES runtime LINK dlpack::dlpack
  SOURCES arenas.cc boundary.cc handles.cc plans.cc pools.cc states.cc tensors.cc)
if(TARGET memplan_ort_arena)
  memplan_declare(memplan_c_entries USES runtime ort_arena SOURCES ort_arenas.cc)
endif()
if(TARGET memplan_session)
  target_sources(memplan_c_entries PRIVATE sessions.cc values.cc)
  target_link_libraries(memplan_c_entries PRIVATE memplan::session)
endif()
target_compile_definitions(memplan_c_entries PRIVATE MEMPLAN_VERSION="${PROJECT_VERSION}")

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
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
