memplan_executable(runtime_bench SOURCES runtime_bench.cc LINK memplan::runtime ${CMAKE_DL_LIBS})
memplan_executable(gpu_bench SOURCES gpu_bench.cc LINK memplan::runtime Cudart::cudart)
memplan_executable(onnx_baseline SOURCES onnx_baseline.cc
  LINK ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
if(OnnxRuntime_FOUND)
  memplan_executable(ort_bench SOURCES ort_bench.cc LINK memplan::onnxruntime memplan::execute)
endif()
