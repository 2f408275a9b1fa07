// Every header of protobuf and ONNX includes this file. Targets that must not see those libraries
// find this one first.
#error "this target may not include protobuf or ONNX; see docs/architecture.md"
