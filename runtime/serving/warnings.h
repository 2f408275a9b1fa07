#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include <absl/strings/str_cat.h>

#include "runtime/session/ledger.h"
#include "runtime/weights/process_locks.h"

namespace memplan::serving {

// For the first such request of a session.
inline std::string stock_warning(const session::Ledger& ledger, absl::string_view reason) {
  return absl::StrCat("memplan: stock ONNX Runtime serves a request to ", ledger.model, ": ",
                      reason);
}

// What the user should hear of, until a way in that has a log takes it. Thread-safe.
class Warnings {
 public:
  void add(std::string text) {
    const std::scoped_lock lock(session::process_locks().serving);
    texts_.push_back(std::move(text));
    has_any_ = true;
  }
  bool has_any() const { return has_any_; }
  std::optional<std::string> take() {
    const std::scoped_lock lock(session::process_locks().serving);
    if (texts_.empty()) return std::nullopt;
    std::string text = std::move(texts_.back());
    texts_.pop_back();
    has_any_ = !texts_.empty();
    return text;
  }

 private:
  std::vector<std::string> texts_;
  std::atomic<bool> has_any_ = false;
};

}  // namespace memplan::serving
