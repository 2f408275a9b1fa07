#include <memplan/device.h>

#include "runtime/access.h"
#include "runtime/device/backend.h"
#include "schema/base/errors.h"

namespace memplan {

bool Device::is_cuda() const { return backend_->is_cuda(); }
int Device::ordinal() const { return backend_->ordinal(); }
std::string Device::name() const { return is_cuda() ? absl::StrCat("cuda:", ordinal()) : "host"; }

absl::StatusOr<internal::Backend*> internal::backend_for(const std::optional<Device>& device) {
  MEMPLAN_ASSIGN_OR_RETURN(const Device chosen, device ? *device : Device::cuda());
  return Access::backend(chosen);
}

}  // namespace memplan
