#pragma once

#include <string>

namespace memplan::ort_api {

// Stands in for an entry of ONNX Runtime's that memplan does not understand. If the first argument
// is a session, the entry is given the stock one. If it is options, all that uses them is left to
// stock, unless the entry `returns_status` and has failed. Null if there are too many such entries.
void* watched_entry(void* real, const std::string& name, bool returns_status);

}  // namespace memplan::ort_api
