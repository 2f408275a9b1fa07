#pragma once

#include <map>
#include <string>
#include <vector>

#include <memplan/session_value.h>

#include "serving_generated.h"

// Between the runtime's values and the tables of schema/compiled/serving.fbs.
namespace memplan::serving {

using Shapes = std::map<std::string, std::vector<std::int64_t>>;  // By input name.

// Something that has been learnt of the requests with those shapes.
struct Note {
  Shapes shapes;
  std::int64_t number = 0;
  std::string text = {};
};

Shapes shapes_of(absl::Span<const NamedValue> inputs);
std::vector<std::unique_ptr<message::TensorT>> to_message(const Shapes& shapes);

std::string serialize_notes(const std::vector<Note>& notes);
std::vector<Note> parse_notes(absl::string_view bytes);  // None, if they are malformed.

}  // namespace memplan::serving
