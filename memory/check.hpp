// Raising errors, and arithmetic on sizes that come from users' files.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "memory/error.hpp"

namespace troupe {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...), Error::Kind::unsupported);
}

/// The exception being handled, as an `Error`. Call it only from a catch block.
Error current_error();

/// Throws one error with a line for each problem. It is `unsupported` only if they all are.
void throw_if_any(std::span<const Error> problems);

template <class T>
T checked_add(T a, T b) {
  T sum{};
  if (__builtin_add_overflow(a, b, &sum)) fail("the size {} + {} is too large", a, b);
  return sum;
}

template <class T>
T checked_mul(T a, T b) {
  T product{};
  if (__builtin_mul_overflow(a, b, &product)) fail("the size {} x {} is too large", a, b);
  return product;
}

template <class T>
constexpr T ceil_div(T a, std::type_identity_t<T> b) {
  return (a + b - 1) / b;
}

template <class T>
constexpr T round_up(T a, std::type_identity_t<T> b) {
  return ceil_div(a, b) * b;
}

/// "512 B", "1.5 MiB" and so on.
std::string format_bytes(size_t bytes);

/// "[a,b,c]", from any range whose items have a `to_string`.
template <class Range>
std::string format_list(const Range& items) {
  using std::to_string;
  std::string text = "[";
  for (const auto& item : items) {
    if (text.size() > 1) text += ',';
    text += to_string(item);
  }
  return text + "]";
}

}  // namespace troupe
