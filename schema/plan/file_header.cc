#include "schema/plan/file_header.h"

#include <absl/strings/match.h>

#include "plan_generated.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan {
namespace {

// Over the whole file except the checksum's own eight bytes.
std::uint64_t checksum_of(const std::string& bytes) {
  const auto* root = flatbuffers::GetRoot<flatbuffers::Table>(bytes.data());
  const auto* field = reinterpret_cast<const char*>(root->GetAddressOf(file::Header::VT_CHECKSUM));
  const std::size_t position = field - bytes.data();
  Fnv1a hash;
  hash.add_bytes(absl::string_view(bytes).substr(0, position));
  hash.add_bytes(absl::string_view(bytes).substr(position + sizeof(std::uint64_t)));
  return hash.value();
}

}  // namespace

void seal_file(std::string& file_bytes, std::uint32_t format_version) {
  auto* root = flatbuffers::GetMutableRoot<flatbuffers::Table>(file_bytes.data());
  root->SetField<std::uint32_t>(file::Header::VT_FORMAT_VERSION, format_version, 0);
  root->SetField<std::uint64_t>(file::Header::VT_FILE_BYTES, file_bytes.size(), 0);
  root->SetField<std::uint64_t>(file::Header::VT_CHECKSUM, checksum_of(file_bytes), 0);
}

absl::Status check_identifier(absl::string_view file_bytes, const FileKind& kind) {
  if (file_bytes.empty()) return invalid("the ", kind.noun, " file is empty");
  if (absl::StartsWith(file_bytes, "version https://git-lfs"))
    return invalid("this is a Git LFS pointer, not a ", kind.noun, "; run `git lfs pull`");
  if (file_bytes.size() < 8 ||
      !flatbuffers::BufferHasIdentifier(file_bytes.data(), kind.identifier))
    return invalid("not a memplan ", kind.noun, ": the identifier \"", kind.identifier,
                   "\" is missing");
  return absl::OkStatus();
}

absl::Status check_header(const std::string& file_bytes, const FileKind& kind) {
  MEMPLAN_RETURN_IF_ERROR(check_identifier(file_bytes, kind));
  const std::string subject = absl::StrCat("the ", kind.noun, " file ");
  if (file_bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) return invalid(subject, "is over 2 GiB");
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(file_bytes.data()),
                                 file_bytes.size());
  const auto* header = verifier.VerifyBuffer<file::Header>(nullptr)
                           ? flatbuffers::GetRoot<file::Header>(file_bytes.data())
                           : nullptr;
  if (header == nullptr || header->checksum() == 0)
    return absl::DataLossError(subject + "is truncated or damaged: its header is unreadable");
  if (header->file_bytes() != file_bytes.size()) {
    return absl::DataLossError(absl::StrCat(
        subject, "is ", header->file_bytes() > file_bytes.size() ? "truncated" : "damaged",
        ": it has ", file_bytes.size(), " bytes, its header says ", header->file_bytes()));
  }
  if (header->checksum() != checksum_of(file_bytes))
    return absl::DataLossError(subject + "is damaged: its checksum does not match");
  if (header->format_version() == 0 || header->format_version() > kind.newest_version) {
    return refused(subject, "has format version ", header->format_version(),
                   ", and this build reads up to ", kind.newest_version, "; upgrade memplan or ",
                   kind.verb, " again");
  }
  return absl::OkStatus();
}

}  // namespace memplan
