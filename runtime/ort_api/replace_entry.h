#pragma once

namespace memplan::ort_api {

// Calls of `entry` then go to `handler`, with the real function in front of the arguments.
//
// An entry has no context, so that function is kept for each type of handler. A lambda's type is
// its own, also in each instance of a template. So the code that fills a table is a template over
// the number of the library, and no lambda serves two entries.
template <typename Function, typename Handler>
void replace_entry(Function& entry, Handler /*handler*/) {
  static Function real = nullptr;
  real = entry;
  entry = [](auto... arguments) noexcept { return Handler()(real, arguments...); };
}

}  // namespace memplan::ort_api
