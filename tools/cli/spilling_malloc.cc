// Lets a Spill reach what ONNX Runtime's optimizers take from the heap, which is a copy of each
// weight that they fuse or reorder. No allocator of a session's sees those.
//
// A spilled block starts a little way into its first page, after a header. Every other block is the
// business of the next allocator, which is glibc's unless another has been preloaded.

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include <memplan/spill.h>

namespace {

constexpr std::size_t kHeaderBytes = 256;  // No kernel asks for more alignment.
constexpr std::uintptr_t kSmallestPage = 4096;

struct Header {
  std::uintptr_t seal;  // It depends on the address, so no data that was copied can pass for it.
  std::size_t bytes;
};

std::uintptr_t seal_for(const void* page) {
  return reinterpret_cast<std::uintptr_t>(page) * 0x9e3779b97f4a7c15U;
}

void* spill(std::size_t bytes) {
  void* page = bytes < PTRDIFF_MAX ? memplan::Spill::map(kHeaderBytes + bytes) : nullptr;
  if (page == nullptr) return nullptr;
  *static_cast<Header*>(page) = {seal_for(page), bytes};
  return static_cast<char*>(page) + kHeaderBytes;
}

// Null unless the block was spilled.
Header* header_of(void* block) {
  if (reinterpret_cast<std::uintptr_t>(block) % kSmallestPage != kHeaderBytes) return nullptr;
  auto* header = reinterpret_cast<Header*>(static_cast<char*>(block) - kHeaderBytes);
  return header->seal == seal_for(header) ? header : nullptr;
}

template <auto* kOwn>
auto next_one(const char* name) {
  static const auto next = reinterpret_cast<decltype(kOwn)>(dlsym(RTLD_NEXT, name));
  return next;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" {

void* malloc(std::size_t bytes) noexcept {
  void* block = spill(bytes);
  return block != nullptr ? block : next_one<malloc>("malloc")(bytes);
}

int posix_memalign(void** result, std::size_t alignment, std::size_t bytes) noexcept {
  void* block = alignment <= kHeaderBytes ? spill(bytes) : nullptr;
  if (block == nullptr) return next_one<posix_memalign>("posix_memalign")(result, alignment, bytes);
  *result = block;
  return 0;
}

void free(void* block) noexcept {
  Header* header = header_of(block);
  if (header == nullptr) return next_one<free>("free")(block);
  munmap(header, kHeaderBytes + header->bytes);
}

void* realloc(void* block, std::size_t bytes) noexcept {
  const Header* header = header_of(block);
  if (header == nullptr) return next_one<realloc>("realloc")(block, bytes);
  void* moved = malloc(bytes);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, std::min(bytes, header->bytes));
  free(block);
  return moved;
}

std::size_t malloc_usable_size(void* block) noexcept {
  const Header* header = header_of(block);
  return header != nullptr ? header->bytes
                           : next_one<malloc_usable_size>("malloc_usable_size")(block);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
