#include "runtime/ort_arena/recording_file.h"

#include <sstream>

#include <absl/strings/escaping.h>

#include "recordings_generated.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/plan/file_header.h"

namespace memplan::ort_arena {
namespace {

constexpr FileKind kRecordingsFile = {"MPRC", "recording", "record", 2};
constexpr absl::string_view kTextHeader = "memplan-ort-recordings 1";

absl::Status damaged() { return absl::DataLossError("the recordings are truncated or damaged"); }

absl::StatusOr<RecordingFile> parse_text(const std::string& text, Bytes alignment) {
  std::istringstream in(text.substr(kTextHeader.size()));
  RecordingFile file;
  std::string line;
  std::int64_t keys = 0;
  for (in >> keys; keys > 0; --keys) {
    RecordingFile::Item& item = file.items.emplace_back();
    std::int64_t count = 0;
    Bytes arena_bytes = 0;
    Bytes peak_bytes = 0;
    if (!std::getline(in >> std::ws, line) || !line.starts_with("key ") ||
        !absl::CUnescape(line.substr(4), &item.key) || !(in >> count >> arena_bytes >> peak_bytes))
      return damaged();
    Trace entries;
    for (; count > 0; --count) {
      TraceEntry& entry = entries.emplace_back();
      if (!(in >> entry.size >> entry.allocated >> entry.freed >> entry.offset)) return damaged();
    }
    MEMPLAN_ASSIGN_OR_RETURN(Recording recording, check_trace(std::move(entries), alignment));
    if (arena_bytes != recording.arena_bytes)
      return absl::DataLossError(
          "the recordings are damaged: an arena's size contradicts its slots");
    item.recording = std::make_shared<Recording>(std::move(recording));
  }
  if (!(in >> line) || line != "end") return damaged();
  return file;
}

// Many tables may point at one large vector, so what is copied is held against the file's size.
class Reader {
 public:
  Reader(std::size_t file_bytes, Bytes alignment)
      : bytes_left_(file_bytes), alignment_(alignment) {}

  absl::StatusOr<RecordingFile> read(const recordings::Recordings& root) {
    RecordingFile file{.session = {text(root.model_name()), root.model_digest(),
                                   text(root.onnxruntime_version()), text(root.provider()),
                                   root.threads(), root.reuses_buffers()}};
    for (std::size_t i = 0; i < flatbuffers::VectorLength(root.recordings()); ++i) {
      const recordings::Recording& own = *root.recordings()->Get(i);
      RecordingFile::Item& item = file.items.emplace_back(text(own.key()));
      for (std::size_t k = 0; k < flatbuffers::VectorLength(own.inputs()); ++k) {
        const recordings::Input& input = *own.inputs()->Get(k);
        item.inputs.push_back({text(input.name()), elements<std::int64_t>(input.shape())});
      }
      MEMPLAN_ASSIGN_OR_RETURN(Recording recording, check_trace(elements<TraceEntry>(own.entries()),
                                                                alignment_, own.holds_outputs()));
      item.recording = std::make_shared<Recording>(std::move(recording));
    }
    return file;
  }

 private:
  void spend(std::size_t bytes) {
    if (bytes > bytes_left_)
      throw std::length_error("the recording file is damaged: its parts overlap");
    bytes_left_ -= bytes;
  }

  std::string text(const flatbuffers::String* own) {
    spend(flatbuffers::VectorLength(own));
    return flatbuffers::GetString(own);
  }

  template <typename Element, typename Vector>
  std::vector<Element> elements(const Vector* own) {
    static_assert(sizeof(TraceEntry) == sizeof(recordings::Entry));
    spend(flatbuffers::VectorLength(own) * sizeof(Element));
    std::vector<Element> copy(flatbuffers::VectorLength(own));
    if (!copy.empty())
      std::memcpy(static_cast<void*>(copy.data()), own->Data(), copy.size() * sizeof(Element));
    return copy;
  }

  std::size_t bytes_left_;
  Bytes alignment_;
};

absl::Status check_head(absl::string_view head) {
  return head.substr(0, kTextHeader.size()) == kTextHeader
             ? absl::OkStatus()
             : check_identifier(head, kRecordingsFile);
}

absl::StatusOr<RecordingFile> parse(const std::string& bytes, Bytes alignment) {
  if (bytes.starts_with(std::string(kTextHeader) + "\n")) return parse_text(bytes, alignment);
  MEMPLAN_RETURN_IF_ERROR(check_header(bytes, kRecordingsFile));
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  if (!recordings::VerifyRecordingsBuffer(verifier)) return damaged();
  return Reader(bytes.size(), alignment).read(*recordings::GetRecordings(bytes.data()));
}

}  // namespace

std::string serialize_recordings(const RecordingFile& file) {
  flatbuffers::FlatBufferBuilder out;
  std::vector<flatbuffers::Offset<recordings::Recording>> items;
  for (const RecordingFile::Item& item : file.items) {
    std::vector<flatbuffers::Offset<recordings::Input>> inputs;
    inputs.reserve(item.inputs.size());
    for (const OrtInputShape& input : item.inputs)
      inputs.push_back(recordings::CreateInputDirect(out, input.name.c_str(), &input.shape));
    std::vector<recordings::Entry> entries;
    for (const auto& [size, allocated, freed, offset] : item.recording->entries)
      entries.emplace_back(size, allocated, freed, offset);
    const auto key = out.CreateString(item.key);
    const auto input_list = out.CreateVector(inputs);
    items.push_back(recordings::CreateRecording(
        out, key, input_list, out.CreateVectorOfStructs(entries), item.recording->holds_outputs));
  }
  const RecordedSession& session = file.session;
  recordings::FinishRecordingsBuffer(
      out, recordings::CreateRecordingsDirect(
               out, kStampedLater, kStampedLater, kStampedLater, &items, session.model_name.c_str(),
               session.model_digest, session.onnxruntime_version.c_str(), session.provider.c_str(),
               session.threads, session.reuses_buffers));
  std::string bytes(reinterpret_cast<const char*>(out.GetBufferPointer()), out.GetSize());
  seal_file(bytes, kRecordingsFile.newest_version);
  return bytes;
}

absl::StatusOr<RecordingFile> load_recording_file(const std::string& path, Bytes alignment) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes, read_file(path, check_head));
  absl::StatusOr<RecordingFile> file = without_exceptions([&] { return parse(bytes, alignment); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(path), file.status()));
  return file;
}

}  // namespace memplan::ort_arena
