# It is part of libmemplan, so that a process has one budget and one list of sessions.
memplan_layer(ort_api PROTOBUF FOLDERS . USES serving)
memplan_use_serving_messages(memplan_ort_api_layer)
target_sources(memplan_c PRIVATE $<TARGET_OBJECTS:memplan_ort_api_layer>)
target_include_directories(memplan_c INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set_property(TARGET memplan_c APPEND PROPERTY MEMPLAN_PUBLIC_HEADERS ${CMAKE_CURRENT_SOURCE_DIR}/include)

# Its folder goes on the search paths of other programs, so nothing else may lie there.
set(folder ${PROJECT_BINARY_DIR}/lib/memplan-exec)
add_library(memplan_preload MODULE)
memplan_declare(memplan_preload SOURCES preload/preload.cc LINK OnnxRuntime::headers)
# It runs in programs that have no sanitizer, and its dlsym must end in a jump.
target_compile_options(memplan_preload PRIVATE
  -O2 -foptimize-sibling-calls -fno-sanitize=all -fno-exceptions -U_GLIBCXX_ASSERTIONS)
target_link_libraries(memplan_preload PRIVATE ${CMAKE_DL_LIBS})
target_link_options(memplan_preload PRIVATE -fno-sanitize=all LINKER:--as-needed LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
set_target_properties(memplan_preload PROPERTIES
  OUTPUT_NAME memplan_onnxruntime LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${folder})
add_dependencies(memplan_preload memplan_c)
configure_file(preload/sitecustomize.py ${folder}/sitecustomize.py COPYONLY)
