// The trace file, which docs/trace-format.md describes: a header, and then records.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "graph/observer.hpp"

namespace troupe::trace {

/// A file starts with this, its version in decimal and a line feed.
inline constexpr std::string_view magic = "troupe-trace ";
inline constexpr unsigned version = 1;

/// A record's head is a little-endian 64-bit word: this in the low byte, and the length above it.
enum class Tag : uint8_t { model = 1, run, frame, message, block, value, result, dropped, end };

/// What a `value` record holds.
enum class Role : uint8_t { run_input, run_output, node_output };

/// Whole records, end to end.
class Buffer {
 public:
  [[nodiscard]] std::string_view bytes() const { return {data_.get(), size_}; }
  [[nodiscard]] size_t size() const { return size_; }
  void clear() { size_ = 0; }

 private:
  friend class Record;

  /// Makes room for `more` bytes after `at`, and returns where `at` has moved to.
  char* grow(const char* at, size_t more);

  std::unique_ptr<char[]> data_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

/// Appends a record, which is part of the buffer only once it is finished.
class Record {
 public:
  Record(Buffer& buffer, Tag tag)
      : buffer_(buffer),
        at_(buffer.data_.get() + buffer.size_),
        end_(buffer.data_.get() + buffer.capacity_),
        tag_(tag) {
    reserve(sizeof(uint64_t));
    at_ += sizeof(uint64_t);
  }

  /// Seven bits a byte, lowest first, with the top bit set in all but the last.
  Record& number(uint64_t value) {
    reserve(10);
    for (; value >= 0x80; value >>= 7U) *at_++ = static_cast<char>(value | 0x80U);
    *at_++ = static_cast<char>(value);
    return *this;
  }

  template <class Enum>
  Record& choice(Enum value) {
    return number(static_cast<uint64_t>(value));
  }

  /// A length and that many bytes.
  Record& text(std::string_view bytes) {
    number(bytes.size()).reserve(bytes.size());
    at_ = std::ranges::copy(bytes, at_).out;
    return *this;
  }

  void finish() {
    char* const start = buffer_.data_.get() + buffer_.size_;
    const auto size = static_cast<size_t>(at_ - start);
    const uint64_t head = (size - sizeof head) << 8U | static_cast<uint64_t>(tag_);
    std::memcpy(start, &head, sizeof head);
    buffer_.size_ += size;
  }

 private:
  void reserve(size_t bytes) {
    if (std::cmp_greater_equal(end_ - at_, bytes)) [[likely]]
      return;
    at_ = buffer_.grow(at_, bytes);
    end_ = buffer_.data_.get() + buffer_.capacity_;
  }

  Buffer& buffer_;
  char* at_;
  char* end_;
  Tag tag_;
};

// Times are written as nanoseconds since `epoch`.
void write_model(Buffer& buffer, const Program& program);
void write_run(Buffer& buffer, const Scope& run, Time epoch);
void write_result(Buffer& buffer, const Scope& run, Time epoch);
void write_frame(Buffer& buffer, const RunInfo& run, const FrameInfo& frame);
void write_message(Buffer& buffer, const Message& message, Time epoch);
void write_block(Buffer& buffer, const LeaseEvent& event, Time epoch);
/// `message` is the id of the one that made a node's output, and otherwise 0.
void write_value(Buffer& buffer, uint64_t run, Role role, uint32_t message, size_t position,
                 const Value& value);

}  // namespace troupe::trace
