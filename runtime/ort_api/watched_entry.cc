// A later release has entries whose types we do not know, and C has no closures. So there is a
// stock of functions that differ only in their number, and that pass on more arguments than any
// entry has. That is sound on x86-64 and AArch64, where a callee ignores the registers and the
// stack that it has no parameters for. ONNX Runtime always has the object of a call first.
#include "runtime/ort_api/watched_entry.h"

#include <array>

#include "runtime/ort_api/served_session.h"
#include "runtime/ort_api/side_table.h"
#include "schema/base/errors.h"

namespace memplan::ort_api {
namespace {

using Word = void*;
using Function = Word (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, double,
                          double);
constexpr std::size_t kMostWatched = 384;

struct Watched {
  void* real = nullptr;
  std::string name;
  bool returns_status = false;
};

// Each is set once, under ProcessLocks::serving, before its function is given out.
std::array<const Watched*, kMostWatched> all_watched;

Word call_watched(const Watched& entry, Word object, absl::FunctionRef<Word(Word)> call) {
  if (ServedSession* session = SideTable<ServedSession>::find(object)) {
    Word result = nullptr;
    const absl::Status opened = without_exceptions([&] {
      return session->use_stock([&](OrtSession* stock) {
        result = call(stock);
        return absl::OkStatus();
      });
    });
    return opened.ok() ? result : session->library.status_for(opened);
  }
  Word result = call(object);
  if (entry.returns_status && result != nullptr) return result;
  SideTable<NotedSessionOptions>::change(
      object, [&](auto& noted) { noted.not_understood.insert(entry.name); });
  SideTable<NotedRunOptions>::change(object,
                                     [&](auto& noted) { noted.not_understood = entry.name; });
  return result;
}

template <typename... Rest>
[[gnu::noinline]] Word pass_on(const Watched& entry, Word object, Rest... rest) {
  return call_watched(entry, object, [&](Word first) {
    return reinterpret_cast<Function>(entry.real)(first, rest...);
  });
}

template <std::size_t Number, typename... Arguments>
Word stand_in(Arguments... arguments) {
  return pass_on(*all_watched[Number], arguments...);
}

constexpr auto kStandIns = []<std::size_t... Numbers>(std::index_sequence<Numbers...>) {
  return std::array<Function, kMostWatched>{stand_in<Numbers>...};
}(std::make_index_sequence<kMostWatched>());

}  // namespace

void* watched_entry(void* real, const std::string& name, bool returns_status) {
  const std::scoped_lock lock(session::process_locks().serving);
  for (std::size_t i = 0; i < kMostWatched; ++i) {
    if (all_watched[i] == nullptr) all_watched[i] = new Watched{real, name, returns_status};
    if (all_watched[i]->real == real) return reinterpret_cast<void*>(kStandIns[i]);
  }
  return nullptr;
}

}  // namespace memplan::ort_api
