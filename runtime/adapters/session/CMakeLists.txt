# ONNX Runtime is opened at run time, so only its headers are needed here.
memplan_library(session PUBLIC_HEADERS PROTOBUF USES read runtime
  LINK $<BUILD_INTERFACE:OnnxRuntime::headers> ${CMAKE_DL_LIBS}
  SOURCES execution.cc kernel.cc kernel_memory.cc kernel_shop.cc ort_library.cc program.cc
    session.cc value.cc weights.cc)
