// Tensors as the KServe protocol writes them: JSON lists, or Triton's binary form.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "memory/tensor.hpp"

namespace troupe::serve {

/// "FP32", "BYTES" and so on.
std::string_view datatype_name(DType dtype);
DType datatype_named(std::string_view name);

/// Reads a list that is flat, or nested as `shape` says. With `base64`, strings are decoded.
Tensor from_json(std::string_view list, DType dtype, const Shape& shape, bool base64);
/// Little-endian numbers, or strings that each follow a 4-byte length.
Tensor from_binary(std::string_view bytes, DType dtype, const Shape& shape);

/// A flat list. Throws for strings that are not UTF-8, unless they are to be in base64.
std::string to_flat_json(const Tensor& tensor, bool base64 = false);
void append_binary(const Tensor& tensor, std::string& bytes);

/// The positions of the `count` highest scores, the highest first. NaN counts as the lowest.
std::vector<size_t> best_of(std::span<const double> scores, size_t count);
/// The `count` best classes of each row, as "score:index" or "score:index:label".
Tensor classify(const Tensor& scores, bool has_rows, int64_t count,
                std::span<const std::string> labels);

}  // namespace troupe::serve
