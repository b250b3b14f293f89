#pragma once

#include <array>
#include <csetjmp>
#include <string_view>

#include "memory/check.hpp"

namespace troupe {

/// Turns the errors of libjpeg and libpng into exceptions. Their handlers must not return, and
/// nothing promises that C frames can be unwound, so a handler jumps back to `run`, which throws.
class ErrorTrap {
 public:
  static constexpr std::string_view truncated = "the file is truncated";

  explicit ErrorTrap(std::string_view format) : format_(format) {}

  /// While it is in the library, `calls` must hold nothing that has a destructor.
  template <class Calls>
  void run(const Calls& calls) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    if (setjmp(target_) != 0) fail("cannot decode the {}: {}", format_, cause_.data());
    calls();
  }

  [[noreturn]] void spring(std::string_view cause) {
    cause_[cause.copy(cause_.data(), cause_.size() - 1)] = '\0';
    std::longjmp(target_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

 private:
  std::string_view format_;
  std::jmp_buf target_{};
  std::array<char, 256> cause_{};
};

}  // namespace troupe
