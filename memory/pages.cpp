#include "memory/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "memory/check.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace troupe {
namespace {

constexpr size_t huge_page = size_t{2} << 20;

size_t page_size() {
  static const auto size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

}  // namespace

size_t Pages::rounded(size_t bytes) { return round_up(bytes, page_size()); }

Pages::Pages(size_t bytes) : size_(rounded(bytes)) {
  if (size_ == 0) return;
  // Only aligned ranges get huge pages, so map a little more and cut off both ends.
  const size_t slack = size_ >= huge_page ? huge_page : 0;
  void* mapped =
      mmap(nullptr, size_ + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    throw Error(fmt::format("the system has no {} of memory to give", format_bytes(size_)),
                Error::Kind::out_of_memory);
  }
  data_ = static_cast<std::byte*>(mapped);
  if (slack == 0) return;
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t head = round_up(address, huge_page) - address;
  if (head != 0) munmap(mapped, head);
  data_ += head;
  munmap(data_ + size_, slack - head);
  madvise(data_, size_, MADV_HUGEPAGE);
}

Pages::~Pages() {
  if (data_ == nullptr) return;
  set_accessible(data_, size_, true);
  munmap(data_, size_);
}

void Pages::discard(size_t offset, size_t bytes) const {
  const size_t first = rounded(offset);
  const size_t last = (offset + bytes) / page_size() * page_size();
  if (first < last) madvise(data_ + first, last - first, MADV_DONTNEED);
}

void prefer_huge_pages(std::byte* data, size_t bytes) {
  if (bytes < 2 * huge_page) return;
  const auto address = reinterpret_cast<uintptr_t>(data);
  const size_t head = round_up(address, huge_page) - address;
  madvise(data + head, (bytes - head) / huge_page * huge_page, MADV_HUGEPAGE);
}

void set_accessible([[maybe_unused]] const void* data, [[maybe_unused]] size_t bytes,
                    [[maybe_unused]] bool accessible) {
#ifdef __SANITIZE_ADDRESS__
  if (accessible) {
    __asan_unpoison_memory_region(data, bytes);
  } else {
    __asan_poison_memory_region(data, bytes);
  }
#endif
}

}  // namespace troupe
