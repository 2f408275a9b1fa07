memplan_executable(runtime_bench SOURCES runtime_bench.cc LINK memplan::runtime ${CMAKE_DL_LIBS})
if(MEMPLAN_CUDA)
  memplan_executable(gpu_bench SOURCES gpu_bench.cc LINK memplan::runtime Cudart::cudart)
endif()
memplan_executable(onnx_baseline PROTOBUF SOURCES onnx_baseline.cc
  LINK ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
if(OnnxRuntime_FOUND)
  memplan_executable(ort_bench PROTOBUF SOURCES ort_bench.cc USES execute LINK memplan::onnxruntime)
endif()
