memplan_layer(triton PROTOBUF FOLDERS . USES serving)
memplan_use_serving_messages(memplan_triton_layer)

add_library(memplan_triton MODULE $<TARGET_OBJECTS:memplan_triton_layer>)
target_link_libraries(memplan_triton PRIVATE memplan::session)
# The core has threads that last until the process ends, so its code must stay.
target_link_options(memplan_triton PRIVATE LINKER:--as-needed LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(memplan_triton PROPERTIES OUTPUT_NAME triton_memplan INSTALL_RPATH_USE_LINK_PATH ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/triton-backends/memplan)
