#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace troupe {

/// An element type, numbered as in ONNX.
enum class DType : uint8_t {
  undefined = 0,
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  string = 8,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
};

/// Throws for a number that names no type that Troupe has.
DType dtype_from_onnx(int64_t number);
std::string_view name_of(DType dtype);
/// Bytes per element; 0 for strings, which have no fixed size.
size_t size_of(DType dtype);
bool is_floating(DType dtype);
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);

template <class T>
inline constexpr DType dtype_of = DType::undefined;
template <>
inline constexpr DType dtype_of<float> = DType::float32;
template <>
inline constexpr DType dtype_of<double> = DType::float64;
template <>
inline constexpr DType dtype_of<bool> = DType::boolean;
template <>
inline constexpr DType dtype_of<int8_t> = DType::int8;
template <>
inline constexpr DType dtype_of<int16_t> = DType::int16;
template <>
inline constexpr DType dtype_of<int32_t> = DType::int32;
template <>
inline constexpr DType dtype_of<int64_t> = DType::int64;
template <>
inline constexpr DType dtype_of<uint8_t> = DType::uint8;
template <>
inline constexpr DType dtype_of<uint16_t> = DType::uint16;
template <>
inline constexpr DType dtype_of<uint32_t> = DType::uint32;
template <>
inline constexpr DType dtype_of<uint64_t> = DType::uint64;

/// Converts `count` numbers as ONNX's Cast does. A float outside an integer type's range, which
/// ONNX leaves undefined, saturates at 64 bits and then wraps; NaN becomes 0.
void convert(DType from, const void* source, DType to, void* target, size_t count);

}  // namespace troupe
