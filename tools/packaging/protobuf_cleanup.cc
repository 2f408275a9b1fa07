// Protobuf fills its tables when it is loaded and never frees them, which leak checkers report.
// Only the owner of a copy may shut it down, so this goes only with the packages' private copy.
#include <google/protobuf/stubs/common.h>

namespace {

[[gnu::destructor]] void free_protobufs_tables() { google::protobuf::ShutdownProtobufLibrary(); }

}  // namespace
