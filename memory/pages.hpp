#pragma once

#include <cstddef>
#include <utility>

namespace troupe {

/// Memory mapped from the operating system, and returned to it on destruction. Large mappings ask
/// for huge pages.
class Pages {
 public:
  Pages() = default;
  /// Maps `rounded(bytes)`. Throws if the system refuses.
  explicit Pages(size_t bytes);
  Pages(Pages&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  static size_t rounded(size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] size_t size() const { return size_; }

  /// Gives the whole pages within a range back to the system. They read as zero afterwards.
  void discard(size_t offset, size_t bytes) const;

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

/// Asks for huge pages within a large block of the heap, which spares most of its page faults.
void prefer_huge_pages(std::byte* data, size_t bytes);

/// Tells AddressSanitizer, in builds that have it, whether a range may be touched.
void set_accessible(const void* data, size_t bytes, bool accessible);

}  // namespace troupe
