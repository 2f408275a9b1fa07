foreach(kind html css js)
  file(READ report/page.${kind} page_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.${kind})
endforeach()
configure_file(report/report_assets.h.in report_assets.h @ONLY)
memplan_library(report
  report/diff.cc report/html.cc report/json.cc report/occupancy.cc report/summary.cc report/svg.cc)
target_include_directories(memplan_report SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(memplan_report PUBLIC memplan::planner PRIVATE nlohmann_json::nlohmann_json)

memplan_library(csv csv/packing_csv.cc csv/table.cc)
target_link_libraries(memplan_csv PUBLIC memplan::pack PRIVATE memplan::model)

# ONNX Runtime is opened at run time, so only its headers are needed here.
if(OnnxRuntime_FOUND)
  memplan_library(execute
    execute/arena_run.cc execute/kernels.cc execute/ort.cc execute/run_plan.cc
    execute/seeded_data.cc)
  target_link_libraries(memplan_execute PUBLIC $<BUILD_INTERFACE:OnnxRuntime::headers>)
else()
  memplan_library(execute execute/without_ort.cc)
endif()
target_link_libraries(memplan_execute
  PUBLIC memplan::model memplan::runtime PRIVATE memplan::verify ${CMAKE_DL_LIBS})

memplan_executable(memplan_cli
  SOURCES cli/main.cc cli/pack_command.cc cli/plan_commands.cc
  LINK memplan::csv memplan::execute memplan::model memplan::report CLI11::CLI11)
target_compile_definitions(memplan_cli PRIVATE MEMPLAN_VERSION="${PROJECT_VERSION}")
set_target_properties(memplan_cli PROPERTIES OUTPUT_NAME memplan)
