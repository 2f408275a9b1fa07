# ONNX Runtime is opened at run time, so only its headers are needed here. Of memplan's runtime, the
# engine sees the public interface alone.
memplan_library(session PUBLIC_HEADERS PROTOBUF USES read
  LINK memplan::runtime $<BUILD_INTERFACE:OnnxRuntime::headers> ${CMAKE_DL_LIBS}
  SOURCES ../own_memory_type.h
    bindings.cc bound_graph.cc confirm_order.cc constants.cc disputed_sizes.cc execution.cc
    graph_cache.cc kernel_allocator.cc kernel_facts.cc open_sessions.cc ort_library.cc ort_values.cc
    plain_session.cc planned_model.cc process_locks.cc program.cc rowwise_operator.cc run_tensors.cc
    scratch_memory.cc serve_request.cc session.cc signature.cc step_marker.cc)
