#pragma once

#include <absl/functional/function_ref.h>

#include <memplan/device_stream.h>
#include <memplan/run_options.h>
#include <memplan/session_value.h>

namespace memplan::serving {

// `run` takes and gives values on the host. This has them on the devices where a Session would.
absl::StatusOr<std::vector<SessionValue>> run_on_host(
    const DeviceStream& stream, absl::Span<const NamedValue> inputs, const RunOptions& options,
    absl::FunctionRef<absl::StatusOr<std::vector<SessionValue>>(absl::Span<const NamedValue>)> run);

}  // namespace memplan::serving
