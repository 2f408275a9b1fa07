foreach(kind html css js)
  file(READ report/page.${kind} page_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.${kind})
endforeach()
configure_file(report/report_assets.h.in report_assets.h @ONLY)
memplan_library(report USES schema LINK memplan::planner nlohmann_json::nlohmann_json
  SOURCES report/bill.cc report/diff.cc report/html.cc report/json.cc report/occupancy.cc
    report/summary.cc report/svg.cc)
target_include_directories(memplan_report SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

memplan_library(csv USES text LINK memplan::pack SOURCES csv/packing_csv.cc csv/table.cc)
target_include_directories(memplan_csv SYSTEM PRIVATE ${MEMPLAN_BOOST_INCLUDE_DIR})

if(TARGET memplan_session)
  memplan_library(execute PROTOBUF USES audit ort_arena session
    SOURCES execute/audited_model.cc execute/compare.cc execute/compare_models.cc
      execute/corners.cc execute/ladder.cc execute/private_plan.cc
      execute/record.cc execute/run_plan.cc
      execute/run_session.cc execute/seeded_data.cc execute/step_auditor.cc execute/test_data.cc)
else()
  memplan_library(execute USES schema SOURCES execute/without_ort.cc)
endif()

memplan_executable(memplan_cli USES csv execute planner report write
  LINK memplan::runtime CLI11::CLI11
  SOURCES cli/files_command.cc cli/main.cc cli/pack_command.cc cli/plan_commands.cc cli/progress.cc
    cli/record_command.cc cli/split_command.cc)
target_compile_definitions(memplan_cli PRIVATE MEMPLAN_VERSION="${PROJECT_VERSION}")
set_target_properties(memplan_cli PROPERTIES OUTPUT_NAME memplan)

find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(TARGET memplan_c AND Python_FOUND)
  add_library(memplan_python MODULE)
  memplan_declare(memplan_python SOURCES python/bridge.cc LINK Python::Module dlpack::dlpack)
  target_compile_options(memplan_python PRIVATE -fno-exceptions)
  target_link_options(memplan_python PRIVATE LINKER:--as-needed)
  set_target_properties(memplan_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_dependencies(memplan_python memplan_c)
endif()

if(TARGET memplan_c AND TARGET memplan_session)
  add_library(protobuf_cleanup SHARED)
  memplan_declare(protobuf_cleanup PROTOBUF SOURCES packaging/protobuf_cleanup.cc LINK protobuf::libprotobuf)
  target_link_options(protobuf_cleanup PRIVATE LINKER:--as-needed)
  set_target_properties(protobuf_cleanup PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  add_dependencies(memplan_c protobuf_cleanup)
endif()
