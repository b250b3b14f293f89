#include "memory/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "memory/check.hpp"

namespace troupe {
namespace {

struct Description {
  std::string_view name;
  size_t size;
};

constexpr std::array<Description, 17> descriptions{{{"undefined", 0},
                                                    {"float32", 4},
                                                    {"uint8", 1},
                                                    {"int8", 1},
                                                    {"uint16", 2},
                                                    {"int16", 2},
                                                    {"int32", 4},
                                                    {"int64", 8},
                                                    {"string", 0},
                                                    {"bool", 1},
                                                    {"float16", 2},
                                                    {"float64", 8},
                                                    {"uint32", 4},
                                                    {"uint64", 8},
                                                    {"complex64", 0},
                                                    {"complex128", 0},
                                                    {"bfloat16", 2}}};

struct BFloat16 {
  uint16_t bits;
};

/// A bool as files hold it: any byte but zero is true.
struct Flag {
  uint8_t byte;
};

template <class T>
auto widen(T x) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return std::bit_cast<float>(uint32_t{x.bits} << 16U);
  } else if constexpr (std::is_same_v<T, Flag>) {
    return x.byte != 0 ? 1 : 0;
  } else if constexpr (std::is_same_v<T, _Float16>) {
    return static_cast<float>(x);
  } else {
    return x;
  }
}

template <class T, class Wide>
T narrow(Wide x) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (std::isnan(static_cast<float>(x))) return {0x7FC0};
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(x));
    return {static_cast<uint16_t>((bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U)};
  } else if constexpr (std::is_same_v<T, Flag>) {
    return {static_cast<uint8_t>(x != 0)};
  } else if constexpr (std::is_integral_v<T> && std::is_floating_point_v<Wide>) {
    if (std::isnan(x)) return 0;
    if (std::is_same_v<T, uint64_t> && x >= 0) {
      return static_cast<T>(x >= 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(x));
    }
    if (x >= 0x1p63) return static_cast<T>(INT64_MAX);
    return static_cast<T>(static_cast<int64_t>(std::max(x, -0x1p63)));
  } else {
    return static_cast<T>(x);
  }
}

template <class Visitor>
void visit(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::float32: return visitor(float{});
    case DType::float64: return visitor(double{});
    case DType::float16: return visitor(_Float16{});
    case DType::bfloat16: return visitor(BFloat16{});
    case DType::boolean: return visitor(Flag{});
    case DType::int8: return visitor(int8_t{});
    case DType::int16: return visitor(int16_t{});
    case DType::int32: return visitor(int32_t{});
    case DType::int64: return visitor(int64_t{});
    case DType::uint8: return visitor(uint8_t{});
    case DType::uint16: return visitor(uint16_t{});
    case DType::uint32: return visitor(uint32_t{});
    case DType::uint64: return visitor(uint64_t{});
    default: unsupported("{} is not a numeric type", name_of(dtype));
  }
}

template <class Wide>
void convert_through(DType from, const void* source, DType to, void* target, size_t count) {
  std::array<Wide, 256> block;
  for (size_t done = 0; done < count; done += block.size()) {
    const size_t n = std::min(block.size(), count - done);
    visit(from, [&]<class T>(T) {
      const T* in = static_cast<const T*>(source) + done;
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number.
      for (size_t i = 0; i < n; ++i) block[i] = static_cast<Wide>(widen(in[i]));
    });
    visit(to, [&]<class T>(T) {
      T* out = static_cast<T*>(target) + done;
      for (size_t i = 0; i < n; ++i) out[i] = narrow<T>(block[i]);
    });
  }
}

}  // namespace

DType dtype_from_onnx(int64_t number) {
  if (number == 14 || number == 15) unsupported("complex numbers are not supported");
  if (number < 1 || number >= std::ssize(descriptions)) {
    unsupported("element type {} is not supported", number);
  }
  return static_cast<DType>(number);
}

std::string_view name_of(DType dtype) { return descriptions[static_cast<size_t>(dtype)].name; }

size_t size_of(DType dtype) { return descriptions[static_cast<size_t>(dtype)].size; }

bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || dtype == DType::float16 ||
         dtype == DType::bfloat16;
}

bool is_integer(DType dtype) {
  return size_of(dtype) != 0 && dtype != DType::boolean && !is_floating(dtype);
}

bool is_unsigned(DType dtype) { return name_of(dtype).starts_with("uint"); }

void convert(DType from, const void* source, DType to, void* target, size_t count) {
  if (count == 0) return;
  if (from == to && size_of(from) != 0) {
    std::memmove(target, source, count * size_of(from));
  } else if (is_floating(from)) {
    convert_through<double>(from, source, to, target, count);
  } else if (from == DType::uint64) {
    convert_through<uint64_t>(from, source, to, target, count);
  } else {
    convert_through<int64_t>(from, source, to, target, count);
  }
}

}  // namespace troupe
