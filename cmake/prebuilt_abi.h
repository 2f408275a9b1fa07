// Included first in sanitizer builds. Abseil's and protobuf's headers change the layout of their
// types when they see a sanitizer, and the libraries that we link were built without one.
#pragma once
#pragma GCC system_header  // GCC otherwise warns of the redefinition in every file.

#undef __SANITIZE_ADDRESS__
#undef __SANITIZE_THREAD__
#undef __has_feature
#define __has_feature(feature) 0  // NOLINT(bugprone-reserved-identifier)
