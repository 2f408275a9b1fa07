#pragma once

#include <memory>
#include <optional>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "runtime/weights/process_locks.h"

namespace memplan::ort_api {

// What memplan knows of the real library's objects, by their handles. Thread-safe.
template <typename Record>
class SideTable {
 public:
  static Record* find(const void* handle) {
    const std::scoped_lock lock(session::process_locks().serving);
    const auto found = records().find(handle);
    return found != records().end() ? found->second.get() : nullptr;
  }

  // These two are for a record that one thread may change while another uses it, as in cancelling.
  static std::optional<Record> copy(const void* handle) {
    std::optional<Record> copy;
    change(handle, [&](const Record& record) { copy = record; });
    return copy;
  }
  static void change(const void* handle, absl::FunctionRef<void(Record&)> edit) {
    const std::scoped_lock lock(session::process_locks().serving);
    if (const auto found = records().find(handle); found != records().end()) edit(*found->second);
  }

  static void add(const void* handle, std::unique_ptr<Record> record) {
    const std::scoped_lock lock(session::process_locks().serving);
    std::swap(records()[handle], record);
  }

  // It comes before the object's release, since another thread may then be given the same address.
  static std::unique_ptr<Record> take(const void* handle) {
    const std::scoped_lock lock(session::process_locks().serving);
    auto entry = records().extract(handle);
    return entry ? std::move(entry.mapped()) : nullptr;
  }

 private:
  // It is never freed, since a program's static objects are released after ours.
  static auto& records() {
    static auto* const all = new absl::flat_hash_map<const void*, std::unique_ptr<Record>>();
    return *all;
  }
};

}  // namespace memplan::ort_api
