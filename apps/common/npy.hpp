// NumPy's .npy format, for numeric arrays.
#pragma once

#include <filesystem>
#include <string_view>

#include "memory/tensor.hpp"

namespace troupe {

/// Takes either byte order, and C or Fortran order.
Tensor parse_npy(std::string_view bytes);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace troupe
