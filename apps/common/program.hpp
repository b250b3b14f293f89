// What the binaries' `main` functions share.
#pragma once

#include <iostream>

#include "memory/check.hpp"

namespace troupe {

inline constexpr int exit_failed = 1;
inline constexpr int exit_bad_usage = 2;

/// Gives the exit status that `body` returns, or prints what it throws.
template <class Body>
int run_program(const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    std::cerr << current_error().what() << '\n';
    return exit_failed;
  }
}

}  // namespace troupe
