#include "runtime/weights/stored_weight.h"

#include "schema/base/errors.h"

namespace memplan::session {

absl::Status StoredWeight::reading(absl::FunctionRef<absl::Status()> read) const {
  if (file == nullptr) return read();
  MEMPLAN_ASSIGN_OR_RETURN(const WeightWatch watch, WeightWatch::start({&file, 1}));
  MEMPLAN_RETURN_IF_ERROR(read());
  return watch.confirm();
}

absl::Status StoredWeight::upload(std::byte* to, const DeviceStream& stream,
                                  bool keeps_pages) const {
  constexpr Bytes kBytesAtOnce = Bytes{4} << 20;
  return reading([&] {
    for (Bytes done = 0; done < bytes; done += kBytesAtOnce) {
      const Bytes count = std::min(kBytesAtOnce, bytes - done);
      MEMPLAN_RETURN_IF_ERROR(stream.upload(to + done, data + done, count));
      // A fault has mapped some pages before these too.
      if (file != nullptr && !keeps_pages)
        file->let_go(FileRange{ranges.front().offset, done + count});
    }
    return absl::OkStatus();
  });
}

void StoredWeight::let_go() const {
  for (const FileRange range : ranges) file->let_go(range);
}

}  // namespace memplan::session
