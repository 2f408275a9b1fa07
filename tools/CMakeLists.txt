if(TARGET memplan_session)
  memplan_layer(export PROTOBUF FOLDERS export export/running export/compile export/jobs
    USES planner serving LINK memplan::planner memplan::ort_arena memplan::session)
  memplan_use_serving_messages(memplan_export_layer)
else()
  memplan_layer(export PROTOBUF FOLDERS export export/without_ort USES compiled planner
    LINK memplan::planner)
endif()
memplan_library(export LAYERS compiled export)

foreach(kind html css js)
  file(READ report/page.${kind} page_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.${kind})
endforeach()
configure_file(report/report_assets.h.in report_assets.h @ONLY)
memplan_layer(report USES plan LINK memplan::export memplan::planner memplan::runtime
  nlohmann_json::nlohmann_json)
target_include_directories(memplan_report_layer SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
memplan_library(report LAYERS report)

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cc)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")  # A sanitizer has its own malloc.
  list(FILTER cli_sources EXCLUDE REGEX "spilling_malloc")
endif()
memplan_executable(memplan_cli PROTOBUF FOLDERS ${CMAKE_CURRENT_SOURCE_DIR}/cli SOURCES ${cli_sources}
  USES compiled export planner report LINK memplan::export memplan::report memplan::runtime CLI11::CLI11)
set_source_files_properties(cli/spilling_malloc.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-fno-builtin;-Wno-ignored-attributes")
target_include_directories(memplan_cli SYSTEM PRIVATE ${MEMPLAN_BOOST_INCLUDE_DIR})
target_compile_definitions(memplan_cli PRIVATE MEMPLAN_VERSION="${PROJECT_VERSION}")
set_target_properties(memplan_cli PROPERTIES OUTPUT_NAME memplan)

if(MEMPLAN_BUILD_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  add_library(memplan_python MODULE)
  memplan_declare(memplan_python SOURCES python/bridge.cc
    LINK Python::Module dlpack::dlpack OnnxRuntime::headers)
  # Apart, since stock must still serve where the C library cannot be loaded.
  add_library(memplan_python_run MODULE)
  memplan_declare(memplan_python_run SOURCES python/run.cc LINK Python::NumPy memplan_c OnnxRuntime::headers)
  target_include_directories(memplan_python_run PRIVATE ${PROJECT_SOURCE_DIR}/runtime/c_api)
  foreach(module memplan_python memplan_python_run)
    target_compile_options(${module} PRIVATE -fno-exceptions)
    target_link_options(${module} PRIVATE LINKER:--as-needed)
    set_target_properties(${module} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  endforeach()
  add_dependencies(memplan_python memplan_python_run)
  set(headers ${PROJECT_SOURCE_DIR}/runtime/c_api/include/memplan/c_api.h)
  list(APPEND headers ${PROJECT_SOURCE_DIR}/runtime/c_api/binding.h)
  set(structs ${PROJECT_BINARY_DIR}/lib/memplan_structs.py)
  add_custom_command(OUTPUT ${structs} DEPENDS python/generate_structs.py ${headers}
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/python/generate_structs.py ${structs} ${headers})
  target_sources(memplan_python PRIVATE ${structs})
  # Where `memplan exec` looks for the package.
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/python)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/python/memplan ${PROJECT_BINARY_DIR}/lib/python/memplan SYMBOLIC)
endif()

if(TARGET memplan_c AND TARGET memplan_session)
  add_library(protobuf_cleanup SHARED)
  memplan_declare(protobuf_cleanup PROTOBUF SOURCES packaging/protobuf_cleanup.cc LINK protobuf::libprotobuf)
  target_link_options(protobuf_cleanup PRIVATE LINKER:--as-needed)
  set_target_properties(protobuf_cleanup PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_dependencies(memplan_c protobuf_cleanup)
endif()
