#pragma once

#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "runtime/weights/weight_signals.h"
#include "schema/base/descriptor.h"

namespace memplan::session {

// A file that may be needed long after it was opened, and that nothing maps meanwhile. It outlasts
// its name. If it is about to be written over, its contents first move to a file without a name.
// That needs a hold on it, so a reader must still compare its checksum.
class HeldFile final : WriteListener {
 public:
  // Such a copy is made in `spare_folder`, or in memory if that is empty.
  static absl::StatusOr<std::unique_ptr<HeldFile>> open(const std::string& path,
                                                        const std::string& spare_folder);
  static absl::StatusOr<std::unique_ptr<HeldFile>> of_bytes(absl::string_view bytes,
                                                            const std::string& spare_folder);
  ~HeldFile() override;

  const Descriptor& descriptor() const { return file_; }
  void hold();  // A child of fork() must do so again.

 private:
  HeldFile(Descriptor file, std::string spare_folder)
      : file_(std::move(file)), spare_folder_(std::move(spare_folder)) {}

  bool has(const FileMapping& /*mapping*/) const override { return false; }
  void on_any_writer() override;
  bool on_bus_error(const void* /*address*/) override { return false; }
  void on_fork() override { hold_ = {}; }
  void move_to_spare();

  const Descriptor file_;
  const std::string spare_folder_;
  // These are under ProcessLocks::weights. The hold has a descriptor of its own, since another
  // process may be given the first, and would keep writers waiting once this one has ended.
  Descriptor hold_;
  bool is_spare_ = false;
};

}  // namespace memplan::session
