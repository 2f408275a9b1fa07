#pragma once

#include <optional>
#include <string>

#include <absl/strings/string_view.h>
#include <flatbuffers/flatbuffers.h>

// For the tables of serving.fbs, as the structs that FlatBuffers generates for them.
namespace memplan {

template <typename Message>
std::string serialize_message(const Message& message) {
  flatbuffers::FlatBufferBuilder out;
  out.Finish(Message::TableType::Pack(out, &message));
  return {reinterpret_cast<const char*>(out.GetBufferPointer()), out.GetSize()};
}

template <typename Message>
std::optional<Message> parse_message(absl::string_view bytes) {
  using Table = Message::TableType;
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  if (!verifier.VerifyBuffer<Table>(nullptr)) return std::nullopt;
  Message message;
  flatbuffers::GetRoot<Table>(bytes.data())->UnPackTo(&message);
  return message;
}

}  // namespace memplan
