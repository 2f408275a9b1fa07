# memplan::runtime, ::schema and ::pack are always in the package. The others have dependencies of
# their own, so each is a component: find_package(memplan COMPONENTS c onnxruntime planner session).
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/memplan)

function(memplan_install component)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "TARGETS;HEADERS")
  install(TARGETS ${arg_TARGETS} EXPORT memplan-${component} COMPONENT ${component})
  install(EXPORT memplan-${component} NAMESPACE memplan:: DESTINATION ${package_dir}
    COMPONENT ${component})
  list(TRANSFORM arg_HEADERS APPEND /include/memplan)
  if(arg_HEADERS)
    install(DIRECTORY ${arg_HEADERS} TYPE INCLUDE COMPONENT ${component})
  endif()
endfunction()

memplan_install(runtime
  TARGETS memplan_base memplan_schema memplan_runtime memplan_pack HEADERS schema runtime planner/pack)
if(TARGET memplan_onnxruntime)
  memplan_install(onnxruntime TARGETS memplan_onnxruntime)
  memplan_install(ort_arena TARGETS memplan_ort_arena HEADERS runtime/adapters/onnxruntime)
endif()
install(FILES schema/plan.fbs runtime/adapters/onnxruntime/recordings.fbs
  DESTINATION ${CMAKE_INSTALL_DATADIR}/memplan COMPONENT runtime)
if(TARGET memplan_c)
  memplan_install(c TARGETS memplan_c HEADERS runtime/c_api)
  file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  configure_file(runtime/c_api/memplan.pc.in memplan.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/memplan.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT c)
endif()
if(MEMPLAN_BUILD_PLANNER)
  get_directory_property(stages DIRECTORY planner BUILDSYSTEM_TARGETS)
  memplan_install(planner TARGETS ${stages} HEADERS planner)
  if(TARGET memplan_session)
    memplan_install(session TARGETS memplan_session HEADERS runtime/engines/session)
  endif()
  set_target_properties(memplan_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS memplan_cli COMPONENT cli)
endif()

configure_package_config_file(cmake/memplanConfig.cmake.in memplanConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(memplanConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/memplanConfig.cmake ${PROJECT_BINARY_DIR}/memplanConfigVersion.cmake
  cmake/FindCudart.cmake cmake/FindOnnxRuntime.cmake DESTINATION ${package_dir} COMPONENT runtime)
