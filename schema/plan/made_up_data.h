#pragma once

#include <string>

#include <memplan/datum_type.h>

// Values for runs without real data, chosen to keep results finite. They depend on the name and
// shape alone. These throw.
namespace memplan {

// Floats from -1 to 1; integers that are valid as indices; masks of ones.
std::string made_up_input(const std::string& name, DatumType dtype, ShapeView shape);

// For a constant whose external file is absent.
std::string made_up_weight(const std::string& name, DatumType dtype, ShapeView shape);

}  // namespace memplan
