#pragma once

#include <string>

#include <memplan/export.h>

namespace memplan::report {

// The bill, and how requests are run.
std::string compiled_text(const CompiledModel& compiled);
std::string compiled_json(const CompileResult& result, std::optional<Bytes> memory = std::nullopt);
std::string bill_line(const MemoryBill& bill);

}  // namespace memplan::report
