#pragma once

#include <optional>
#include <string>

#include "planner/symbolic/domain.h"

namespace memplan {

// The step as a dim expression, with `names` for the domain's dims. Nothing if it has a choice or a
// rounding, which expressions lack, if it needs a dim without a name, or if it is very long.
std::optional<std::string> text_of_step(const Domain& domain, FormulaId step,
                                        absl::Span<const std::string> names);

}  // namespace memplan
