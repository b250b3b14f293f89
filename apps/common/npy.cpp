#include "apps/common/npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "memory/check.hpp"
#include "memory/output_file.hpp"

namespace troupe {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// NumPy's kind and size, such as "f4".
std::string code_of(DType dtype) {
  const char kind = name_of(dtype)[0];
  return fmt::format("{}{}", kind, size_of(dtype));
}

/// What lies between `open` and `close` in the value of `key` in the header's dictionary.
std::string_view field(std::string_view header, std::string_view key, std::string_view open,
                       std::string_view close) {
  const size_t at = header.find(key);
  const size_t start = header.find_first_of(open, header.find(':', at));
  const size_t end =
      start == std::string_view::npos ? start : header.find_first_of(close, start + 1);
  if (end == std::string_view::npos) fail("its .npy header has no {}", key);
  return header.substr(start + 1, end - start - 1);
}

DType parse_dtype(std::string_view description) {
  using enum DType;
  for (const DType dtype : {float32, float64, float16, boolean, int8, int16, int32, int64, uint8,
                            uint16, uint32, uint64}) {
    if (description.size() == 3 && description.substr(1) == code_of(dtype)) return dtype;
  }
  unsupported("the NumPy type \"{}\" is not supported", description);
}

Shape parse_shape(std::string_view sizes) {
  Shape shape;
  const char* end = sizes.data() + sizes.size();
  for (const char* at = sizes.data(); at != end;) {
    if (*at == ' ' || *at == ',') {
      ++at;
      continue;
    }
    int64_t size = 0;
    const auto parsed = std::from_chars(at, end, size);
    if (parsed.ec != std::errc()) fail("its .npy header has the shape ({})", sizes);
    shape.push_back(size);
    at = parsed.ptr;
  }
  return shape;
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  if (!bytes.starts_with(magic) || bytes.size() < 12) fail("it is not a .npy file");
  const size_t length_bytes = bytes[magic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, length_bytes);
  const std::string_view header = bytes.substr(8 + length_bytes, length);
  const std::string_view data = bytes.substr(8 + length_bytes + header.size());

  const std::string_view description = field(header, "descr", "'\"", "'\"");
  const DType dtype = parse_dtype(description);
  const Shape shape = parse_shape(field(header, "shape", "(", ")"));
  if (data.size() != byte_size(dtype, shape)) {
    fail("{}{} takes {} bytes, but it has {}", name_of(dtype), to_string(shape),
         byte_size(dtype, shape), data.size());
  }
  Tensor tensor(dtype, shape);
  const auto size = static_cast<int64_t>(size_of(dtype));
  if (field(header, "fortran_order", ":", ",}").find("True") == std::string_view::npos) {
    std::ranges::copy(data, tensor.data<char>());
  } else {
    const Shape strides = tensor.strides();
    for (int64_t i = 0; i < tensor.count(); ++i) {
      int64_t offset = 0;
      int64_t rest = i;
      for (size_t axis = 0; axis < shape.size(); rest /= shape[axis++])
        offset += rest % shape[axis] * strides[axis];
      std::copy_n(data.data() + i * size, size, tensor.data<char>() + offset * size);
    }
  }
  for (int64_t i = 0; description[0] == '>' && i < tensor.count(); ++i) {
    std::reverse(tensor.data() + i * size, tensor.data() + (i + 1) * size);
  }
  // Any byte but zero is true, and becomes 1.
  return dtype == DType::boolean ? Tensor(DType::uint8, shape, tensor.data(), nullptr).as(dtype)
                                 : tensor;
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  // NumPy has no bfloat16, and float32 holds it exactly.
  const Tensor data = tensor.dtype() == DType::bfloat16 ? tensor.as(DType::float32) : tensor;
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   code_of(data.dtype()), fmt::join(data.shape(), ", "),
                                   data.rank() == 1 ? "," : "");
  constexpr size_t preamble = 10;
  header.resize(round_up(preamble + header.size() + 1, 64) - preamble, ' ');
  header.back() = '\n';
  const std::array<char, 4> version_and_length{1, 0, static_cast<char>(header.size() % 256),
                                               static_cast<char>(header.size() / 256)};
  replace_file(path,
               {magic, {version_and_length.data(), 4}, header, {data.data<char>(), data.bytes()}});
}

}  // namespace troupe
