#include "runtime/serving/cache/messages.h"

#include "schema/compiled/message_bytes.h"

namespace memplan::serving {

Shapes shapes_of(absl::Span<const NamedValue> inputs) {
  Shapes shapes;
  for (const auto& [name, value] : inputs) shapes[name] = value.shape;
  return shapes;
}

std::vector<std::unique_ptr<message::TensorT>> to_message(const Shapes& shapes) {
  std::vector<std::unique_ptr<message::TensorT>> list;
  for (const auto& [name, dims] : shapes) {
    message::TensorT& shape = *list.emplace_back(std::make_unique<message::TensorT>());
    shape.name = name;
    shape.dims = dims;
  }
  return list;
}

std::string serialize_notes(const std::vector<Note>& notes) {
  message::NotesT stored;
  for (const auto& [shapes, number, text] : notes) {
    message::NoteT& note = *stored.notes.emplace_back(std::make_unique<message::NoteT>());
    note.inputs = to_message(shapes);
    note.number = number;
    note.text = text;
  }
  return serialize_message(stored);
}

std::vector<Note> parse_notes(absl::string_view bytes) {
  std::vector<Note> notes;
  const auto stored = parse_message<message::NotesT>(bytes);
  if (!stored) return notes;
  for (const auto& own : stored->notes) {
    Note& note = notes.emplace_back(Shapes(), own->number, own->text);
    for (const auto& shape : own->inputs) note.shapes[shape->name] = shape->dims;
  }
  return notes;
}

}  // namespace memplan::serving
