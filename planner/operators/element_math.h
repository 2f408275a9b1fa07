#pragma once

#include "planner/shapes/trace.h"

// Arithmetic on elements, exactly as a tensor of the given type does it. An element that cannot be
// followed to the last bit is unknown.
namespace memplan::shapes::elements {

Element cast(const Element& a, DatumType dtype);
Element negate(const Element& a);
Element floor(const Element& a);
Element ceil(const Element& a);

Element add(const Element& a, const Element& b, DatumType dtype);
Element subtract(const Element& a, const Element& b, DatumType dtype);
Element multiply(const Element& a, const Element& b, DatumType dtype);
Element divide(const Element& a, const Element& b, DatumType dtype);
Element minimum(const Element& a, const Element& b, DatumType dtype);
Element maximum(const Element& a, const Element& b, DatumType dtype);

// Conditions.
Formula is_less(const Element& a, const Element& b);
Formula is_equal(const Element& a, const Element& b);
Element select(Formula condition, const Element& a, const Element& b);

}  // namespace memplan::shapes::elements
