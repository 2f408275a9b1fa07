memplan_executable(runtime_bench SOURCES runtime_bench.cc LINK memplan::c memplan::runtime ${CMAKE_DL_LIBS})
memplan_executable(resolve_bench SOURCES resolve_bench.cc LINK memplan::runtime)
memplan_executable(contention_bench SOURCES contention_bench.cc LINK memplan::runtime)
if(MEMPLAN_CUDA)
  memplan_executable(gpu_bench SOURCES gpu_bench.cc LINK memplan::runtime Cudart::cudart)
endif()
memplan_executable(onnx_baseline PROTOBUF SOURCES onnx_baseline.cc
  LINK ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
if(TARGET memplan::onnxruntime)
  memplan_executable(ways_bench SOURCES ways_bench.cc
    LINK memplan::c memplan::session memplan::onnxruntime ${CMAKE_DL_LIBS})
endif()
