# memplan::runtime, ::schema and ::pack are always in the package. The others have dependencies of
# their own, so each is a component: find_package(memplan COMPONENTS c export session).
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/memplan)

function(memplan_install component)
  install(TARGETS ${ARGN} EXPORT memplan-${component} COMPONENT ${component})
  install(EXPORT memplan-${component} NAMESPACE memplan:: DESTINATION ${package_dir}
    COMPONENT ${component})
  foreach(target IN LISTS ARGN)
    get_property(folders TARGET ${target} PROPERTY MEMPLAN_PUBLIC_HEADERS)
    list(TRANSFORM folders APPEND /memplan)
    install(DIRECTORY ${folders} TYPE INCLUDE COMPONENT ${component})
  endforeach()
endfunction()

memplan_install(runtime memplan_schema memplan_runtime memplan_pack)
foreach(component c export onnxruntime ort_arena planner session)
  if(TARGET memplan_${component})
    memplan_install(${component} memplan_${component})
  endif()
endforeach()
install(FILES schema/plan/plan.fbs schema/compiled/manifest.fbs runtime/ort_arena/recordings.fbs
  DESTINATION ${CMAKE_INSTALL_DATADIR}/memplan COMPONENT runtime)
if(TARGET memplan_c)
  file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  configure_file(runtime/c_api/memplan.pc.in memplan.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/memplan.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT c)
endif()
if(TARGET memplan_preload)
  install(TARGETS memplan_preload DESTINATION ${CMAKE_INSTALL_LIBDIR}/memplan-exec COMPONENT cli)
  install(FILES runtime/ort_api/preload/sitecustomize.py DESTINATION ${CMAKE_INSTALL_LIBDIR}/memplan-exec COMPONENT cli)
endif()
if(TARGET memplan_triton)
  install(TARGETS memplan_triton DESTINATION ${CMAKE_INSTALL_LIBDIR}/triton-backends/memplan COMPONENT cli)
endif()
if(MEMPLAN_BUILD_PLANNER)
  set_target_properties(memplan_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS memplan_cli COMPONENT cli)
endif()

configure_package_config_file(cmake/memplanConfig.cmake.in memplanConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(memplanConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/memplanConfig.cmake ${PROJECT_BINARY_DIR}/memplanConfigVersion.cmake
  cmake/FindCudart.cmake cmake/FindOnnxRuntime.cmake DESTINATION ${package_dir} COMPONENT runtime)
