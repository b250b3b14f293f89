#pragma once

#include <string_view>

#include "memory/check.hpp"
#include "memory/value.hpp"

namespace troupe::trace {

/// Reads the fields of a record. It throws rather than leave the record or a field's range.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }

  uint64_t number(uint64_t most = UINT64_MAX) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte >= 0x80) continue;
      if (value > most) fail("the number {} is out of range", value);
      return value;
    }
    fail("a number does not end");
  }

  uint32_t id() { return static_cast<uint32_t>(number(UINT32_MAX)); }
  /// A time or a size. Sums of these do not overflow, as the limit is 3 years or 88 PiB.
  int64_t amount() { return static_cast<int64_t>(number(100'000'000'000'000'000)); }
  /// The length of a list, of which each item takes at least a byte.
  size_t count() { return number(rest_.size()); }
  std::string_view text() { return take(count()); }

  template <class Enum>
  Enum choice(Enum last) {
    return static_cast<Enum>(number(static_cast<uint64_t>(last)));
  }

  std::pair<DType, Shape> tensor_type() {
    const DType dtype = dtype_from_onnx(id());
    Shape shape;
    for (size_t rank = number(limits::rank); rank != 0; --rank) shape.push_back(amount());
    byte_size(dtype, shape);
    return {dtype, shape};
  }

 private:
  std::string_view take(size_t bytes) {
    if (bytes > rest_.size()) fail("it ends in the middle of a field");
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace troupe::trace
